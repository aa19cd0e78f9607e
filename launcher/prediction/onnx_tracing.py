"""This module has torch export a prediction's numeric preprocessing and its model to ONNX."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dsbo_node.common.errors import RunError
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.tables.columns.column_types import CYCLES, DAY
from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    TimeEncoder,
)
from dsbo_node.data.tables.encoding.wild_cells import MARKERS, Bounds
from dsbo_node.problems.losses import as_logits
from launcher.prediction.event_predictions import predict_events
from launcher.prediction.output_columns import convert_to_target_units
from launcher.prediction.trained_model import TrainedModel

# This is the first version of ONNX's operators that has RegexFullMatch.
OPSET_VERSION = 20
# The exporter would take a dimension of 0 or 1 for a constant.
_EXAMPLE_ROWS = 3


def trace_model(
    model: TrainedModel,
    fields: Sequence[ColumnEncoder],
    *,
    has_exposure: bool,
    times: Sequence[float],
) -> Any:
    """Return an ONNX `ModelProto` of `_PredictionPipeline`, which takes any number of rows."""
    pipeline = _PredictionPipeline(model, fields, has_exposure, times).eval()
    examples = _make_example_inputs(model, fields)
    if has_exposure:
        examples += (torch.ones(_EXAMPLE_ROWS, dtype=torch.float64),)
    rows = torch.export.Dim("rows")
    try:
        with _silence_exporter():
            program: Any = torch.onnx.export(
                pipeline,
                examples,
                dynamo=True,
                opset_version=OPSET_VERSION,
                dynamic_shapes=(tuple({0: rows} for _ in examples),),
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"torch cannot export this model to ONNX: {cause}") from None
    row_dimension = program.model_proto.graph.input[0].type.tensor_type.shape.dim[0]
    if row_dimension.dim_value:
        raise RunError("the model's code fixes the number of rows; write x.shape[0] for len(x)")
    return program.model_proto


class _PredictionPipeline(nn.Module):
    """This module prepares the features, calls the model, and gives values or probabilities.

    It takes one tensor for each field, which holds its numbers or its one-hot levels. A model
    without fields takes all its features as one tensor. The exposure of counts comes last.
    """

    def __init__(
        self,
        model: TrainedModel,
        fields: Sequence[ColumnEncoder],
        has_exposure: bool,
        times: Sequence[float],
    ) -> None:
        super().__init__()
        self._has_exposure = has_exposure
        self._times = times
        self._model = model
        self._fields = fields
        self._dtype = getattr(torch, model.input_spec["tensors"][0][0])
        indexed = model.encoder.indexed if model.encoder else None
        self._indexed_bounds = indexed.bounds if indexed else None
        self._divisor = torch.tensor(
            indexed.scales if indexed else model.input_spec["divisor"], dtype=torch.float64
        )
        self.expansion = _ExportableExpansion(model.basis) if model.basis else nn.Identity()
        # The exporter finds the weights only of modules that are registered here.
        self.trained = nn.ModuleList([*_find_modules(model.x), *_find_modules(model.y)])

    def forward(self, *columns: Tensor) -> Tensor | tuple[Tensor, ...]:
        model, exposures = self._model, None
        if self._has_exposure:
            columns, exposures = columns[:-1], columns[-1]
        features = self.expansion(self._encode_columns(columns))
        scores = model.problem.predict(model.x, model.y, features).reshape(features.shape[0], -1)
        if model.rates:
            events = predict_events(scores, model.rates, exposures, self._times)
            return tuple(values[:, None] for values in events.values())
        if not model.input_spec["classifies"]:
            return convert_to_target_units(scores, model.input_spec)
        _, *target_shape = model.input_spec["tensors"][-1]
        if target_shape:  # A row has several labels, so one softmax over all scores would be wrong.
            return scores
        return as_logits(scores).softmax(1)

    def _encode_columns(self, columns: Sequence[Tensor]) -> Tensor:
        if self._fields:
            blocks = []
            for field, column in zip(self._fields, columns, strict=True):
                blocks += [block.to(self._dtype) for block in self._encode_field(field, column)]
            return torch.cat(blocks, 1)
        if self._dtype.is_floating_point:
            values = columns[0]
            if self._indexed_bounds:
                values = values.masked_fill(_find_wild_cells(values, self._indexed_bounds), 0)
            return (values / self._divisor).to(self._dtype)
        return columns[0]

    def _encode_field(self, field: ColumnEncoder, column: Tensor) -> list[Tensor]:
        """Return the features that the encoder's `transform` gives, as blocks of columns."""
        if isinstance(field, CategoryEncoder):
            return [column]
        is_missing = column.isnan()
        if field.bounds:
            is_missing = is_missing | _find_wild_cells(column, field.bounds)
        # The exporter drops a subtraction of less than 1e-8, so the shift comes after the scale.
        fill, shift, scale = _make_constants([field.fill, field.shift / field.scale, field.scale])
        filled = torch.where(is_missing, fill, column)
        blocks = [(filled / scale - shift)[:, None]]
        for cycle in field.cycles if isinstance(field, TimeEncoder) else ():
            positions = torch.arange(len(CYCLES[cycle]), dtype=torch.float64)
            one_hot = _compute_position_in_cycle(cycle, filled)[:, None] == positions
            blocks.append(one_hot & ~is_missing[:, None])
        if field.has_indicator:
            blocks.append(is_missing[:, None])
        return blocks


class _ExportableExpansion(BasisExpansion):
    """This finds the knots by bisection, because ONNX has no operator for `searchsorted`."""

    def find_segments(self, scores: Tensor) -> Tensor:
        last = self.knots.shape[1] - 1
        segments = torch.zeros_like(scores, dtype=torch.int64)
        for power in reversed(range(last.bit_length())):
            further = (segments + 2**power).clamp_max(last)
            segments = torch.where(self.knots.gather(1, further) <= scores, further, segments)
        return segments


def _find_wild_cells(values: Tensor, bounds: Bounds) -> Tensor:
    """Return what `Bounds.find_wild_cells` does."""
    low, high = _make_constants([bounds.low, bounds.high])
    values = values.double()
    markers = MARKERS[bounds.find_wild_cells(MARKERS)]
    within_bounds = markers[(bounds.low <= markers) & (markers <= bounds.high)]
    return _add_matches((values < low) | (values > high), values, within_bounds.tolist())


def _add_matches(mask: Tensor, values: Tensor, numbers: list[float]) -> Tensor:
    """Return the mask, made true also where a value is one of the numbers."""
    for number in _make_constants(numbers):
        mask = mask | (values == number)
    return mask


def _make_constants(numbers: list[float]) -> list[Tensor]:
    """Return the numbers as tensors, because the exporter would round plain ones to float32."""
    return [torch.tensor(number, dtype=torch.float64) for number in numbers]


def _find_modules(variables: Any) -> list[nn.Module]:
    values = variables.values() if isinstance(variables, dict) else [variables]
    return [value for value in values if isinstance(value, nn.Module)]


def _make_example_inputs(
    model: TrainedModel, fields: Sequence[ColumnEncoder]
) -> tuple[Tensor, ...]:
    if not fields:
        dtype, *row_shape = model.input_spec["tensors"][0]
        return (torch.zeros(_EXAMPLE_ROWS, *row_shape, dtype=getattr(torch, dtype)),)
    examples = []
    for field in fields:
        if field.levels is None:
            examples.append(torch.zeros(_EXAMPLE_ROWS, dtype=torch.float64))
        else:
            examples.append(torch.zeros(_EXAMPLE_ROWS, len(field.levels), dtype=torch.bool))
    return tuple(examples)


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's progress, and its warnings about libraries that are not needed here."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _compute_position_in_cycle(cycle: str, seconds: Tensor) -> Tensor:
    """Return the hour, weekday or month from 0, as `find_cycle_positions` does, by arithmetic."""
    days = _floor_divide(seconds, DAY)
    if cycle == "weekday":
        return _remainder(days + 3, 7)  # The first day of 1970 was a Thursday.
    if cycle == "month":
        return _compute_month(days)
    return _remainder(_floor_divide(seconds, 3600), 24)


def _compute_month(days_since_1970: Tensor) -> Tensor:
    """Return the month, with 0 for January.

    The calendar repeats after an era of 400 years, or 146,097 days. Years are counted from March,
    so that a leap day comes last, and 1970 began 719,468 days after March of the year 0.
    """
    day_of_era = _remainder(days_since_1970 + 719_468, 146_097)
    day_without_leap_days = (
        day_of_era
        - _floor_divide(day_of_era, 1460)
        + _floor_divide(day_of_era, 36_524)
        - _floor_divide(day_of_era, 146_096)
    )
    year = _floor_divide(day_without_leap_days, 365)
    day_of_year = day_of_era - (365 * year + _floor_divide(year, 4) - _floor_divide(year, 100))
    # From March on, every five months have 153 days.
    months_since_march = _floor_divide(5 * day_of_year + 2, 153)
    return _remainder(months_since_march + 2, 12)


def _floor_divide(values: Tensor, divisor: int) -> Tensor:
    return (values / divisor).floor()


def _remainder(values: Tensor, divisor: int) -> Tensor:
    return values - divisor * _floor_divide(values, divisor)
