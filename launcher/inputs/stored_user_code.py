"""Finds the code that a stored run names, and lets it run only if the user trusts it.

A run directory may come from anyone, and its run.json may name any file, also one that came with
it. So nothing that reads a stored run may build its problem or algorithm except through here.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsbo_node.config.run import Run
from dsbo_node.errors import InputError, some
from dsbo_node.folders import PROBLEM_COPY
from dsbo_node.local_code import digest, imports_digest
from dsbo_node.trusted_code import UserCode


class StoredUserCode:
    """Points the settings of the run in `folder` at code that is unchanged and trusted.

    Code runs in its own folder only if the user has run it there, or says `trust_code`. Elsewhere,
    it runs from a temporary copy of just the files that were checked, which lasts as long as this
    object does.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any], trust_code: bool) -> None:
        self._folder, self._identity, self._trust_code = folder, identity, trust_code
        self._copies: list[tempfile.TemporaryDirectory[str]] = []

    def with_problem(self, run: Run) -> Run:
        if "problem" not in run.user_code:
            return run
        reference = self._runnable("problem", run, self._folder / PROBLEM_COPY)
        return run.model_copy(update={"problem": run.problem.with_code(reference)})

    def with_algorithm(self, run: Run) -> Run:
        if "algorithm" not in run.user_code:
            return run
        algorithm = run.algorithm.model_copy(update={"name": self._runnable("algorithm", run)})
        return run.model_copy(update={"algorithm": algorithm})

    def _runnable(self, section: str, run: Run, copy: Path | None = None) -> str:
        """Give the `file.py:name` to run. `copy` is where the run directory may hold the file."""
        file, _, name = run.user_code[section][1].rpartition(":")
        original = Path(file).absolute()
        if copy and copy.is_file():
            holder = copy
        elif original.is_file() and digest(original) == self._identity.get(f"{section} source"):
            holder = original
        else:
            raise InputError(f"{original} is missing or has changed since the run; put it back")
        try:
            code = self._with_its_imports(section, original, name, holder.read_bytes())
            is_in_place = code.file.is_file() and code.file.read_bytes() == code.source
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        if self._trust_code:
            code.remember(in_place=is_in_place)
        elif not code.has_run:
            raise InputError(
                f"the run in {self._folder} needs code that you have not run before: "
                f"{some([holder, *code.files[1:]], 20)}. It would run with your rights, so read "
                "it first; then add --trust-code, or in Python trust_code=True"
            )
        if is_in_place and (self._trust_code or code.has_run_in_place):
            return code.reference
        return self._copied(code).reference

    def _with_its_imports(self, section: str, original: Path, name: str, source: bytes) -> UserCode:
        """The run directory has no copy of them, so after a move they are looked for nearby."""
        recorded = self._identity.get(f"{section} imports")
        for folder in (original.parent, self._folder.absolute(), Path.cwd()):
            file = folder / original.name
            if not recorded or imports_digest(file, source) == recorded:
                return UserCode.read(file, name, source)
        raise InputError(
            f"the files that {original} imports are missing or have changed since the run, so "
            f"the model would be another one; put {str(recorded).rpartition(' (')[0]} back as "
            f"they were, there or in {self._folder}"
        )

    def _copied(self, code: UserCode) -> UserCode:
        self._copies.append(tempfile.TemporaryDirectory(prefix="dsbo-code-"))
        folder = Path(self._copies[-1].name)
        for path, content in {code.file.name: code.source, **code.imports}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return replace(code, file=folder / code.file.name)
