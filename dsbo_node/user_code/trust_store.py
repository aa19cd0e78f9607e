"""This module remembers which code a user has run, so that a run directory brings in no other.

The user's state folder has an empty file for each digest. One digest stands for the code itself,
and a second for the code in its folder. The second is needed because code that runs in a folder
can import or read any file there, not only those that its digest covers.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.config.class_references import split_class
from dsbo_node.config.run import Run
from dsbo_node.files.user_state_folder import user_state_folder
from dsbo_node.user_code.local_imports import find_imported_files


@dataclass(frozen=True)
class UserCode:
    """This is the class or function `name` in `file`, with the local files that `file` imports."""

    file: Path
    name: str
    source: bytes
    imports: dict[str, bytes]  # The keys are paths, relative to the file's folder.

    @classmethod
    def read(cls, file: Path, name: str, source: bytes | None = None) -> "UserCode":
        """Read the code without running it.

        If `source` is given, it stands in for the content of `file`, which then need not exist.
        """
        source = file.read_bytes() if source is None else source
        imports = {
            path.relative_to(file.parent).as_posix(): path.read_bytes()
            for path in find_imported_files(file, source)
        }
        return cls(file, name, source, imports)

    @property
    def reference(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def files(self) -> list[Path]:
        return [self.file, *(self.file.parent / path for path in self.imports)]

    @property
    def has_run(self) -> bool:
        """Whether this user has run the same code, in any folder."""
        return _is_remembered(self._digest())

    @property
    def has_run_in_place(self) -> bool:
        """Whether this user has run the same code in the folder that it is in now."""
        return _is_remembered(self._digest(self.file.parent))

    def remember(self, in_place: bool = True) -> None:
        """Trust this code from now on, and with `in_place` also in the folder that it is in."""
        # A container may have no folder for this. The user is then asked for --trust-code later.
        with suppress(InputError, OSError):
            _marker_folder().mkdir(mode=0o700, exist_ok=True)
            (_marker_folder() / self._digest()).touch(mode=0o600)
            if in_place:
                (_marker_folder() / self._digest(self.file.parent)).touch(mode=0o600)

    def _digest(self, folder: Path | None = None) -> str:
        # A checkout on another system may have changed the line ends.
        contents = {
            path: hashlib.sha256(b"\n".join(content.splitlines())).hexdigest()
            for path, content in {"": self.source, **self.imports}.items()
        }
        place = os.path.realpath(folder) if folder else None
        return hashlib.sha256(json.dumps([self.name, contents, place]).encode()).hexdigest()


def code_of(run: Run) -> dict[str, UserCode]:
    """Read all the code that a run names, without running any. The keys are the settings' keys."""
    return {
        key: UserCode.read(*split_class(reference, key))
        for key, reference in run.user_code.values()
    }


def remember_code(run: Run) -> None:
    """Note that the user has asked for this run, and so for its code to run."""
    for code in code_of(run).values():
        code.remember()


def _marker_folder() -> Path:
    return user_state_folder() / "trusted-code"


def _is_remembered(digest: str) -> bool:
    try:
        return (_marker_folder() / digest).is_file()
    except (InputError, OSError):
        return False
