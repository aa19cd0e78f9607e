"""This module builds histograms of scores, for an AUC, that show no single row's score.

The bins are so fine that most would hold one row. Its scores under the models of a few evaluations
would then be enough to solve for its features. So a site sorts its rows into groups of neighbours,
and replaces each group's scores by evenly spaced ones with the same mean and deviation. That keeps
the rows' order, and nearly keeps their places among the other sites' rows.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.partition import Indices
from dsbo_node.engine.evaluation.classifier_outputs import compute_margins, flatten_labels
from dsbo_node.summaries.auc_errors import compute_influences
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.scores import GroupedPlacements, ScoreHistogram

BINS = 1024


class ScoreHistogramBuilder:
    """This collects each held agent's scores, because groups are formed over all of its rows.

    A group has at least `min_rows` rows. With a `min_rows` of 1, the scores stay as they are.
    """

    def __init__(self, min_rows: int) -> None:
        self._min_rows = min_rows
        self._margins: dict[int, list[Tensor]] = defaultdict(list)
        self._is_positive: dict[int, list[Tensor]] = defaultdict(list)
        self._group_numbers: dict[int, list[Indices]] = defaultdict(list)

    def add_group_numbers(self, by_agent: Mapping[int, Indices]) -> None:
        """Say which of the rows that were just added belong together, such as a patient's."""
        for held, numbers in by_agent.items():
            self._group_numbers[held].append(numbers)

    def add(self, agents: slice, outputs: Tensor, targets: Tensor) -> None:
        """Add equally many rows of each of these agents, which follow each other on axis 0.

        Outputs for more than two classes are ignored, since they have no single ranking.
        """
        outputs, labels = flatten_labels(outputs, targets)
        if outputs.shape[1] > 2:
            return
        agent_count = agents.stop - agents.start
        shape = (agent_count, len(targets) // agent_count, -1)
        margins = compute_margins(outputs).reshape(shape).cpu()
        is_positive = (labels > 0).reshape(shape).cpu()
        for held, (own_margins, own_is_positive) in enumerate(
            zip(margins, is_positive, strict=True), agents.start
        ):
            self._margins[held].append(own_margins)
            self._is_positive[held].append(own_is_positive)

    def build(self) -> ScoreHistogram | None:
        """Return the histogram of all agents together, or None if no rows were added."""
        if not self._margins:
            return None
        margins = [self._smooth(torch.cat(pieces)) for pieces in self._margins.values()]
        is_positive = [piece.flatten() for own in self._is_positive.values() for piece in own]
        histogram = _count_in_bins(torch.cat(margins), torch.cat(is_positive))
        placements = [
            _sum_placements(
                torch.cat(self._margins[held]).flatten().double().numpy(),
                torch.cat(self._is_positive[held]).flatten().numpy(),
                np.concatenate(numbers),
            )
            for held, numbers in self._group_numbers.items()
            if held in self._margins
        ]
        return replace(histogram, groups=join_all(placements)) if placements else histogram

    def _smooth(self, margins: Tensor) -> Tensor:
        """Flatten one agent's margins of the shape (rows, labels), and hide the single ones."""
        if self._min_rows <= 1:
            return margins.flatten()
        values = margins.double().nan_to_num(0, 1e9, -1e9).flatten().numpy()
        return torch.from_numpy(space_evenly(values, self._min_rows * margins.shape[1]))


def _sum_placements(
    margins: NDArray[np.float64], is_positive: NDArray[np.bool_], group_numbers: Indices
) -> GroupedPlacements:
    """Rank one site's rows among themselves, which needs no further exchange."""
    ranks, groups = (np.unique(each, return_inverse=True)[1] for each in (margins, group_numbers))
    sizes = np.bincount(groups)
    is_of_class = np.stack([~is_positive, is_positive])
    by_row = np.zeros(is_of_class.shape)
    if is_of_class.any(1).all() and len(sizes) > 1:
        negative, positive = (np.bincount(ranks, each).astype(float) for each in is_of_class)
        influences = np.stack(compute_influences(negative, positive))
        by_row = influences[:, ranks] * is_of_class * is_of_class.sum(1, keepdims=True)
    by_group = np.stack([np.bincount(groups, each) for each in by_row])
    # The site's own mean was subtracted, which takes one group's worth of the spread.
    products = by_group @ by_group.T * len(sizes) / max(len(sizes) - 1, 1)
    return GroupedPlacements(
        rows=len(groups),
        size_squares=int(sizes @ sizes),
        row_squares=tuple(np.square(by_row).sum(1).tolist()),
        group_products=tuple(products.ravel().tolist()),
    )


def find_bins(margins: Tensor) -> Tensor:
    """Return each margin's bin. Bins widen away from zero, to suit weak and confident models."""
    position = ((margins.double().nan_to_num() * 1000).asinh() / 24 + 0.5) * BINS
    return position.clamp(0, BINS - 1).long()


def _count_in_bins(margins: Tensor, is_positive: Tensor) -> ScoreHistogram:
    bins = find_bins(margins) + BINS * is_positive
    counts = torch.bincount(bins, minlength=2 * BINS).tolist()
    return ScoreHistogram(negative=tuple(counts[:BINS]), positive=tuple(counts[BINS:]))


def space_evenly(values: NDArray[np.float64], group_size: int) -> NDArray[np.float64]:
    """Replace the values by ones that tell only their order and their groups' two moments.

    Values that are too few for one group tell only between which two whole numbers each lies.
    """
    if len(values) < group_size:
        return np.floor(values) + 0.5
    order = np.argsort(values)  # The order among equal values does not matter, as they stay equal.
    ascending = values[order]
    ranks = np.arange(len(values))
    groups = ranks * max(len(values) // group_size, 1) // len(values)

    centres = _average_in_groups(ascending, groups)
    variances = _average_in_groups((ascending - centres) ** 2, groups)
    offsets = ranks - _average_in_groups(ranks, groups)
    offset_variances = _average_in_groups(offsets**2, groups).clip(0.25)
    spaced = np.sort(centres + offsets * np.sqrt(variances / offset_variances))

    # Equal values stay equal, or the order of the file would count as a ranking.
    ties = np.append(0, np.cumsum(ascending[1:] != ascending[:-1]))
    # A value that a whole group's worth of rows share is kept, and so ties with other sites' rows.
    is_common = np.bincount(ties)[ties] >= group_size
    replaced = np.empty_like(values)
    replaced[order] = np.where(is_common, ascending, _average_in_groups(spaced, ties))
    return replaced


def _average_in_groups(
    values: NDArray[np.generic], groups: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return, in the place of each value, the mean of its group."""
    means = np.bincount(groups, values.astype(float, copy=False)) / np.bincount(groups)
    return np.asarray(means)[groups]
