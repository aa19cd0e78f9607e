"""This module compares predictions with outcomes, in groups of rows with similar predictions.

A sum over a fine bin would often be one row's prediction and outcome. So a site sorts its rows into
runs of at least the minimum of neighbours, and counts each run whole, in the bin of its mean score.
Every bin that it sends is then empty, or has enough rows. The pooled bins are joined into a few
groups of about equal size.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dsbo_node.engine.evaluation.row_predictions import Floats, RowPredictions
from dsbo_node.run_directory.prediction_files import CalibrationGroup
from dsbo_node.summaries.calibration import CalibrationSums, ScoreMoments

BINS = 128
MOST_GROUPS = 10
ROWS_WANTED_IN_GROUP = 15

Positions = NDArray[np.int64]


def sum_scores(sites: Sequence[RowPredictions]) -> ScoreMoments:
    return ScoreMoments(
        count=sum(len(site.scores) for site in sites),
        total=float(sum(site.scores.sum() for site in sites)),
        squares=float(sum(np.square(site.scores).sum() for site in sites)),
    )


def assign_bins(site: RowPredictions, moments: ScoreMoments, min_rows: int) -> Positions:
    """Return the bin of each of a site's scores. No bin gets fewer than `min_rows` of its rows."""
    count = len(site.scores)
    run_count = max(count // (min_rows * site.labels_per_row), 1)
    runs = np.empty(count, np.int64)
    runs[np.argsort(site.scores, kind="stable")] = np.arange(count) * run_count // count
    mean_scores = np.bincount(runs, site.scores) / np.bincount(runs)
    standard_scores = (mean_scores - moments.mean) / (moments.deviation or 1)
    bins = (np.arctan(standard_scores) / np.pi + 0.5) * BINS
    return np.asarray(bins.astype(np.int64).clip(0, BINS - 1)[runs])


def sum_in_bins(
    sites: Sequence[RowPredictions], moments: ScoreMoments, min_rows: int
) -> CalibrationSums:
    """Return the sums of these sites together, which are zeros if there is none."""
    totals = np.zeros((4, BINS))
    for site in sites:
        bins = assign_bins(site, moments, min_rows)
        squared_residuals = np.square(site.observed - site.predicted)
        for total, values in zip(
            totals, (None, site.predicted, site.observed, squared_residuals), strict=True
        ):
            total += np.bincount(bins, values, BINS)
    rows, predicted, observed, squares = (tuple(total.tolist()) for total in totals)
    has_residuals = any(not site.class_count for site in sites)
    return CalibrationSums(
        rows=tuple(map(round, rows)),
        predicted=predicted,
        observed=observed,
        squared_residuals=squares if has_residuals else None,
    )


def group_bins(rows_by_bin: Sequence[int], most_groups: int) -> Positions:
    """Return each bin's group. Groups have about equally many rows, and are numbered from 0."""
    rows = np.array(rows_by_bin)
    wanted = np.clip(rows.sum() // ROWS_WANTED_IN_GROUP, 2, most_groups)
    is_filled = rows > 0
    middles = (rows.cumsum() - rows / 2)[is_filled] / rows.sum()
    groups = np.zeros(len(rows), np.int64)  # An empty bin adds nothing, wherever it goes.
    _, groups[is_filled] = np.unique((middles * wanted).astype(np.int64), return_inverse=True)
    return groups


def compute_group_means(sums: CalibrationSums) -> list[CalibrationGroup]:
    """Join the bins into groups, and return what was predicted and observed in each."""
    groups = group_bins(sums.rows, MOST_GROUPS)
    rows = np.bincount(groups, sums.rows)

    def average(by_bin: Sequence[float]) -> Floats:
        return np.bincount(groups, by_bin) / rows

    predicted, observed = average(sums.predicted), average(sums.observed)
    records = [
        CalibrationGroup(rows=round(count), predicted=expected, observed=found)
        for count, expected, found in np.column_stack([rows, predicted, observed]).tolist()
    ]
    if sums.squared_residuals:
        variances = average(sums.squared_residuals) - np.square(observed - predicted)
        for record, variance in zip(records, variances, strict=True):
            record["deviation"] = float(np.sqrt(max(variance, 0)))
    return records
