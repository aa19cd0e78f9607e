"""Expresses a linear model in the units of the user's columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from dsbo_node.common.errors import InputError
from dsbo_node.data.tables.columns.column_types import DAY
from dsbo_node.data.tables.encoding.column_encoders import (
    NumberEncoder,
    TimeEncoder,
)
from dsbo_node.problems.builtin.linear_problem import LinearProblem
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from launcher.prediction.trained_model import TrainedModel


class _FeatureScaling(NamedTuple):
    """Each feature is (value − shift) / scale, and its coefficient is given per `unit` of value."""

    shifts: np.ndarray
    scales: np.ndarray
    units: np.ndarray


def compute_coefficients(model: TrainedModel) -> pa.Table:
    """Return a table with a row for the intercept and each feature, and a column for each score."""
    if model.run.problem.has_curves:
        raise InputError(
            "this model has a curve for each column, and no coefficients; see result.curves() and "
            "result.importance()"
        )
    if not _is_built_in_linear_model(model):
        raise InputError(
            "only a built-in problem's linear model has coefficients; see result.module()"
        )
    weights, bias = _measure_weights_and_bias(model)
    feature_count = weights.shape[1]
    scaling = _get_feature_scaling(model, feature_count)
    intercepts = bias - weights @ (scaling.shifts / scaling.scales)
    slopes = weights * scaling.units / scaling.scales
    coefficients = np.vstack([intercepts, slopes.T])
    if model.encoder:
        scale, shift = model.encoder.score_scaling
        coefficients *= scale
        coefficients[0] += shift

    input_spec = model.input_spec
    features = input_spec["features"] or [f"x{number + 1}" for number in range(feature_count)]
    score_count = coefficients.shape[1]
    if score_count == 1:
        score_names = ["coefficient"]
    else:
        score_names = list(input_spec["classes"] or map(str, range(score_count)))
    columns = [pa.array(["(intercept)", *features])]
    columns += [pa.array(column) for column in coefficients.T]
    return pa.Table.from_arrays(columns, ["feature", *score_names])


def _is_built_in_linear_model(model: TrainedModel) -> bool:
    if isinstance(model.problem, LinearProblem) or (model.basis and model.basis.is_linear):
        return True
    return isinstance(model.problem, WeightDecayTuning) and isinstance(model.y, torch.nn.Linear)


def _measure_weights_and_bias(model: TrainedModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the Jacobian of the scores and their value, both at a row of zeros.

    These are taken from `predict` and not from y, because `predict` may add a temperature or a
    shift for class weights.
    """

    def score_one_row(rows: torch.Tensor) -> torch.Tensor:
        scores = model.compute_scores([rows])[0]
        return scores[:1] if model.rates else scores  # Any others are the baseline hazard.

    dtype, feature_count = model.input_spec["tensors"][0]
    with model.inference_context():
        zeros = torch.zeros(1, feature_count, dtype=getattr(torch, dtype))
        weights = torch.func.jacrev(score_one_row)(zeros)[:, 0]
        bias = score_one_row(zeros)
        return weights.double().numpy(), bias.double().numpy()


def _get_feature_scaling(model: TrainedModel, feature_count: int) -> _FeatureScaling:
    scaling = _FeatureScaling(
        shifts=np.zeros(feature_count),
        scales=np.full(feature_count, float(model.input_spec["divisor"])),
        units=np.ones(feature_count),
    )
    encoder = model.encoder
    if not encoder or model.run.has_lazy_tables:
        return scaling
    for column in encoder.columns:
        # Only a column's first feature can be a scaled number. The others are 0 or 1.
        if isinstance(column, NumberEncoder):
            position = encoder.feature_slices[column.name].start
            scaling.shifts[position] = column.shift
            scaling.scales[position] = column.scale
            if isinstance(column, TimeEncoder):  # It is held in seconds, but reported per day.
                scaling.units[position] = DAY
    if encoder.indexed:
        scaling.scales[feature_count - len(encoder.indexed.scales) :] = encoder.indexed.scales
    return scaling
