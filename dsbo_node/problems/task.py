"""The loss that suits a target: in torch, and with its derivatives in NumPy for closed forms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from torch import Tensor
from torch.nn import functional

from dsbo_node.config.section import Positive
from dsbo_node.data.rows import Data, origin_of
from dsbo_node.errors import SettingError, suggest
from dsbo_node.problems.problem import Array


def _class_weights(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError(
            "expected balanced, or weights above 0 by class, as in {sick: 5}"
        ) from None


ClassWeights = Annotated[
    Literal["balanced"] | dict[str, Positive] | None, WrapValidator(_class_weights)
]


@dataclass(frozen=True)
class Task:
    """Softmax over several classes, logistic loss for two, or least squares for none."""

    classes: int
    weights: tuple[float, ...] = ()  # by class; their mean over all training rows is 1

    @classmethod
    def of(cls, data: Data, class_weights: ClassWeights = None) -> "Task":
        names = data.classes or ()
        if not class_weights:
            return cls(len(names))
        if not names:
            raise SettingError("problem.params.class_weights", "a regression has none; remove it")
        counts = np.array(origin_of(data).row_counts.by_class)
        if isinstance(class_weights, Mapping):
            weights = _by_name(class_weights, names)
        else:
            weights = 1 / np.maximum(counts, 1)
        return cls(len(names), tuple((weights * counts.sum() / (weights @ counts)).tolist()))

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """One for each row of `scores`, which is (rows, outputs)."""
        losses = self.unweighted_losses(scores, targets)
        return losses * scores.new_tensor(self.weights)[targets] if self.weights else losses

    def unweighted_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.classes > 2:
            return -scores.log_softmax(1).gather(1, targets[:, None])[:, 0]
        if self.classes:
            return -functional.logsigmoid((2 * targets - 1) * scores[:, 0])
        return (scores[:, 0] - targets).square() / 2

    def slopes(self, scores: Array, targets: Array) -> Array:
        """The losses' derivatives in `scores`, which is (agents, points, outputs, rows)."""
        return self._weighed(self._unweighted_slopes(scores, targets), targets[:, None, None])

    def _unweighted_slopes(self, scores: Array, targets: Array) -> Array:
        targets = targets[:, None, None]
        if self.classes > 2:
            slopes: Array = np.exp(scores - scores.max(2, keepdims=True))
            slopes /= slopes.sum(2, keepdims=True)
            slopes -= targets == np.arange(self.classes)[:, None]
        else:
            slopes = (sigmoid(scores) if self.classes else scores) - targets.astype(scores.dtype)
        return slopes

    def slopes_and_second_derivatives(self, scores: Array, targets: Array) -> Array:
        """The slopes at the first point's scores, and their derivative along the second's."""
        slopes, along = self._unweighted_slopes(scores[:, :1], targets), scores[:, 1:]
        if self.classes > 2:
            fitted = slopes + (targets[:, None, None] == np.arange(self.classes)[:, None])
            along = fitted * (along - (fitted * along).sum(2, keepdims=True))
        elif self.classes:
            fitted = sigmoid(scores[:, :1])
            along = fitted * (1 - fitted) * along
        return self._weighed(np.concatenate([slopes, along], axis=1), targets[:, None, None])

    def batched_losses(self, scores: Array, targets: Array) -> Array:
        """(agents, points, rows), from `scores` as for `slopes`."""
        targets = targets[:, None]
        if self.classes > 2:
            shifted = scores - scores.max(2, keepdims=True)
            hit = np.take_along_axis(shifted, targets[:, None], 2)[:, :, 0]
            losses: Array = np.log(np.exp(shifted).sum(2)) - hit
        elif self.classes:
            losses = np.logaddexp(0, np.where(targets, -scores[:, :, 0], scores[:, :, 0]))
        else:
            losses = (scores[:, :, 0] - targets) ** 2 / 2
        return self._weighed(losses, targets)

    def _weighed(self, values: Array, targets: Array) -> Array:
        if self.weights:
            values *= np.array(self.weights, values.dtype)[targets]
        return values


def as_logits(scores: Tensor) -> Tensor:
    """One column for each class, also where there are two."""
    return scores if scores.shape[1] > 1 else torch.cat([torch.zeros_like(scores), scores], 1)


def sigmoid(values: Array) -> Array:
    probabilities: Array = (1 + np.tanh(values / 2)) / 2  # which cannot overflow
    return probabilities


def _by_name(given: Mapping[str, float], names: tuple[str, ...]) -> Array:
    weights, folded = np.ones(len(names)), [name.casefold() for name in names]
    for name, weight in given.items():
        if name.casefold() not in folded:
            key = f"problem.params.class_weights.{name}"
            raise SettingError(key, f"no such class; {suggest(name, names)}")
        weights[folded.index(name.casefold())] = weight
    return weights
