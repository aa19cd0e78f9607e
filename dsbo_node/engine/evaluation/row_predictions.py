"""This module puts a model's prediction for each row beside what was observed there."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.input_spec import InputSpec, get_target_scaling
from dsbo_node.engine.evaluation.classifier_outputs import (
    compute_margins,
    count_classes,
    flatten_labels,
    predict_classes,
)
from dsbo_node.engine.evaluation.prediction_sums import LARGEST_LOG_RATIO
from dsbo_node.problems.loss_choice import choose_rate_loss
from dsbo_node.run_directory.prediction_files import MOST_CLASSES, PredictionKind

Floats = NDArray[np.float64]
LARGEST_OUTPUT = 1e30  # This stands in for infinity, so that sums of squares stay finite.


@dataclass(frozen=True)
class RowPredictions:
    """These are one site's predictions, which must not leave it.

    Each array has one entry for each row, or for each label where a row has several.

    Attributes:
        kind: What is predicted.
        rows: The number of rows.
        scores: What the predictions are ordered by, on a scale without bounds, such as log odds.
        predicted: A probability, a number of events, or a value in the target's units.
        observed: The outcome, on the same scale.
        class_count: The number of classes, or 0 if the target is no class.
        confusion_cells: The true class times `class_count`, plus the predicted class.
    """

    kind: PredictionKind
    rows: int
    scores: Floats
    predicted: Floats
    observed: Floats
    class_count: int = 0
    confusion_cells: NDArray[np.int64] | None = None

    @classmethod
    def from_outputs(
        cls, outputs: Tensor, targets: Tensor, input_spec: InputSpec
    ) -> "RowPredictions | None":
        """Read a model's raw outputs. The first axis of both tensors is the rows.

        There are no predictions for over `MOST_CLASSES` classes, or for several quantities.
        """
        if outputs.shape[:1] != targets.shape[:1]:
            outputs = outputs.reshape(len(targets), -1)
        if input_spec["classifies"]:
            return _read_classes(outputs, targets)
        if rates := EventRates.from_schema(input_spec["schema"]):
            return _read_events(outputs, targets, rates)
        if targets.numel() != len(targets) or outputs.numel() != len(targets):
            return None
        shift, scale = get_target_scaling(input_spec)
        scores = _as_finite_doubles(outputs).flatten().numpy()
        observed = _as_finite_doubles(targets).flatten().numpy() * scale + shift
        return cls("quantity", len(targets), scores, scores * scale + shift, observed)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the predictions for one or more blocks of rows."""
        arrays: dict[str, Any] = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(cls)
            if isinstance(getattr(parts[0], field.name), np.ndarray)
        }
        return replace(parts[0], rows=sum(part.rows for part in parts), **arrays)

    @property
    def labels_per_row(self) -> int:
        return len(self.scores) // self.rows


def _read_classes(outputs: Tensor, targets: Tensor) -> RowPredictions | None:
    outputs, labels = flatten_labels(outputs, targets)
    class_count = count_classes(outputs)
    if class_count > MOST_CLASSES:
        return None
    outputs, labels = _as_finite_doubles(outputs), labels.cpu()
    predicted_classes = predict_classes(outputs)
    if class_count == 2:
        scores, observed = compute_margins(outputs), labels
    else:
        scores = torch.logit(outputs.softmax(1).amax(1), eps=1e-9)
        observed = predicted_classes == labels
    return RowPredictions(
        kind="probability" if class_count == 2 else "confidence",
        rows=len(targets),
        scores=scores.numpy(),
        predicted=scores.sigmoid().numpy(),
        observed=observed.double().numpy(),
        class_count=class_count,
        confusion_cells=(labels * class_count + predicted_classes).numpy(),
    )


def _read_events(outputs: Tensor, targets: Tensor, rates: EventRates) -> RowPredictions:
    """Order the rows by their risk, and expect of each the events of its own duration."""
    scores = _as_finite_doubles(outputs).clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    events, durations = _as_finite_doubles(targets).unbind(1)
    expected = choose_rate_loss(rates).compute_expected_events(scores, durations)
    return RowPredictions(
        kind="survival" if rates.task == "survival" else "counts",
        rows=len(targets),
        scores=scores[:, 0].numpy(),
        predicted=_as_finite_doubles(expected).numpy(),
        observed=events.numpy(),
    )


def _as_finite_doubles(values: Tensor) -> Tensor:
    return values.detach().cpu().double().nan_to_num().clamp(-LARGEST_OUTPUT, LARGEST_OUTPUT)
