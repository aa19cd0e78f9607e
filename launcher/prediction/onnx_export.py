"""A model with its preprocessing as one ONNX graph.

torch exports all that works on numbers. It has no text, so the part that turns a column's text
into one-hot features is written here, and put in front.
"""

import contextlib
import io
import json
import logging
import re
import unicodedata
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dsbo_node.data.tables.fields import Field
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.spelling import marker_values
from dsbo_node.data.tables.times import CYCLES, DAY
from dsbo_node.engine.start.input_spec import InputSpec
from dsbo_node.errors import InputError, RunError
from dsbo_node.extras import require
from dsbo_node.problems.task import as_logits
from launcher.prediction.model import TrainedModel

OPSET = 20  # the first with RegexFullMatch
_INNER = "dsbo/"  # starts every name but the inputs' and outputs', which no column then has


def to_onnx(model: TrainedModel) -> bytes:
    onnx = require("onnx", "onnx", "an ONNX file")
    require("onnxscript", "onnx", "an ONNX file")
    description = model.description
    if model.settings.media:
        raise InputError(
            "ONNX cannot hold the reading of text or images; use result.module(), or with lora "
            "export the adapters to a folder"
        )
    schema = Schema.from_json(description["schema"]) if description["schema"] else None
    if schema and schema.indexed and schema.fields:
        raise InputError("ONNX takes either named columns or indexed ones, and this model has both")
    fields = schema.fields if schema else []
    with model.running():
        graph = _traced(_Pipeline(model, schema), fields, description["tensors"][0])
    graph = onnx.compose.add_prefix(graph, _INNER)
    _name_inputs(onnx, graph.graph, fields)
    _name_outputs(onnx, graph.graph, description)
    onnx.helper.set_model_props(graph, {"classes": json.dumps(description["classes"])})
    content: bytes = graph.SerializeToString()
    return content


class _Pipeline(nn.Module):
    """Takes a tensor for each field: its numbers, or its levels one-hot. Or else all features."""

    def __init__(self, model: TrainedModel, schema: Schema | None) -> None:
        super().__init__()
        self._model, self._schema = model, schema
        self._dtype = getattr(torch, model.description["tensors"][0][0])
        self._markers = marker_values(model.settings.missing or [])
        indexed = schema.indexed if schema else None
        self._divisor = torch.tensor(
            indexed.scales if indexed else model.description["divisor"], dtype=torch.float64
        )
        given = [
            part
            for level in (model.x, model.y)
            for part in (level.values() if isinstance(level, dict) else [level])
        ]
        self.trained = nn.ModuleList([part for part in given if isinstance(part, nn.Module)])

    def forward(self, *columns: Tensor) -> Tensor:
        if self._schema and self._schema.fields:
            parts = map(self._features, self._schema.fields, columns)
            features = torch.cat([piece.to(self._dtype) for part in parts for piece in part], 1)
        else:
            features = (
                (columns[0] / self._divisor).to(self._dtype)
                if self._dtype.is_floating_point
                else columns[0]
            )
        model = self._model
        scores = model.problem.predict(model.x, model.y, features).reshape(features.shape[0], -1)
        if not model.description["classifies"]:
            return model.in_target_units(scores)
        return (
            as_logits(scores).softmax(1) if len(model.description["tensors"][-1]) == 1 else scores
        )

    def _features(self, field: Field, column: Tensor) -> list[Tensor]:
        """As `Field.entries`."""
        if field.levels is not None:
            return [column]
        # As tensors, since the exporter would round plain numbers to float32.
        fill, shift, scale, *markers = torch.tensor(
            [field.fill, field.shift, field.scale, *self._markers], dtype=torch.float64
        ).unbind()
        is_missing = column.isnan()
        for marker in markers if field.cycles is None else ():
            is_missing = is_missing | (column == marker)
        filled = torch.where(is_missing, fill, column)
        pieces = [((filled - shift) / scale)[:, None]]
        for cycle in field.cycles or ():
            places = torch.arange(len(CYCLES[cycle]), dtype=torch.float64)
            pieces.append((_place_in(cycle, filled)[:, None] == places) & ~is_missing[:, None])
        return pieces


def _place_in(cycle: str, seconds: Tensor) -> Tensor:
    """As `times.place_in`, in arithmetic alone."""

    def whole(values: Tensor, divisor: int) -> Tensor:
        return (values / divisor).floor()

    def rest(values: Tensor, divisor: int) -> Tensor:
        return values - divisor * whole(values, divisor)

    days = whole(seconds, DAY)
    if cycle != "month":
        return rest(days + 3, 7) if cycle == "weekday" else rest(whole(seconds, 3600), 24)
    # The calendar repeats after 400 years. Years count from March, so a leap day comes last.
    day = rest(days + 719_468, 146_097)
    year = whole(day - whole(day, 1460) + whole(day, 36_524) - whole(day, 146_096), 365)
    in_year = day - (365 * year + whole(year, 4) - whole(year, 100))
    return rest(whole(5 * in_year + 2, 153) + 2, 12)


def _traced(pipeline: _Pipeline, fields: Sequence[Field], row: list[Any]) -> Any:
    dtype, *shape = row
    examples = tuple(
        torch.zeros(3, dtype=torch.float64)
        if field.levels is None
        else torch.zeros(3, len(field.levels), dtype=torch.bool)
        for field in fields
    ) or (torch.zeros(3, *shape, dtype=getattr(torch, dtype)),)
    rows = torch.export.Dim("rows")
    logging.disable(logging.WARNING)  # about libraries that this export does not need
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program: Any = torch.onnx.export(
                pipeline.eval(),
                examples,
                dynamo=True,
                opset_version=OPSET,
                dynamic_shapes=(tuple({0: rows} for _ in examples),),
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"torch cannot export this model to ONNX: {cause}") from None
    finally:
        logging.disable(logging.NOTSET)
    if program.model_proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        raise RunError("the model's code fixes the number of rows; write x.shape[0] for len(x)")
    return program.model_proto


def _name_inputs(onnx: Any, graph: Any, fields: Sequence[Field]) -> None:
    """One for each column, under its name."""
    helper, nodes, inputs = onnx.helper, [], []
    for field, traced in zip(fields or [Field("x")], graph.input, strict=True):
        if field.levels is None:
            inputs.append(helper.make_value_info(field.name, traced.type))
            nodes.append(helper.make_node("Identity", [field.name], [traced.name]))
            continue
        inputs.append(helper.make_tensor_value_info(field.name, onnx.TensorProto.STRING, ["rows"]))
        column, *matches = (f"{traced.name}/{number}" for number in range(len(field.levels) + 1))
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, 1]), f"{column}/shape"))
        nodes.append(helper.make_node("Reshape", [field.name, f"{column}/shape"], [column]))
        nodes += [
            helper.make_node("RegexFullMatch", [column], [match], pattern=_spellings(level))
            for level, match in zip(field.levels, matches, strict=True)
        ]
        nodes.append(helper.make_node("Concat", matches, [traced.name], axis=1))
    nodes += graph.node
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.extend(inputs)


def _spellings(level: str) -> str:
    """Those that `spelling` takes for this level, as a pattern of RE2."""
    if whole := re.fullmatch(r"(-?)(\d+)", level, re.ASCII):
        return rf"\s*\+?{whole[1]}0*{whole[2]}([.,]00?)?\s*"
    words = ("".join(map(_forms_of, word)) for word in level.split())
    return r"(?i)[\s\pZ]*" + r"[\s\pZ]+".join(words) + r"[\s\pZ]*"


def _forms_of(character: str) -> str:
    """Those that NFKC turns into it, such as ² for 2, or a letter followed by its accent."""
    forms = {character, unicodedata.normalize("NFD", character), *_variants().get(character, ())}
    coded = ("".join(f"\\x{{{ord(part):x}}}" for part in form) for form in sorted(forms))
    return f"(?:{'|'.join(coded)})"


@cache
def _variants() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for character in map(chr, range(0xA0, 0x10000)):
        if (usual := unicodedata.normalize("NFKC", character)) != character:
            found.setdefault(usual, []).append(character)
    return found


def _name_outputs(onnx: Any, graph: Any, description: InputSpec) -> None:
    helper, traced = onnx.helper, graph.output.pop()
    taken = {each.name for each in graph.input}

    def add(kind: str, inputs: list[str], name: str, kind_of_value: Any, **attributes: Any) -> None:
        name += "_" * (name in taken)
        graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        graph.output.append(helper.make_value_info(name, kind_of_value))

    if not description["classifies"] or len(description["tensors"][-1]) > 1:
        add(
            "Identity",
            [traced.name],
            "scores" if description["classifies"] else "prediction",
            traced.type,
        )
        return
    add("Identity", [traced.name], "probabilities", traced.type)
    count = traced.type.tensor_type.shape.dim[1].dim_value
    classes = np.array([*map(str, description["classes"] or range(count))], dtype=object)
    graph.initializer.append(onnx.numpy_helper.from_array(classes, f"{_INNER}classes"))
    graph.node.append(
        helper.make_node("ArgMax", [traced.name], [f"{_INNER}best"], axis=1, keepdims=0)
    )
    texts = helper.make_tensor_type_proto(onnx.TensorProto.STRING, ["rows"])
    add("Gather", [f"{_INNER}classes", f"{_INNER}best"], "prediction", texts)
