"""This module declares comparison.json, from which a comparison's report is made."""

from pathlib import Path
from typing import NotRequired, TypedDict, cast

from dsbo_node.files.durable_storage import read_json
from dsbo_node.migrations.comparison import upgrade_comparison
from dsbo_node.run_directory.metrics_file import Metrics

COMPARISON_FILE = "comparison.json"

# These are the titles of the table's columns, apart from the scores and the status.
LABEL_COLUMNS = ("scenario", "method")
TUNING_COLUMNS = ("settings", "tried", "edge of grid")
COST_COLUMNS = (
    *("reached", "time", "simulated", "rounds", "oracle calls", "bytes"),
    *("total rounds", "total oracle calls", "total bytes"),
)


class MetricTargetRecord(TypedDict):
    """This record is the stored form of `MetricTarget`."""

    metric: str
    value: float


class CostLimitRecord(TypedDict):
    """This record is the stored form of `CostLimit`. Exactly one of its values is set."""

    oracle_calls: int | None
    bytes_sent: float | None


class ComparisonSettingsRecord(TypedDict):
    """This record is the stored form of `ComparisonSettings`, as far as a report reads it."""

    scenarios: dict[str, object]
    seeds: list[int]
    select: str
    target: MetricTargetRecord | None
    equal: NotRequired[CostLimitRecord | None]
    figures: NotRequired[list[str] | None]


class MethodResultRecord(TypedDict):
    """This record is the stored form of `MethodResult`, as far as a report reads it."""

    scenario: str
    method: str
    seeds: list[int | str]  # A seed is blank if it is not known.
    histories: list[list[Metrics]]
    selecting_scores: list[float]  # This has each finished seed's value of the `select` metric.


class UnfinishedTrialRecord(TypedDict):
    """This record describes a trial of any candidate that has diverged, failed or been refused."""

    scenario: str
    method: str
    settings: str
    seed: int
    status: str
    cause: str


class ComparisonFile(TypedDict):
    """This is the content of comparison.json. `table` has a header, and then rows of text."""

    design: ComparisonSettingsRecord
    table: list[list[str]]
    rows: list[MethodResultRecord]
    unfinished_trials: list[UnfinishedTrialRecord]
    warnings: list[str]


def read_comparison_file(folder: Path) -> ComparisonFile | None:
    """Return the folder's comparison.json, or None if it holds no finished comparison."""
    stored = read_json(folder / COMPARISON_FILE)
    return cast(ComparisonFile, upgrade_comparison(stored)) if stored else None
