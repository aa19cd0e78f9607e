"""A `Loss` holds all that training must know of a task. `rate_losses` has two more subclasses.

To add a task:

1. Name it in `config.task`, and give it a `RunCapability` unless every problem can take it.
2. Read its target in `ColumnParser.parse_target`, and encode it in `TableEncoder`. Store there
   whatever the sites must agree on, since `loss_choice` finds the encoder in the `Data`, both in
   training and when a result is loaded. Keep a numeric target a float, since
   `data.input_spec` takes integer targets for classes.
3. Subclass `Loss`, and return the subclass from `loss_choice`. A model with curves also needs a fit
   in `data.basis.residuals`, and under `privacy` residuals in `privacy.setup.basis_pairs`.
4. A problem's `predict` returns the raw scores that the loss takes. Turn them into what users read
   in `launcher.prediction.output_columns`, and for ONNX in `launcher.prediction.onnx_tracing`.
5. Add its scores, as `engine.evaluation` describes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.common.devices import as_tensor_like
from dsbo_node.problems.problem import Array


@dataclass(frozen=True)
class Loss(ABC):
    """A loss compares a model's scores with the targets, row by row.

    Autograd uses `losses`, which works in torch on one agent's rows. The closed-form gradients of
    linear models use the other public methods, which work in NumPy on all agents at once. Their
    scores have the shape (agents, points, outputs, rows), and their targets (agents, rows, ...).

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

    @property
    def baseline_size(self) -> int:
        """This many further scores follow those, and are the same in every row."""
        return 0

    @property
    def curvature(self) -> float:
        """This is the loss's usual curvature in a score. For a logit it is the largest."""
        return 0.25

    @property
    def score_deviation(self) -> float:
        """This is about how much a good model's scores vary from row to row."""
        return 2.0

    def estimate_dispersion(self, mean_square: float) -> float:
        """Return the loss over the log loss of the same rows, from the residuals' mean square."""
        return 1.0

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's weighted loss, from scores of the shape (rows, outputs)."""
        losses = self.unweighted_losses(scores, targets)
        if self.weights:
            return losses * as_tensor_like(scores, self.weights)[targets]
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

    @property
    def curvature(self) -> float:
        return 1.0

    @property
    def score_deviation(self) -> float:
        return 1.0

    def estimate_dispersion(self, mean_square: float) -> float:
        """A squared error is the log loss of a normal error, times that error's variance."""
        return mean_square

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


def as_logits(scores: Tensor) -> Tensor:
    """Return one column for each class. A binary model's single column gets a zero before it."""
    if scores.shape[1] > 1:
        return scores
    return torch.cat([torch.zeros_like(scores), scores], 1)


def sigmoid(values: Array) -> Array:
    """Return the logistic function of the values, in a form that cannot overflow."""
    probabilities: Array = (1 + np.tanh(values / 2)) / 2
    return probabilities
