"""The losses of the built-in problems stand here, with one class for each kind of target.

To add a kind of target, such as counts:

1. Name it in `TableData.task`, in `config.data`. If its target is a number, `is_regression` must
   hold for it.
2. A table's numeric target is standardised. If the loss needs it as it is, exempt it in
   `TableEncoder.fit` and `PrivateAgreement._is_scaled`. Keep it a float, since
   `engine.start.input_spec` takes integer targets for classes.
3. Subclass `Loss`, and return the subclass from `choose_loss`. That function is not told the task,
   and goes only by the `Data`. So store the task in the table's `TableEncoder`, which it finds in
   `get_data_info(data)`, both in training and when a result is loaded.
4. A problem's `predict` returns the raw scores that the loss takes, and nothing applies an inverse
   link, such as exp, to them. Users' predictions would need it in `convert_to_target_units`, in
   `launcher.prediction.output_columns`, and the metrics in `engine.evaluation.prediction_sums`.
5. Add its scores, as `engine.evaluation` describes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from torch import Tensor
from torch.nn import functional

from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.section import Positive
from dsbo_node.data.agent_data import Data, get_data_info
from dsbo_node.problems.problem import Array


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


@dataclass(frozen=True)
class Loss(ABC):
    """A loss compares a model's scores with the targets, row by row.

    Autograd uses `losses`, which works in torch on one agent's rows. The closed-form gradients of
    linear models use the other public methods, which work in NumPy on all agents at once. Their
    scores have the shape (agents, points, outputs, rows), and their targets (agents, rows).

    A subclass defines the unweighted loss and its derivatives. This class adds the class weights.

    Attributes:
        class_count: The number of classes, or 0 if the target is a number.
        weights: The weight of each class, or nothing. Their mean over all training rows is 1.
    """

    class_count: int = 0
    weights: tuple[float, ...] = ()

    @property
    def outputs(self) -> int:
        """This is the number of scores that a model must give for a row."""
        return 1

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's weighted loss, from scores of the shape (rows, outputs)."""
        losses = self.unweighted_losses(scores, targets)
        if self.weights:
            return losses * scores.new_tensor(self.weights)[targets]
        return losses

    def batched_losses(self, scores: Array, targets: Array) -> Array:
        """Return the weighted losses, with the shape (agents, points, rows)."""
        targets = targets[:, None]
        return self._weigh_in_place(self._compute_batched_losses(scores, targets), targets)

    def slopes(self, scores: Array, targets: Array) -> Array:
        """Return the derivatives of the weighted losses in the scores."""
        targets = targets[:, None, None]
        return self._weigh_in_place(self._compute_slopes(scores, targets), targets)

    def slopes_and_second_derivatives(self, scores: Array, targets: Array) -> Array:
        """Return the slopes at the first point, and their derivative along the second point."""
        targets = targets[:, None, None]
        point, direction = scores[:, :1], scores[:, 1:]
        slopes = self._compute_slopes(point, targets)
        products = self._multiply_by_hessian(point, targets, slopes, direction)
        return self._weigh_in_place(np.concatenate([slopes, products], axis=1), targets)

    @abstractmethod
    def unweighted_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss without its class weight."""

    @abstractmethod
    def _compute_batched_losses(self, scores: Array, targets: Array) -> Array:
        """Return the unweighted losses. The targets have the shape (agents, 1, rows)."""

    @abstractmethod
    def _compute_slopes(self, scores: Array, targets: Array) -> Array:
        """Return the unweighted slopes. The targets have the shape (agents, 1, 1, rows)."""

    @abstractmethod
    def _multiply_by_hessian(
        self, scores: Array, targets: Array, slopes: Array, direction: Array
    ) -> Array:
        """Return the derivative along `direction` of the `slopes` that `_compute_slopes` gave."""

    def _weigh_in_place(self, values: Array, targets: Array) -> Array:
        if self.weights:
            values *= np.array(self.weights, values.dtype)[targets]
        return values


class SquaredLoss(Loss):
    """This loss is half of the squared error, for a target that is a number."""

    def unweighted_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return (scores[:, 0] - targets).square() / 2

    def _compute_batched_losses(self, scores: Array, targets: Array) -> Array:
        losses: Array = (scores[:, :, 0] - targets) ** 2 / 2
        return losses

    def _compute_slopes(self, scores: Array, targets: Array) -> Array:
        slopes: Array = scores - targets.astype(scores.dtype)
        return slopes

    def _multiply_by_hessian(
        self, scores: Array, targets: Array, slopes: Array, direction: Array
    ) -> Array:
        return direction


class LogisticLoss(Loss):
    """This loss is the cross-entropy of two classes. The one score is the logit of class 1."""

    def unweighted_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return -functional.logsigmoid((2 * targets - 1) * scores[:, 0])

    def _compute_batched_losses(self, scores: Array, targets: Array) -> Array:
        losses: Array = np.logaddexp(0, np.where(targets, -scores[:, :, 0], scores[:, :, 0]))
        return losses

    def _compute_slopes(self, scores: Array, targets: Array) -> Array:
        slopes: Array = sigmoid(scores) - targets.astype(scores.dtype)
        return slopes

    def _multiply_by_hessian(
        self, scores: Array, targets: Array, slopes: Array, direction: Array
    ) -> Array:
        probabilities = sigmoid(scores)
        products: Array = probabilities * (1 - probabilities) * direction
        return products


class SoftmaxLoss(Loss):
    """This loss is the cross-entropy of three or more classes, with one score for each."""

    @property
    def outputs(self) -> int:
        return self.class_count

    def unweighted_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return -scores.log_softmax(1).gather(1, targets[:, None])[:, 0]

    def _compute_batched_losses(self, scores: Array, targets: Array) -> Array:
        shifted = scores - scores.max(2, keepdims=True)
        target_scores = np.take_along_axis(shifted, targets[:, None], 2)[:, :, 0]
        losses: Array = np.log(np.exp(shifted).sum(2)) - target_scores
        return losses

    def _compute_slopes(self, scores: Array, targets: Array) -> Array:
        slopes: Array = np.exp(scores - scores.max(2, keepdims=True))
        slopes /= slopes.sum(2, keepdims=True)
        slopes -= targets == np.arange(self.class_count)[:, None]
        return slopes

    def _multiply_by_hessian(
        self, scores: Array, targets: Array, slopes: Array, direction: Array
    ) -> Array:
        probabilities = slopes + (targets == np.arange(self.class_count)[:, None])
        mean_change = (probabilities * direction).sum(2, keepdims=True)
        products: Array = probabilities * (direction - mean_change)
        return products


def choose_loss(data: Data, class_weights: ClassWeights = None) -> Loss:
    """Return the loss that suits the data's number of classes. A regression has none."""
    if not data.classes:
        if class_weights:
            raise SettingError("problem.params.class_weights", "a regression has none; remove it")
        return SquaredLoss()
    weights = _compute_class_weights(data, data.classes, class_weights)
    if len(data.classes) > 2:
        return SoftmaxLoss(len(data.classes), weights)
    return LogisticLoss(len(data.classes), weights)


def as_logits(scores: Tensor) -> Tensor:
    """Return one column for each class. A binary model's single column gets a zero before it."""
    if scores.shape[1] > 1:
        return scores
    return torch.cat([torch.zeros_like(scores), scores], 1)


def sigmoid(values: Array) -> Array:
    """Return the logistic function of the values, in a form that cannot overflow."""
    probabilities: Array = (1 + np.tanh(values / 2)) / 2
    return probabilities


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
