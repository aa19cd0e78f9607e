"""These functions check the final model's predictions against the outcomes, for the report.

They return the content of the files that `run_directory.prediction_files` declares.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsbo_node.data.input_spec import InputSpec, get_task
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.calibration import compute_group_means, sum_in_bins, sum_scores
from dsbo_node.engine.evaluation.confusion import count_confusions, format_confusions
from dsbo_node.engine.evaluation.row_predictions import RowPredictions
from dsbo_node.run_directory.layout import CALIBRATION, CLASSIFICATION
from dsbo_node.run_directory.prediction_files import (
    CalibrationFile,
    PredictionFiles,
    PredictionKind,
)
from dsbo_node.summaries.base import MergeFunction, merge_alone

MOST_POINTS = 1000


def check_pooled_predictions(
    sites: Sequence[RowPredictions],
    input_spec: InputSpec,
    split: Split,
    *,
    min_rows: int,
    merge: MergeFunction,
) -> PredictionFiles:
    """Pool the sites' sums. The calibration has only those with at least `min_rows` rows.

    Every process must call this, even if it has no predictions.
    """
    moments = merge(sum_scores(sites))
    if not moments.count:
        return {}
    files: dict[str, Any] = {}
    task = get_task(input_spec)
    kind: PredictionKind = task if task == "counts" or task == "survival" else "quantity"
    if task == "classification":
        confusions = merge(count_confusions(sites, min_rows))
        files[CLASSIFICATION] = format_confusions(confusions, split)
        kind = "probability" if confusions.ranking else "confidence"
    large_sites = [site for site in sites if site.rows >= min_rows]
    in_bins = merge(sum_in_bins(large_sites, moments, min_rows))
    if any(in_bins.rows):
        files[CALIBRATION] = CalibrationFile(
            split=split,
            kind=kind,
            target=input_spec["schema"]["target"]["name"] if input_spec["schema"] else "the target",
            groups=compute_group_means(in_bins),
        )
    return files


def check_own_predictions(
    site: RowPredictions, input_spec: InputSpec, split: Split
) -> PredictionFiles:
    """Check one site's predictions exactly. The result must stay at that site."""
    files = check_pooled_predictions(
        [site], input_spec, split, min_rows=NO_MINIMUM, merge=merge_alone
    )
    if site.kind == "quantity":
        # Of many rows, these are evenly spread from the lowest prediction to the highest.
        ranks = np.linspace(0, site.rows - 1, min(site.rows, MOST_POINTS)).round().astype(int)
        shown = np.argsort(site.scores, kind="stable")[ranks]
        points = np.column_stack([site.predicted, site.observed - site.predicted])
        files[CALIBRATION]["points"] = points[shown].tolist()
    return files
