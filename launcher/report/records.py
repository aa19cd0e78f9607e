"""What a report reads from a run directory."""

import csv
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.history import Metrics
from dsbo_node.migrations.run_directory import upgrade_summary
from dsbo_node.plan import Plan
from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.spreadsheet import unguarded
from dsbo_node.tensor_headers import read_header
from launcher.privacy_spent import most_spent, read_statements
from launcher.results.result import Result
from launcher.verdicts import frozen_run


@dataclass(frozen=True)
class Records:
    """All that every site may know, each file read once.

    Only the privacy spent comes from `private/`, and sites tell each other that.
    """

    folder: RunFolder  # the run directory
    source: RunFolder  # the same, or a node's copy of its files
    plan: Plan

    @classmethod
    def read(cls, folder: RunFolder) -> "Records":
        source = folder.furthest()
        return cls(folder, source, Plan.stored_in(source))

    @cached_property
    def result(self) -> Result:
        return Result(self.source.path)

    @property
    def summary(self) -> dict[str, Any]:
        return upgrade_summary(self.result.summary)

    @property
    def kept(self) -> Metrics:
        """Of the model that the run has left, or else of its last evaluation."""
        return self.summary.get("metrics") or (self.result.metrics or [{}])[-1]

    @cached_property
    def model_file(self) -> Path | None:
        """Only if it is the one that the summary describes, and not an earlier stop's."""
        file = self.source.path / RESULT
        if not (self.summary and file.exists()):
            return None
        return file if read_header(file).get("round") in (None, self.summary["rounds"]) else None

    @cached_property
    def description(self) -> dict[str, Any]:
        return read_header(self.model_file) if self.model_file else {}

    @cached_property
    def privacy_statements(self) -> dict[str, PrivacyStatement]:
        return read_statements(self.folder, self.plan)

    @property
    def privacy_spent(self) -> dict[str, Any] | None:
        return most_spent(self.privacy_statements, self.plan, self.summary)

    @cached_property
    def frozen(self) -> Result | None:
        return frozen_run(self.folder, self.plan)


def read_rows(path: Path, most: int | None = None) -> list[list[str]]:
    """Of one of our CSV files, with its header. Empty if it is not there."""
    if not path.is_file():
        return []
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [[*map(unguarded, row)] for row in islice(csv.reader(file), most and most + 1)]
