"""This module turns a model's raw scores into columns of values, classes and probabilities."""

import math

import pyarrow as pa
import torch
from torch import Tensor

from dsbo_node.data.input_spec import InputSpec
from dsbo_node.data.tables.arrow_arrays import from_numpy, from_texts
from dsbo_node.engine.evaluation.classifier_outputs import flatten_labels, predict_classes
from dsbo_node.problems.losses import as_logits

ColumnsByName = dict[str, pa.Array]


def make_prediction_columns(scores: Tensor, input_spec: InputSpec) -> ColumnsByName:
    """Return `prediction`, or numbered ones for several targets, and `p_CLASS` for each class."""
    _, *target_shape = input_spec["tensors"][-1]
    if input_spec["classifies"] and math.prod(target_shape) > 1:
        return _make_multi_label_columns(scores, target_shape)
    scores = scores.reshape(len(scores), -1)
    if input_spec["classifies"]:
        return _make_class_columns(scores, input_spec)
    values = convert_to_target_units(scores, input_spec)
    if values.shape[1] == 1:
        return {"prediction": _to_arrow(values[:, 0])}
    return _number_columns(values)


def convert_to_target_units(scores: Tensor, input_spec: InputSpec) -> Tensor:
    """Undo the standardisation of a regression's target, in double precision."""
    target = (input_spec["schema"] or {}).get("target", {"scale": 1, "shift": 0})
    values: Tensor = scores.double() * target["scale"] + target["shift"]
    return values


def _make_class_columns(scores: Tensor, input_spec: InputSpec) -> ColumnsByName:
    probabilities = as_logits(scores).softmax(1)
    names, best = input_spec["classes"], _to_arrow(predict_classes(scores))
    columns = {"prediction": from_texts(names).take(best) if names else best}
    for name, column in zip(names or range(probabilities.shape[1]), probabilities.T, strict=True):
        columns[f"p_{name}"] = _to_arrow(column)
    return columns


def _make_multi_label_columns(scores: Tensor, target_shape: list[int]) -> ColumnsByName:
    """Return the predicted class of each of a row's labels."""
    # Only the shape of these labels matters.
    blank_labels = torch.zeros(len(scores), *target_shape)
    scores_by_label, _ = flatten_labels(scores, blank_labels)
    return _number_columns(predict_classes(scores_by_label).view(len(scores), -1))


def _number_columns(values: Tensor) -> ColumnsByName:
    return {f"prediction_{index}": _to_arrow(column) for index, column in enumerate(values.T)}


def _to_arrow(values: Tensor) -> pa.Array:
    return from_numpy((values.double() if values.is_floating_point() else values.long()).numpy())
