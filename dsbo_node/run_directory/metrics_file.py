"""This module keeps metrics.jsonl, which has a line for each evaluation, in order of rounds."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsbo_node.files.durable_storage import explain_write_errors, sync, write_atomically

Metrics = dict[str, Any]
# What `val_loss` is called once the model trains on the validation rows too.
LAST_FIT_LOSS = "last_fit_loss"


class MetricsFile:
    """A metrics file holds each round once.

    A writer calls `truncate` or `replace` before `add`, which tells it the rounds that are there.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rounds: set[int] = set()
        self._newest = -1

    def read(self) -> list[Metrics]:
        """Return all lines. A damaged one is skipped, and costs no other."""
        if not self._path.exists():
            return []
        lines = []
        # A power cut can leave NUL bytes in place of what was appended, or half a line.
        for raw in self._path.read_bytes().replace(b"\0", b"\n").split(b"\n"):
            with suppress(ValueError, TypeError, KeyError):
                line = json.loads(raw)
                if isinstance(line["round"], int):
                    lines.append(line)
        return lines

    def truncate(self, last_round: int) -> None:
        """Remove the lines of the rounds after `last_round`."""
        self.replace([line for line in self.read() if line["round"] <= last_round])

    def add(self, metrics: Metrics) -> None:
        """Put a line in its place. A round that is being repeated keeps its first line."""
        if metrics["round"] > self._newest:
            with explain_write_errors(self._path), self._path.open("a") as file:
                file.write(json.dumps(metrics) + "\n")
            self._newest = metrics["round"]
            self._rounds.add(self._newest)
        elif metrics["round"] not in self._rounds:
            self.replace(sorted([*self.read(), metrics], key=lambda line: line["round"]))

    def sync(self) -> None:
        """Wait until the lines that were added are on the disk."""
        with explain_write_errors(self._path):
            self._path.touch()
            sync(self._path)

    def replace(self, lines: list[Metrics]) -> None:
        """Rewrite the whole file atomically."""
        write_atomically(self._path, "".join(json.dumps(line) + "\n" for line in lines).encode())
        self._rounds = {line["round"] for line in lines}
        self._newest = max(self._rounds, default=-1)
