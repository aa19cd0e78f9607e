"""Histograms of scores, for an AUC, that show no single row's score.

The bins are so fine that most would hold one row. Its scores under the models of a few evaluations
would then be enough to solve for its features. So a site sorts its rows into groups of neighbours,
and replaces each group's scores by evenly spaced ones with the same mean and deviation. That keeps
the rows' order, and nearly keeps their places among the other sites' rows.
"""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.engine.evaluation import scores


class Ranking:
    """Collects each held agent's scores, since groups are formed over all its rows."""

    def __init__(self, min_rows: int) -> None:
        self._min_rows = min_rows
        self._pieces: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def add(self, agents: slice, outputs: Tensor, targets: Tensor) -> None:
        """The rows of a block's agents are joined on axis 0. Only two classes have a ranking."""
        by_label, labels = scores.by_label(outputs, targets)
        if by_label.shape[1] > 2:
            return
        count = agents.stop - agents.start
        shape = count, len(targets) // count, -1
        margins, positive = (t.reshape(shape).cpu() for t in (scores.margins(by_label), labels > 0))
        for held, own in enumerate(zip(margins, positive, strict=True), agents.start):
            self._pieces[held].append(own)

    def histograms(self) -> list[float]:
        """Those of all agents together. The list is empty if there are no rows."""
        margins, positive = [], []
        for pieces in self._pieces.values():
            own, labels = (torch.cat(column) for column in zip(*pieces, strict=True))
            if self._min_rows > 1:
                values = own.double().nan_to_num(0, 1e9, -1e9).flatten().numpy()
                own = torch.from_numpy(evenly_spaced(values, self._min_rows * own.shape[1]))
            margins.append(own.flatten())
            positive.append(labels.flatten())
        return scores.histograms(torch.cat(margins), torch.cat(positive)) if margins else []


def evenly_spaced(values: NDArray[np.float64], group_size: int) -> NDArray[np.float64]:
    """Replace the values by ones that tell only their order and their groups' two moments."""
    order, ranks = np.argsort(values, kind="stable"), np.arange(len(values))
    groups = ranks * max(len(values) // group_size, 1) // len(values)

    def means(of: NDArray[np.generic], by: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(by, of.astype(float)) / np.bincount(by))[by]

    rising = values[order]
    centres, offsets = means(rising, groups), ranks - means(ranks, groups)
    variances = means((rising - centres) ** 2, groups)
    spaced = np.sort(centres + offsets * np.sqrt(variances / means(offsets**2, groups).clip(0.25)))
    replaced = np.empty_like(values)
    # Equal values stay equal, or the order of the file would count as a ranking.
    replaced[order] = means(spaced, np.unique(rising, return_inverse=True)[1])
    return replaced
