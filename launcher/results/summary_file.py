"""This module declares the keys of summary.json that the launcher reads.

docs/contributing/formats.md lists all keys.
"""

from typing import Literal, NotRequired, TypedDict, cast

from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics

# These two have the key "from", which the syntax of a class does not allow.
ViewChangeRecord = TypedDict(
    "ViewChangeRecord",
    {"from": int, "left": NotRequired[list[str]], "joined": NotRequired[list[str]]},
)
SlowestLinkRecord = TypedDict(
    "SlowestLinkRecord", {"from": str, "to": str, "seconds": float, "limit": str}
)


class SlowestDeviceRecord(TypedDict):
    """This record names the simulated device that takes longest for a step, and gives that time."""

    node: str
    seconds: float


class PrivacySpentRecord(TypedDict):
    """This record is the stored form of `PrivacySpent`, for the site that has spent most."""

    epsilon: float
    delta: float
    epsilon_exchanged: NotRequired[float]
    uses: NotRequired[list[str]]


class TermRecord(TypedDict):
    """This record is a row of `Result.importance()`."""

    term: str
    kind: str
    importance: float


FoldKind = Literal["rows", "time", "sites"]


class FoldRecord(TypedDict):
    """This record has a fold's number, any site that it leaves out, and its test scores."""

    fold: int
    site: NotRequired[str]
    metrics: Metrics


class CrossValidationRecord(TypedDict):
    """This record says how the rows were divided, and has the pooled scores and each fold's."""

    by: FoldKind
    metrics: Metrics
    folds: list[FoldRecord]


class SummaryFile(TypedDict, total=False):
    """This is the content of summary.json. It is empty until the run has ended.

    After that it has the first five keys, and each of the others only where it applies.
    """

    status: str
    rounds: int
    seconds: float
    bytes_sent: int
    metrics: Metrics
    error: str
    warnings: list[str]
    reason: str
    best_round: int
    steps: dict[str, float]
    task: str
    rows: dict[str, int]
    columns: int
    positive_class: str
    source_weights: dict[str, float]
    most_important: list[TermRecord]
    explained_by_curves: float
    cross_validation: CrossValidationRecord
    privacy: PrivacySpentRecord
    members: list[str]
    views: list[ViewChangeRecord]
    agreements: int
    agreement_seconds: float
    simulated_seconds: float
    slowest_link: SlowestLinkRecord
    slowest_device: SlowestDeviceRecord


def read_summary_file(folder: RunFolder) -> SummaryFile:
    """Return the folder's summary, which is empty if the run has not ended."""
    return cast(SummaryFile, read_json(folder.summary) or {})
