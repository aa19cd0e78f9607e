"""Counts and survival share the Poisson loss, because both say how often events happen over time.

A row's target is its number of events and its duration. Its first score is the logarithm of its
rate over the usual one in `EventRates`.

For survival, time is cut into intervals, and a row's loss is the sum of a Poisson loss for each
interval in which it was at risk. That is the likelihood of proportional hazards with a
piecewise-constant baseline, and it is a mean over rows, which Cox's partial likelihood is not. The
further scores are the same in every row, and say how the baseline differs from the usual rates.
They weigh cosines over the intervals, so each is as stiff as a standardised feature's weight, and
the baseline's level is left to the model's intercept.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.devices import as_tensor_like
from dsbo_node.data.event_rates import EventRates
from dsbo_node.problems.losses import Loss
from dsbo_node.problems.problem import Array

# Where a row is expected to have over so many times its own events plus the usual ones, its loss
# goes on as a straight line. No sound fit comes near that, and a long step then overflows nothing.
LARGEST_EXCESS = 20.0
# These keep logarithms finite where a row spent no time in an interval, or none at all.
NO_EVENTS = 1e-20
FEWEST_EXPECTED_EVENTS = 1e-6


class _IntervalEvents(NamedTuple):
    """These describe rows in NumPy, with the intervals on the axis before the rows.

    Attributes:
        observed: The row's events.
        usual: The events that the usual rates would give it.
        log_ratios: The logarithms of its rates over the usual ones.
        expected: The events that the model gives it, up to the limit.
        excess: By how much their logarithm passes the limit.
    """

    observed: Array
    usual: Array
    log_ratios: Array
    expected: Array
    excess: Array


@dataclass(frozen=True)
class PoissonLoss(Loss):
    """This loss is half of the Poisson deviance, divided by `rates.scale`."""

    rates: EventRates = field(kw_only=True)

    @property
    def baseline_size(self) -> int:
        return len(self.rates.cuts)

    @property
    def curvature(self) -> float:
        return self.rates.mean_events / self.rates.scale

    @property
    def score_deviation(self) -> float:
        return 1.0

    def estimate_dispersion(self, mean_square: float) -> float:
        """Counts often vary more than a Poisson distribution does, and seldom less."""
        return max(mean_square, 1 / self.rates.scale)

    def compute_expected_events(self, scores: Tensor, durations: Tensor) -> Tensor:
        """Return each row's expected count over its duration, which is its cumulative hazard."""
        log_ratios = scores @ as_tensor_like(scores, self._cosines).T
        return (self._find_usual_events(durations.to(scores)) * log_ratios.exp()).sum(1)

    def negative_log_likelihoods(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss in a form that does not depend on the usual rates.

        Only these can be compared between two models that have agreed on different rates.
        """
        misfits, is_last = self._compute_misfits(scores, targets)
        return misfits - targets[:, 0] * (is_last @ as_tensor_like(scores, self.rates.rates).log())

    def unweighted_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        events, durations = targets.to(scores).unbind(1)
        usual = self._find_usual_events(durations).sum(1).clamp_min(FEWEST_EXPECTED_EVENTS)
        lowest = events * (1 - (events.clamp_min(1) / usual).log())
        return (self._compute_misfits(scores, targets)[0] - lowest) / self.rates.scale

    def _compute_misfits(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the scores change of each loss, and mark each row's last interval."""
        events, durations = targets.to(scores).unbind(1)
        log_ratios = scores @ as_tensor_like(scores, self._cosines).T
        log_expected = self._find_usual_events(durations).clamp_min(NO_EVENTS).log() + log_ratios
        limit = (LARGEST_EXCESS * (events + self.rates.scale)).log()[:, None]
        excess = (log_expected - limit).relu()
        expected = torch.minimum(log_expected, limit).exp() * (1 + excess)
        starts, ends = (as_tensor_like(scores, each) for each in self._bounds_of_events)
        is_last = ((starts < durations[:, None]) & (durations[:, None] <= ends)).to(scores)
        return (expected - events[:, None] * is_last * log_ratios).sum(1), is_last

    def _compute_batched_losses(self, scores: Array, targets: Array) -> Array:
        rows = self._divide_into_intervals(scores, targets[:, :, None])
        events = rows.observed.sum(2)
        best_ratio = events.clip(1) / rows.usual.sum(2).clip(FEWEST_EXPECTED_EVENTS)
        fit = (rows.expected * (1 + rows.excess) - rows.observed * rows.log_ratios).sum(2)
        losses: Array = (fit + events * (np.log(best_ratio) - 1)) / self.rates.scale
        return losses

    def _compute_slopes(self, scores: Array, targets: Array) -> Array:
        rows = self._divide_into_intervals(scores, targets)
        return self._backpropagate(rows.expected - rows.observed)

    def _multiply_by_hessian(
        self, scores: Array, targets: Array, slopes: Array, direction: Array
    ) -> Array:
        rows = self._divide_into_intervals(scores, targets)
        changes = self._cosines.astype(scores.dtype) @ direction
        return self._backpropagate(rows.expected * (rows.excess == 0) * changes)

    def _backpropagate(self, by_interval: Array) -> Array:
        """Turn derivatives in the intervals' log rates into those in the scores."""
        slopes: Array = (self._cosines.T / self.rates.scale).astype(by_interval.dtype) @ by_interval
        return slopes

    def _divide_into_intervals(self, scores: Array, targets: Array) -> _IntervalEvents:
        """The targets have the shape (agents, 1, 1, rows, 2)."""

        def as_column(values: Array) -> Array:
            return values.astype(scores.dtype)[:, None]

        events, durations = np.moveaxis(targets.astype(scores.dtype), -1, 0)
        starts, ends = map(as_column, self._bounds_of_events)
        observed = events * ((starts < durations) & (durations <= ends))
        time_at_risk = (np.minimum(durations, ends) - as_column(self.rates.starts)).clip(0)
        usual = time_at_risk * as_column(np.array(self.rates.rates))
        log_ratios = self._cosines.astype(scores.dtype) @ scores
        log_expected = np.log(usual.clip(NO_EVENTS)) + log_ratios
        limit = np.log(LARGEST_EXCESS * (events + self.rates.scale))
        expected = np.exp(np.minimum(log_expected, limit))
        return _IntervalEvents(
            observed, usual, log_ratios, expected, (log_expected - limit).clip(0)
        )

    def _find_usual_events(self, durations: Tensor) -> Tensor:
        """Return the events that the usual rates give each row in each interval."""
        starts, ends = (
            as_tensor_like(durations, self.rates.starts),
            as_tensor_like(durations, self.rates.ends),
        )
        time_at_risk = (torch.minimum(durations[:, None], ends) - starts).relu()
        return time_at_risk * as_tensor_like(durations, self.rates.rates)

    @cached_property
    def _bounds_of_events(self) -> tuple[Array, Array]:
        """An event is in the interval between these, where the first one includes the time 0."""
        return np.array([-1.0, *self.rates.cuts]), self.rates.ends

    @cached_property
    def _cosines(self) -> Array:
        """This matrix turns the scores into each interval's log rate over the usual one."""
        count = len(self.rates.rates)
        cosines = math.sqrt(2) * np.cos(
            np.outer(np.arange(count) + 0.5, range(count)) * np.pi / count
        )
        cosines[:, 0] = 1
        return np.asarray(cosines)


class SurvivalLoss(PoissonLoss):
    """This loss is the negative log-likelihood of a time to an event, apart from a constant."""

    def estimate_dispersion(self, mean_square: float) -> float:
        """An event happens at most once, so it cannot vary more than the likelihood says."""
        return 1.0

    def compute_survival(self, scores: Tensor, time: float) -> Tensor:
        """Return each row's probability of passing this time without the event."""
        return (-self.compute_expected_events(scores, as_tensor_like(scores, [time]))).exp()
