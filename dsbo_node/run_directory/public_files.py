"""This module says which of a run's files may leave their machine, and stores those that arrive."""

import json
from pathlib import PurePosixPath

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.migrations.run_directory import upgrade_summary
from dsbo_node.run_directory.layout import (
    CALIBRATION,
    CLASSIFICATION,
    PROBLEM_COPY,
    RESULT,
    TERM,
    RunFolder,
)

_AT_TOP = (
    "run.json",
    "metrics.jsonl",
    "summary.json",
    "devices.csv",
    "links.csv",
    RESULT,
    PROBLEM_COPY,
    CLASSIFICATION,
    CALIBRATION,
    TERM,
)
_AT_NODES = ("node.json", *_AT_TOP)


def is_public(path: PurePosixPath) -> bool:
    """Return whether a file, given by its path in the run directory, may leave its machine."""
    match path.parts:
        case ("nodes", node, name):
            return node != ".." and name in _AT_NODES
        case (name,):
            return name in _AT_TOP
    return False


def list_public_files(folder: RunFolder) -> list[str]:
    """Return the paths, relative to the run directory, of the files that may leave."""
    found = [*folder.path.glob("*"), *folder.path.glob("nodes/*/*")]
    relative = [PurePosixPath(path.relative_to(folder.path)) for path in found]
    return [str(path) for path in relative if is_public(path)]


def store_public_file(folder: RunFolder, name: str, content: bytes) -> None:
    """Write a file that came from another machine, but only if its name is a public one.

    The run directory's own `run.json` is never replaced.
    """
    path = PurePosixPath(name)
    if not is_public(path) or (name == "run.json" and folder.settings.exists()):
        return
    if path.name == folder.summary.name:
        try:
            content = json.dumps(upgrade_summary(json.loads(content)), indent=1).encode()
        except (ValueError, AttributeError):
            raise InputError(f"the {name} that came for {folder.path} is damaged") from None
    write_atomically(folder.path / name, content)
