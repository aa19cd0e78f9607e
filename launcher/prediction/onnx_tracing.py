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
from dsbo_node.data.tables.encoding.column_encoders import ColumnEncoder
from dsbo_node.problems.losses import as_logits
from launcher.prediction.event_predictions import predict_events
from launcher.prediction.onnx_encoding import ColumnEncoding, find_wild_cells, group_into_blocks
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

    It takes the blocks of a `ColumnEncoding`, or without fields all features as one tensor. The
    exposure of counts comes last.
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
        self.encoding = ColumnEncoding(fields) if fields else None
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
        if self.encoding:
            return self.encoding.encode(columns, self._dtype)
        if self._dtype.is_floating_point:
            values = columns[0]
            if self._indexed_bounds:
                values = values.masked_fill(find_wild_cells(values, [self._indexed_bounds]), 0)
            return (values / self._divisor).to(self._dtype)
        return columns[0]


class _ExportableExpansion(BasisExpansion):
    """This finds the knots by bisection, because ONNX has no operator for `searchsorted`."""

    def find_segments(self, scores: Tensor) -> Tensor:
        last = self.knots.shape[1] - 1
        segments = torch.zeros_like(scores, dtype=torch.int64)
        for power in reversed(range(last.bit_length())):
            further = (segments + 2**power).clamp_max(last)
            segments = torch.where(self.knots.gather(1, further) <= scores, further, segments)
        return segments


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
    for block in group_into_blocks(fields):
        if block[0].levels is None:
            examples.append(torch.zeros(_EXAMPLE_ROWS, len(block), dtype=torch.float64))
        else:
            width = sum(len(field.feature_names) for field in block)
            examples.append(torch.zeros(_EXAMPLE_ROWS, width, dtype=torch.bool))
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
