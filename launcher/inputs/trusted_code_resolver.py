"""This module finds the code that a stored run names, and lets it run only if the user trusts it.

A run directory may come from anyone, and its run.json may name any file, also one that came with
it. So nothing that reads a stored run may build its problem or algorithm except through here.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.config.run import Run
from dsbo_node.run_directory.layout import PROBLEM_COPY
from dsbo_node.user_code.local_imports import digest_imports, digest_source_file
from dsbo_node.user_code.trust_store import UserCode


class TrustedCodeResolver:
    """This points the settings of the run in `folder` at code that is unchanged and trusted.

    Code runs in its own folder only if the user has run it there, or says `trust_code`. Elsewhere,
    it runs from a temporary copy of just the files that were checked, which lasts as long as this
    object does.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any], trust_code: bool) -> None:
        self._folder = folder
        self._identity = identity
        self._trust_code = trust_code
        self._copies: list[tempfile.TemporaryDirectory[str]] = []

    def with_problem(self, run: Run) -> Run:
        """Return the settings with the checked code of the user's problem, if they name any."""
        if "problem" not in run.user_code:
            return run
        reference = self._resolve("problem", run, stored_copy=self._folder / PROBLEM_COPY)
        return run.model_copy(update={"problem": run.problem.with_code(reference)})

    def with_algorithm(self, run: Run) -> Run:
        """Return the settings with the checked code of the user's algorithm, if they name any."""
        if "algorithm" not in run.user_code:
            return run
        reference = self._resolve("algorithm", run)
        algorithm = run.algorithm.model_copy(update={"name": reference})
        return run.model_copy(update={"algorithm": algorithm})

    def _resolve(self, section: str, run: Run, stored_copy: Path | None = None) -> str:
        """Return the `file.py:name` to run for the problem or the algorithm, or refuse its code.

        `stored_copy` is where the run directory may hold a copy of that file.
        """
        _, reference = run.user_code[section]
        file, _, name = reference.rpartition(":")
        original = Path(file).absolute()
        source_file = self._find_source_file(section, original, stored_copy)
        try:
            code = self._read_with_imports(section, original, name, source_file.read_bytes())
            is_in_place = code.file.is_file() and code.file.read_bytes() == code.source
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        if self._trust_code:
            code.remember(in_place=is_in_place)
        elif not code.has_run:
            raise InputError(
                f"the run in {self._folder} needs code that you have not run before: "
                f"{join_limited([source_file, *code.files[1:]], 20)}. It would run with your "
                "rights, so read it first; then add --trust-code, or in Python trust_code=True"
            )
        if is_in_place and (self._trust_code or code.has_run_in_place):
            return code.reference
        return self._copy_to_temporary_folder(code).reference

    def _find_source_file(self, section: str, original: Path, stored_copy: Path | None) -> Path:
        """Return a file that holds the code as the run had it."""
        if stored_copy and stored_copy.is_file():
            return stored_copy
        if original.is_file() and digest_source_file(original) == self._identity.get(
            f"{section} source"
        ):
            return original
        raise InputError(f"{original} is missing or has changed since the run; put it back")

    def _read_with_imports(
        self, section: str, original: Path, name: str, source: bytes
    ) -> UserCode:
        """Read the code together with the unchanged files that it imports.

        The run directory has no copy of those, so after a move they are looked for nearby.
        """
        recorded = self._identity.get(f"{section} imports")
        for folder in (original.parent, self._folder.absolute(), Path.cwd()):
            file = folder / original.name
            if not recorded or digest_imports(file, source) == recorded:
                return UserCode.read(file, name, source)
        file_names = str(recorded).rpartition(" (")[0]  # The digest follows in brackets.
        raise InputError(
            f"the files that {original} imports are missing or have changed since the run, so "
            f"the model would be another one; put {file_names} back as they were, there or in "
            f"{self._folder}"
        )

    def _copy_to_temporary_folder(self, code: UserCode) -> UserCode:
        temporary = tempfile.TemporaryDirectory(prefix="dsbo-code-")
        self._copies.append(temporary)
        folder = Path(temporary.name)
        contents = {code.file.name: code.source, **code.imports}
        for relative_path, content in contents.items():
            path = folder / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return replace(code, file=folder / code.file.name)
