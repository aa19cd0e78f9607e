"""This module chooses the `Loss` of a task, and the weights of its classes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.section import Positive
from dsbo_node.data.agent_data import Data, get_data_info
from dsbo_node.data.event_rates import EventRates
from dsbo_node.problems.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from dsbo_node.problems.problem import Array
from dsbo_node.problems.rate_losses import PoissonLoss, SurvivalLoss


def _validate_class_weights(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Give one message in place of pydantic's message for each member of the union."""
    try:
        return handler(value)
    except ValidationError:
        raise ValueError(
            "expected balanced, or weights above 0 by class, as in {sick: 5}"
        ) from None


ClassWeights = Annotated[
    Literal["balanced"] | dict[str, Positive] | None, WrapValidator(_validate_class_weights)
]


def choose_loss(data: Data, class_weights: ClassWeights = None) -> Loss:
    """Return the loss that suits the data's target, in training and when a result is loaded."""
    if data.classes:
        weights = _compute_class_weights(data, data.classes, class_weights)
        if len(data.classes) > 2:
            return SoftmaxLoss(len(data.classes), weights)
        return LogisticLoss(len(data.classes), weights)
    rates = get_data_info(data).rates
    if class_weights:
        task = f"task: {rates.task}" if rates else "a regression"
        raise SettingError("problem.params.class_weights", f"{task} has none; remove it")
    return choose_rate_loss(rates) if rates else SquaredLoss()


def choose_rate_loss(rates: EventRates) -> PoissonLoss:
    """Return the loss of counts or of survival, which also turns scores into expected events."""
    return SurvivalLoss(rates=rates) if rates.task == "survival" else PoissonLoss(rates=rates)


def _compute_class_weights(
    data: Data, classes: tuple[str, ...], class_weights: ClassWeights
) -> tuple[float, ...]:
    """Return a weight for each class, scaled so that their mean over all training rows is 1."""
    if not class_weights:
        return ()
    counts = np.array(get_data_info(data).row_counts.by_class)
    if isinstance(class_weights, Mapping):
        weights = _look_up_weights(class_weights, classes)
    else:
        weights = 1 / np.maximum(counts, 1)
    return tuple((weights * counts.sum() / (weights @ counts)).tolist())


def _look_up_weights(given: Mapping[str, float], classes: tuple[str, ...]) -> Array:
    """Return the given weights in the order of `classes`, with 1 for a class that has none."""
    weights = np.ones(len(classes))
    folded_classes = [name.casefold() for name in classes]
    for name, weight in given.items():
        if name.casefold() not in folded_classes:
            key = f"problem.params.class_weights.{name}"
            raise SettingError(key, f"no such class; {suggest_choice(name, classes)}")
        weights[folded_classes.index(name.casefold())] = weight
    return weights
