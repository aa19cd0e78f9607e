"""This module keeps committed.json, a node's note of the round that all nodes are known to hold."""

from contextlib import suppress
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import read_json, write_json


class CommitRecord:
    """This holds the numbers in committed.json, which docs/contributing/formats.md explains."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "committed.json"
        self._numbers: dict[str, int] = {}

    def reload(self) -> None:
        """Read the file. A damaged one counts as empty, as the checkpoints tell nearly as much."""
        self._numbers = {}
        with suppress(InputError):
            self._numbers = read_json(self._path) or {}

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def __getitem__(self, name: str) -> int:
        """Return a number, or 0 if it has never been stored."""
        return self._numbers.get(name, 0)

    def update(self, **changes: int) -> None:
        """Change some numbers, and wait until the file is on the disk."""
        self._numbers |= changes
        write_json(self._path, self._numbers)
