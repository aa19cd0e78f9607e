"""Predictions on whatever `Result.predict` is given."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from dsbo_node.data.tables.schema import Schema
from dsbo_node.errors import InputError
from launcher.inputs.in_memory_tables import TemporaryTableFiles, is_table
from launcher.prediction.model import TrainedModel
from launcher.terminal.console import warn


def predict_on(model: TrainedModel, table: Any, how_saved: Mapping[str, Any]) -> pa.Table:
    if isinstance(table, str | os.PathLike):
        if isinstance(table, str) and not os.path.exists(table):  # noqa: PTH110 (it never raises)
            raise InputError("no such file; give a path, a table, or a list of texts or images")
        return model.predict(Path(table), how_saved)
    is_column = isinstance(table, list) or (
        len(getattr(table, "shape", ())) == 1 and is_table(table)
    )
    if is_column and model.settings.media:
        table = {model.settings.media: table}
    elif not is_table(table) and not isinstance(table, Mapping):
        raise InputError(f"cannot predict on a {type(table).__name__}; give a table or a path")
    schema = Schema.from_json(model.description["schema"]) if model.description["schema"] else None
    with TemporaryTableFiles.temporary(dict(model.settings)) as files:
        file = files.write(table, "the table", _names_of_array(model, schema, table))
        for width in files.sparse_widths:
            _check_sparse_width(model, schema, width)
        return model.predict(Path(file.pop("file")), file | {"columns": []} | dict(how_saved))


def _names_of_array(model: TrainedModel, schema: Schema | None, table: Any) -> list[str]:
    """It has the model's columns, or those of the training array, of which some were ignored."""
    settings, own = model.settings, [field.name for field in schema.fields] if schema else []
    given = [name for name in settings.columns or () if name != settings.target]
    if (
        not given
        and own
        and all(name[0] == "x" and name[1:].isdecimal() for name in [*own, *settings.ignore])
    ):
        given = [f"x{number + 1}" for number in range(len(own) + len(settings.ignore))]
    return given if getattr(table, "shape", ())[1:] == (len(given),) else own


def _check_sparse_width(model: TrainedModel, schema: Schema | None, width: int) -> None:
    expected = model.description["tensors"][0][-1]
    if schema and len(schema.indices):
        expected = schema.indices.max() + (0 in schema.indices)
    message = f"the matrix has {width:,} columns, but the model's last is number {expected:,}"
    if width < expected:
        raise InputError(f"{message}; give the columns that it learnt from")
    if width > expected:  # files do not say how wide they are, so this may be right
        warn(f"{message}; the rest are left out")
