"""This module counts which classes the final model confuses, and how well it ranks two."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder
from dsbo_node.engine.evaluation.row_predictions import RowPredictions
from dsbo_node.run_directory.prediction_files import ClassificationFile, ThresholdRecord
from dsbo_node.summaries.scores import ConfusionCounts, ScoreHistogram

# Two classes also get a confusion matrix at each of these probabilities of the second.
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def count_confusions(sites: Sequence[RowPredictions], min_rows: int) -> ConfusionCounts:
    """Return the counts of these sites together, which are empty if there is none."""
    if not sites:
        return ConfusionCounts()
    together = RowPredictions.concatenate(sites)
    assert together.confusion_cells is not None
    cells = np.bincount(together.confusion_cells, minlength=together.class_count**2)
    matrix = tuple(cells.tolist())
    if together.class_count > 2:
        return ConfusionCounts(matrix)

    ranking = ScoreHistogramBuilder(min_rows)
    for position, site in enumerate(sites):
        margins, labels = (
            torch.from_numpy(values).reshape(site.rows, -1)
            for values in (site.scores, site.observed)
        )
        ranking.add(slice(position, position + 1), margins, labels)
    return ConfusionCounts(matrix, ranking.build(), _count_between_thresholds(together))


def _count_between_thresholds(predictions: RowPredictions) -> ScoreHistogram:
    log_odds = [math.log(threshold / (1 - threshold)) for threshold in THRESHOLDS]
    thresholds_passed = np.searchsorted(log_odds, predictions.scores)
    negative, positive = (
        np.bincount(thresholds_passed[predictions.observed == label], minlength=len(THRESHOLDS) + 1)
        for label in (0, 1)
    )
    return ScoreHistogram(tuple(negative.tolist()), tuple(positive.tolist()))


def format_confusions(counts: ConfusionCounts, split: Split) -> ClassificationFile:
    """Return the content of classification.json, whose ranking leaves out the empty bins."""
    assert counts.matrix
    classes = math.isqrt(len(counts.matrix))
    content = ClassificationFile(
        split=split, confusion=np.reshape(counts.matrix, (classes, classes)).tolist()
    )
    if counts.ranking:
        by_class = np.array([counts.ranking.negative, counts.ranking.positive])
        content["ranking"] = by_class[:, by_class.any(axis=0)].tolist()
    if between := counts.between_thresholds:
        content["thresholds"] = [
            ThresholdRecord(
                threshold=threshold,
                false_positives=sum(between.negative[passed:]),
                true_positives=sum(between.positive[passed:]),
            )
            for passed, threshold in enumerate(THRESHOLDS, start=1)
        ]
    return content
