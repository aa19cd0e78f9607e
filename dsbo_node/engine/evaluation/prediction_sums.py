"""These functions turn a model's outputs on some rows into the exact sums of `summaries.scores`."""

import math

import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.data.event_rates import EventRates
from dsbo_node.engine.evaluation.classifier_outputs import (
    count_classes,
    flatten_labels,
    predict_classes,
)
from dsbo_node.summaries.event_scores import DevianceMoments
from dsbo_node.summaries.scores import (
    ClassCounts,
    LossMoments,
    MultiLabelCounts,
    RegressionMoments,
    SplitScores,
)

LARGEST_LOG_RATIO = 100.0  # This keeps the square of a wild row's deviance finite.


def sum_predictions(
    outputs: Tensor, targets: Tensor, classifies: bool, target_scale: float = 1.0
) -> SplitScores:
    """Compare the outputs with the targets. The first axis of both is the rows.

    `target_scale` is what a regression's target was divided by, which its errors undo.
    """
    if classifies:
        return SplitScores(classes=_sum_classification(outputs, targets))
    outputs = outputs.reshape(len(targets), -1)
    targets = targets.reshape(len(targets), -1)
    return SplitScores(
        regression=_sum_regression(
            target_scale * outputs.double(), target_scale * targets.double()
        ),
        multi_label=_sum_as_labels(outputs, targets) if targets.shape[1] > 1 else None,
    )


def compute_deviances(outputs: Tensor, targets: Tensor, rates: EventRates) -> Tensor:
    """Return each row's Poisson deviance under a model of counts."""
    counts, exposures = targets.double().unbind(1)
    log_ratios = outputs[:, 0].double().clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    log_rates = log_ratios + math.log(rates.rates[0])
    saturated = counts.xlogy(counts) - counts.xlogy(exposures)
    return 2 * (saturated - counts * (log_rates + 1) + exposures * log_rates.exp())


def sum_deviances(outputs: Tensor, targets: Tensor, rates: EventRates) -> DevianceMoments:
    """Compare a model of counts with the rows' counts and exposures."""
    counts, exposures = targets.double().unbind(1)
    saturated = counts.xlogy(counts) - counts.xlogy(exposures)
    terms = torch.stack([compute_deviances(outputs, targets, rates), saturated, counts, exposures])
    return DevianceMoments(
        rows=len(counts),
        totals=tuple(terms.sum(1).tolist()),
        products=tuple((terms @ terms.T).flatten().tolist()),
    )


def _sum_classification(outputs: Tensor, targets: Tensor) -> ClassCounts:
    outputs, labels = flatten_labels(outputs, targets)
    classes = count_classes(outputs)
    if labels.min() < 0 or labels.max() >= classes:
        raise SettingError(
            "problem",
            f"`predict` scores the classes 0 to {classes - 1}, but other labels occur; "
            "number classes from 0, or make a regression's targets floats",
        )
    return _count_by_class(outputs, labels)


def _count_by_class(outputs: Tensor, labels: Tensor) -> ClassCounts:
    classes = count_classes(outputs)
    correct_labels = labels[predict_classes(outputs) == labels]
    return ClassCounts(
        correct=tuple(correct_labels.bincount(minlength=classes).tolist()),
        rows=tuple(labels.bincount(minlength=classes).tolist()),
    )


def _sum_regression(outputs: Tensor, values: Tensor) -> RegressionMoments:
    errors = (outputs - values).square()
    return RegressionMoments(
        count=values.numel(),
        t=float(values.sum()),
        t2=float((values**2).sum()),
        t3=float((values**3).sum()),
        t4=float((values**4).sum()),
        e=float(errors.sum()),
        et=float((errors * values).sum()),
        et2=float((errors * values**2).sum()),
        e2=float(errors.square().sum()),
        absolute_errors=float(errors.sqrt().sum()),
    )


def _sum_as_labels(outputs: Tensor, targets: Tensor) -> MultiLabelCounts:
    is_binary = torch.logical_or(targets == 0, targets == 1)
    return MultiLabelCounts(
        values_not_binary=int((~is_binary).sum()),
        rows_not_one_hot=int((targets.sum(1) != 1).sum()),
        as_labels=_count_by_class(outputs.reshape(-1, 1), (targets > 0).long().flatten()),
    )


def sum_row_losses(losses: Tensor, groups: int) -> LossMoments:
    """Sum one loss for each row, where the rows of a group all have that group's mean loss."""
    values = losses.double()
    return LossMoments(
        total=float(values.sum()),
        squares=float(values.square().sum()),
        rows=values.numel(),
        groups=groups,
    )
