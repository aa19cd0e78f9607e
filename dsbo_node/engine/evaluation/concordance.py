"""This module builds histograms of risk by time, for a concordance, that show no single row.

As in `ranking`, a site replaces its rows' risks, and here also their times, by values that keep
their order and tell only two moments of each group of neighbours.
"""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.event_rates import EventRates
from dsbo_node.engine.evaluation.ranking import space_evenly
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.event_scores import SurvivalHistogram

TIME_BINS = 40
COARSE_TIME_BINS = 4  # A site with too few rows for one group tells only so much of their times.
RISK_BINS = 192
# The bins of a log hazard ratio are even below the first size, and then widen up to the second.
SMALL_RISK, LARGE_RISK = 0.3, 8.0


class SurvivalHistogramBuilder:
    """This collects each held agent's rows, because groups are formed over all of them.

    A group has at least `min_rows` rows. With a `min_rows` of 1, the values stay as they are.
    """

    def __init__(self, rates: EventRates, min_rows: int) -> None:
        self._time_cuts = rates.divide_time(TIME_BINS)
        self._min_rows = min_rows
        self._rows: dict[int, list[Tensor]] = defaultdict(list)

    def add(self, agents: slice, outputs: Tensor, targets: Tensor) -> None:
        """Add equally many rows of each of these agents, which follow each other on axis 0."""
        risks = outputs[:, :1].double().nan_to_num(0, 1e9, -1e9)
        rows = torch.cat([risks, targets.double()], dim=1).cpu()
        for held, own in enumerate(rows.chunk(agents.stop - agents.start), agents.start):
            self._rows[held].append(own)

    def build(self) -> SurvivalHistogram | None:
        """Return the histogram of all agents together, or None if no rows were added."""
        if not self._rows:
            return None
        by_agent = [torch.cat(pieces).numpy() for pieces in self._rows.values()]
        if self._min_rows <= 1:  # Nothing is hidden, so a large fleet's rows are counted at once.
            by_agent = [np.concatenate(by_agent)]
        return join_all(self._count_rows(*rows.T) for rows in by_agent)

    def _count_rows(
        self, risks: NDArray[np.float64], events: NDArray[np.float64], times: NDArray[np.float64]
    ) -> SurvivalHistogram:
        has_event = events > 0
        tied_pairs = _count_equal_pairs(times[has_event])
        if self._min_rows > 1:
            risks = space_evenly(risks, self._min_rows)
        time_bins = self._find_time_bins(times)
        position = np.arcsinh(risks / SMALL_RISK) / np.arcsinh(LARGE_RISK / SMALL_RISK)
        risk_bins = ((position + 1) / 2 * RISK_BINS).clip(0, RISK_BINS - 1).astype(np.int64)
        cells = time_bins * RISK_BINS + risk_bins
        size = TIME_BINS * RISK_BINS
        return SurvivalHistogram(
            censored=tuple(np.bincount(cells[~has_event], minlength=size).tolist()),
            events=tuple(np.bincount(cells[has_event], minlength=size).tolist()),
            rows_by_time=tuple(np.bincount(time_bins, minlength=TIME_BINS).tolist()),
            close_pairs=_count_equal_pairs(time_bins[has_event]),
            tied_pairs=tied_pairs,
        )

    def _find_time_bins(self, times: NDArray[np.float64]) -> NDArray[np.intp]:
        if len(times) < self._min_rows:
            width = TIME_BINS // COARSE_TIME_BINS
            return self._time_cuts.searchsorted(times) // width * width + width // 2
        if self._min_rows > 1:
            times = space_evenly(times, self._min_rows)
        return self._time_cuts.searchsorted(times)


def _count_equal_pairs(values: NDArray[np.generic]) -> int:
    _, counts = np.unique(values, return_counts=True)
    return int(counts @ (counts - 1)) // 2
