"""This module declares the summary.json of an evaluation, and the scores that a site keeps."""

from typing import Any, NotRequired, TypedDict

from dsbo_node.config.task import Task
from dsbo_node.summaries.scores import Scores


class ModelRecord(TypedDict):
    """This is what an evaluation has found of one model.

    Attributes:
        name: The last part of the model's folder, at the site that has written the file.
        checksum: A digest that is the same for every copy of the model.
        metrics: The scores, all named `test_...`.
        fitted_rows: How many of the scored rows the model was fitted on.
        possibly_fitted_rows: How many are in a file that it may have been trained on.
        sites_with_effects: If the model has site effects, how many sites were scored with theirs.
        was_private: Whether the model was trained under `privacy`, which these scores are not.
        predictions: The content of a run's classification.json and calibration.json, by name.
    """

    name: str
    checksum: str
    classes: list[str] | None
    metrics: Scores
    fitted_rows: int
    possibly_fitted_rows: int
    sites_with_effects: NotRequired[int]
    was_private: bool
    predictions: dict[str, Any]


class DifferenceRecord(TypedDict):
    """This is the second model's metric minus the first one's, with its error and 95% interval."""

    difference: float
    se: NotRequired[float]
    low: NotRequired[float]
    high: NotRequired[float]


class ComparisonRecord(TypedDict):
    """This compares the second model with the first, row by row.

    Attributes:
        loss: The name of the metric by which the verdict goes.
        verdict: The value of a `Verdict` on the second model. It is None if a model may have been
            fitted on so many of the rows that the comparison is unfair.
    """

    loss: str
    verdict: str | None
    differences: dict[str, DifferenceRecord]


class RowsRecord(TypedDict):
    """These are the totals of `ScoredRowCounts`. A row that belongs with no other is a group."""

    scored: int
    groups: int
    withheld: int
    unlabelled: int
    fitted_left_out: int


class EvaluationScores(TypedDict):
    """These are the results on some sites' rows.

    summary.json has those of all sites, beside its `status` and any `warnings`. A site's
    private/scores.json has its own.
    """

    task: Task
    target: str | None
    sites: int
    rows: RowsRecord
    models: list[ModelRecord]
    comparison: NotRequired[ComparisonRecord]
