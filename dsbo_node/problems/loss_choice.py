"""This module chooses the `Loss` of a task."""

from dsbo_node.common.errors import SettingError
from dsbo_node.data.agent_data import Data, get_data_info
from dsbo_node.data.event_rates import EventRates
from dsbo_node.problems.class_weights import ClassWeights, compute_class_weights
from dsbo_node.problems.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from dsbo_node.problems.rate_losses import PoissonLoss, SurvivalLoss


def choose_loss(data: Data, class_weights: ClassWeights = None) -> Loss:
    """Return the loss that suits the data's target, in training and when a result is loaded."""
    if data.classes:
        rows_by_class = get_data_info(data).row_counts.by_class
        weights = compute_class_weights(data.classes, rows_by_class, class_weights)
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
