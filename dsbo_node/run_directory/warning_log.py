"""This module stores a run's warnings, so that they outlast the process that gave them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.common.run_warnings import ABOUT_THE_OUTCOME, PASSING, RunWarning, WarningKind
from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.run_directory.layout import WARNINGS


def read_warnings(folder: Path) -> list[RunWarning]:
    """Return the warnings stored in `folder`. A damaged file does not stand in a run's way."""
    with suppress(InputError, KeyError, TypeError):
        entries = (read_json(folder / WARNINGS) or {"warnings": []})["warnings"]
        kinds = {kind.value: kind for kind in WarningKind}
        return [
            RunWarning(kinds[entry["kind"]], entry["message"], entry["site"])
            for entry in entries
            if entry["kind"] in kinds
        ]
    return []


def lasting_shared_warnings(folder: Path) -> list[str]:
    """Return the stored warnings that belong in the summary of a run that has ended early."""
    stored = read_warnings(folder)
    return [
        each.message for each in stored if each.is_shared and each.kind not in ABOUT_THE_OUTCOME
    ]


class WarningLog:
    """This log keeps the warnings of one process, in the order in which they were given.

    Nothing is written before `begin`, so a resume that is refused leaves the folder as it was.
    The simulator gives `site_folders`, where the warnings about single sites then go.
    """

    def __init__(self, folder: Path, site_folders: Mapping[str, Path] | None = None) -> None:
        self._folder = folder
        self._site_folders = site_folders or {}
        self._warnings: dict[RunWarning, None] = {}  # This serves as an ordered set.
        self._has_begun = False

    def __iter__(self) -> Iterator[RunWarning]:
        return (warning for warning in self._warnings if warning.kind not in PASSING)

    def add(self, warning: RunWarning) -> bool:
        """Store a warning unless it was given before, and return whether it is new."""
        if warning in self._warnings:
            return False
        self._warnings[warning] = None
        self._save(self._folder_of(warning))
        return True

    def begin(self, is_resumed: bool) -> None:
        """Keep the stored warnings if the run goes on from a checkpoint, and else replace them."""
        if self._has_begun:
            return
        self._has_begun = True
        folders = [self._folder, *self._site_folders.values()]
        if is_resumed:
            stored = (warning for folder in folders for warning in read_warnings(folder))
            self._warnings = dict.fromkeys([*stored, *self._warnings])
        for folder in folders:
            self._save(folder)

    def forget_outcome(self) -> None:
        """Drop the warnings about an earlier result, which a new one is about to replace."""
        stale = [warning for warning in self._warnings if warning.kind in ABOUT_THE_OUTCOME]
        for warning in stale:
            del self._warnings[warning]
        for folder in set(map(self._folder_of, stale)):
            self._save(folder)

    def _folder_of(self, warning: RunWarning) -> Path:
        return self._site_folders.get(warning.site or "", self._folder)

    def _save(self, folder: Path) -> None:
        if not self._has_begun:
            return
        if own := [asdict(warning) for warning in self if self._folder_of(warning) == folder]:
            write_json(folder / WARNINGS, {"warnings": own})
        else:
            (folder / WARNINGS).unlink(missing_ok=True)
