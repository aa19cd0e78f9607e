"""Under `privacy`, a model is scored by sums to which each row adds a vector of at most length 1.

The sums that this module gives are still exact. `evaluator` adds the noise.
"""

import math
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from dsbo_node.data.agent_data import Rows
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.classifier_outputs import (
    compute_margins,
    count_classes,
    predict_classes,
)
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.privacy.gradients.per_row import apply_to_each_row
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.oracles.base import require_scalar
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.problems.rate_losses import PoissonLoss
from dsbo_node.summaries.noised_scores import LARGEST_COUNT, LARGEST_LOSS, LARGEST_TARGET, RISK_BINS

# The histogram for an AUC has so many bins for each class, between plus and minus this margin.
BINS = 24
WIDEST_MARGIN = 6.0
# That for a concordance has so many bins of time, and its risks reach about this log hazard ratio.
TIME_BINS = 6
WIDEST_RISK = 3.0


class StatisticKind(IntEnum):
    """A statistic is one of the sums over a split's rows.

    A query lists its sums in this order, and they get their noise in it. So a change of the order
    is a change of the privacy mechanism.
    """

    CLASS_OUTCOMES = auto()  # These count the correct rows of each class, and then the wrong ones.
    SQUARED_ERRORS = auto()
    LOSSES = auto()
    SCORE_HISTOGRAM = auto()  # This has the first class's bins, and then the second's.
    CORRECT_MINUS_WRONG = auto()
    ROWS = auto()  # This count is public, and gets no noise.
    SQUARED_TARGETS = auto()
    TARGETS = auto()
    COUNTS = auto()
    USUAL_COUNTS = auto()
    USUAL_LOSSES = auto()
    SURVIVAL_HISTOGRAM = auto()


@dataclass
class BoundedSums:
    """These are one agent's exact sums over one split. They must not leave the site."""

    totals: dict[StatisticKind, NDArray[Any]] = field(default_factory=dict)

    def add(self, statistic: StatisticKind, values: NDArray[Any]) -> None:
        if statistic in self.totals:
            values = self.totals[statistic] + values
        self.totals[statistic] = values


def sum_bounded_scores(
    setup: Setup, scorer: Scorer, point: BilevelIterate, split: Split
) -> list[BoundedSums]:
    """Return each held agent's sums. The model sees one row at a time, so rows cannot interact."""

    def measure(x: Any, y: Any, rows: Rows) -> NamedTensors:
        return apply_to_each_row(partial(_measure_row, setup, split, x, y), rows)

    sums = [BoundedSums() for _ in setup.agents]
    for block, results in scorer.apply(measure, point, split):
        for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
            own = {name: values[offset].double().nan_to_num() for name, values in results.items()}
            for statistic, by_row in _bound_rows(own, setup).items():
                sums[held].add(statistic, by_row.sum(0).reshape(-1).numpy(force=True))
            sums[held].add(StatisticKind.ROWS, np.array([block.rows.shape[1]]))
    return sums


def _measure_row(setup: Setup, split: Split, x: Any, y: Any, row: Rows) -> NamedTensors:
    problem, form = setup.problem, setup.call.form
    found = {"targets": row[-1].flatten()}
    if defines(problem, "predict"):
        found["outputs"] = problem.predict(x, y, form.features(row)).flatten()
    if split != "test":
        compute_loss = (
            problem.row_losses if isinstance(problem, SupervisedProblem) else problem.upper
        )
        found["loss"] = require_scalar(compute_loss(x, y, form.batch(row)), "upper")
    return found


def _bound_rows(measured: NamedTensors, setup: Setup) -> dict[StatisticKind, Tensor]:
    """Return what each row adds to each statistic. Several labels in a row add only a loss."""
    bounded = {}
    if "loss" in measured:
        bounded[StatisticKind.LOSSES] = _clip_and_centre(measured["loss"], LARGEST_LOSS)
    if rates := setup.data_infos[0].rates:
        bound_events = _bound_survival if rates.task == "survival" else _bound_counts
        bounded |= bound_events(measured["outputs"], measured["targets"], rates)
    elif "outputs" in measured and measured["targets"].shape[1] == 1:
        bound = _bound_classification if setup.input_spec["classifies"] else _bound_regression
        bounded |= bound(measured["outputs"], measured["targets"][:, 0])
    return bounded


def _bound_regression(outputs: Tensor, targets: Tensor) -> dict[StatisticKind, Tensor]:
    squared_errors = (outputs[:, 0] - targets).square()
    return {
        StatisticKind.SQUARED_ERRORS: _clip_and_centre(squared_errors, LARGEST_TARGET**2),
        StatisticKind.TARGETS: (targets / LARGEST_TARGET).clamp(-1, 1),
        StatisticKind.SQUARED_TARGETS: _clip_and_centre(targets.square(), LARGEST_TARGET**2),
    }


def _bound_classification(outputs: Tensor, targets: Tensor) -> dict[StatisticKind, Tensor]:
    classes = count_classes(outputs)
    labels = targets.clamp(0, classes - 1).long()
    is_correct = predict_classes(outputs) == labels
    outcomes = labels.where(is_correct, labels + classes)
    bounded = {
        StatisticKind.CORRECT_MINUS_WRONG: 2 * is_correct.double() - 1,
        StatisticKind.CLASS_OUTCOMES: one_hot(outcomes, 2 * classes).double(),
    }
    if classes == 2:
        position = (compute_margins(outputs) / WIDEST_MARGIN + 1) * BINS / 2
        bins = position.clamp(0, BINS - 1).long()
        bounded[StatisticKind.SCORE_HISTOGRAM] = one_hot(bins + BINS * labels, 2 * BINS).double()
    return bounded


def _bound_counts(
    outputs: Tensor, targets: Tensor, rates: EventRates
) -> dict[StatisticKind, Tensor]:
    losses = PoissonLoss(rates=rates).losses(outputs, targets).nan_to_num()
    usual_losses = PoissonLoss(rates=rates).losses(torch.zeros_like(outputs), targets).nan_to_num()
    counts, exposures = (targets / rates.scale).unbind(1)
    return {
        StatisticKind.LOSSES: _clip_and_centre(losses, LARGEST_LOSS),
        StatisticKind.USUAL_LOSSES: _clip_and_centre(usual_losses, LARGEST_LOSS),
        StatisticKind.COUNTS: _clip_and_centre(counts, LARGEST_COUNT),
        StatisticKind.USUAL_COUNTS: _clip_and_centre(exposures * rates.rates[0], LARGEST_COUNT),
    }


def _bound_survival(
    outputs: Tensor, targets: Tensor, rates: EventRates
) -> dict[StatisticKind, Tensor]:
    events, durations = targets.unbind(1)
    time_bins = (durations[:, None] > durations.new_tensor(rates.divide_time(TIME_BINS))).sum(1)
    position = (2 * outputs[:, 0]).asinh() / math.asinh(2 * WIDEST_RISK)
    risk_bins = ((position + 1) * RISK_BINS / 2).clamp(0, RISK_BINS - 1).long()
    cells = ((events > 0) * TIME_BINS + time_bins) * RISK_BINS + risk_bins
    return {StatisticKind.SURVIVAL_HISTOGRAM: one_hot(cells, 2 * TIME_BINS * RISK_BINS).double()}


def _clip_and_centre(values: Tensor, largest: float) -> Tensor:
    """Map the range from 0 to `largest` onto −1 to 1, which halves the noise that it needs."""
    return 2 * (values / largest).clamp(0, 1) - 1
