"""This module refines a pooled AUC, and splits it into one value for each row.

The pooled histogram holds smoothed scores, which shift the AUC a little. Once a site knows it, the
site counts its own pairs exactly, and places its true scores among the other sites' smoothed ones.
A pair from two sites is then counted by each with its own true score, and taken off once with both
smoothed. What the smoothing of either site does by itself cancels in that.

A row's placement is the share of the other class's rows beside which it is in the right order. The
placements give DeLong's error, also for the difference of two models' AUCs on the same rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from dsbo_node.engine.evaluation.ranking import find_bins
from dsbo_node.summaries.auc_errors import describe_auc_error
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.scores import ScoreHistogram, Scores
from dsbo_node.summaries.stored_models import PlacementSums

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SiteRanking:
    """These are one site's true log odds and labels, and the histogram that it has sent of them."""

    margins: Floats
    is_positive: NDArray[np.bool_]
    histogram: ScoreHistogram


@dataclass(frozen=True)
class RefinedAuc:
    """This is an AUC with its error.

    Attributes:
        row_values: For each held site, a value for each row. Over all sites their mean is the AUC,
            and they vary as DeLong's variance says, so two models' values compare like losses.
    """

    metrics: Scores
    row_values: list[Floats]


def refine_auc(
    sites: Sequence[SiteRanking], pooled: ScoreHistogram, merge: MergeFunction
) -> RefinedAuc:
    """Agree on the AUC of the `pooled` rows, which must have both classes. All nodes call this."""
    everyone = _as_array(pooled)
    class_rows = everyone.sum(axis=1)
    sums, placements, weights = PlacementSums(), [], []
    for site in sites:
        labels = site.is_positive.astype(np.int64)
        own = _as_array(site.histogram)
        by_bin = _count_ordered_by_bin(everyone - own)
        among_others = by_bin[labels, find_bins(torch.from_numpy(site.margins)).numpy()]
        among_own = _count_ordered_by_row(site.margins, site.is_positive)
        placements.append((among_own + among_others) / class_rows[1 - labels])
        weights.append(1 / class_rows[labels])
        pairs = among_own.sum() / 2 + among_others.sum() - (own * by_bin).sum() / 2
        sums = sums.join(PlacementSums(float(pairs), float(placements[-1] @ weights[-1])))
    sums = merge(sums)

    auc = float(np.clip(sums.ordered_pairs / class_rows.prod(), 0, 1))
    row_values = [
        auc + (placement - sums.placements / 2) * weight * class_rows.sum()
        for placement, weight in zip(placements, weights, strict=True)
    ]
    return RefinedAuc({"auc": auc, **describe_auc_error(auc, *everyone)}, row_values)


def _as_array(histogram: ScoreHistogram) -> Floats:
    return np.array([histogram.negative, histogram.positive], dtype=np.float64)


def _count_ordered_by_bin(counts: Floats) -> Floats:
    """Count the positives above each bin, and the negatives below it. Those in it count half."""
    negative, positive = counts
    above = positive.sum() - positive.cumsum() + positive / 2
    return np.stack([above, negative.cumsum() - negative / 2])


def _count_ordered_by_row(margins: Floats, is_positive: NDArray[np.bool_]) -> Floats:
    """Count for each row those of the other class that are on the right side of it."""
    distinct, ranks = np.unique(margins, return_inverse=True)
    counts = [np.bincount(ranks[is_positive == label], minlength=len(distinct)) for label in (0, 1)]
    by_rank = _count_ordered_by_bin(np.array(counts, dtype=np.float64))
    return np.asarray(by_rank[is_positive.astype(np.int64), ranks])
