"""A linear model in the units of the user's columns."""

import numpy as np
import pyarrow as pa
import torch

from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.times import DAY
from dsbo_node.errors import InputError
from dsbo_node.problems.linear import LinearProblem
from dsbo_node.problems.penalised_model import PenalisedModel
from launcher.prediction.model import TrainedModel


def coefficients(model: TrainedModel) -> pa.Table:
    """A row for the intercept and for each feature, and a column for each score."""
    description, problem = model.description, model.problem
    is_plain = isinstance(problem, PenalisedModel) and isinstance(model.y, torch.nn.Linear)
    if not (is_plain or isinstance(problem, LinearProblem)):
        raise InputError(
            "only a built-in problem's linear model has coefficients; see result.module()"
        )
    dtype, width = description["tensors"][0]
    with model.running():
        # From `predict` itself, which may add a temperature or a shift for class weights.
        origin = torch.zeros(1, width, dtype=getattr(torch, dtype))
        weights = (
            torch.func.jacrev(lambda rows: model.scores([rows])[0])(origin)[:, 0].double().numpy()
        )
        intercept = model.scores([origin])[0].double().numpy()
    shifts, scales, units = (
        np.zeros(width),
        np.full(width, float(description["divisor"])),
        np.ones(width),
    )
    if description["schema"] and not model.run.has_lazy_tables:
        schema, start = Schema.from_json(description["schema"]), 0
        for field in schema.fields:
            if field.levels is None:
                shifts[start], scales[start] = field.shift, field.scale
                units[start] = 1 if field.cycles is None else DAY
            start += len(field.feature_names)
        scales[start:] = schema.indexed.scales if schema.indexed else 1
    table = np.vstack([intercept - weights @ (shifts / scales), (weights * units / scales).T])
    if target := (description["schema"] or {}).get("target"):
        table *= target["scale"]
        table[0] += target["shift"]
    features = description["features"] or [f"x{number + 1}" for number in range(width)]
    classes = description["classes"] or [str(label) for label in range(table.shape[1])]
    names = classes if table.shape[1] > 1 else ["coefficient"]
    columns = [pa.array(["(intercept)", *features]), *map(pa.array, table.T)]
    return pa.Table.from_arrays(columns, ["feature", *names])
