"""This module predicts on what `Result.predict` gets: a path, a table, an array, or texts.

Data in memory is written to a temporary file, so that it is read exactly as a user's file would be.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from dsbo_node.common.errors import InputError
from launcher.inputs.in_memory_tables import TemporaryTableFiles, is_table
from launcher.prediction.file_predictor import FilePredictor
from launcher.prediction.trained_model import TrainedModel
from launcher.terminal.console import warn


def predict_on_input(
    model: TrainedModel, table: Any, file_options: Mapping[str, Any], at: Any = None
) -> pa.Table:
    """Return the model's predictions. `file_options` has keys such as `delimiter`."""
    # The string may be a long text, on which `Path.exists` would raise an error.
    if isinstance(table, str) and not os.path.exists(table):  # noqa: PTH110
        raise InputError("no such file; give a path, a table, or a list of texts or images")
    if isinstance(table, str | os.PathLike):
        return FilePredictor(model, Path(table), file_options, at=at).predict_table()

    media_column = model.table_settings.media
    if media_column and _is_single_column(table):
        table = {media_column: table}
    elif not is_table(table) and not isinstance(table, Mapping):
        raise InputError(f"cannot predict on a {type(table).__name__}; give a table or a path")
    with TemporaryTableFiles.temporary(dict(model.table_settings)) as files:
        written = files.write(table, "the table", _choose_array_columns(model, table))
        for width in files.sparse_widths:
            _check_sparse_width(model, width)
        file, label = Path(written.pop("file")), written.pop("shown_as")
        # The written file has a header, even if the run's files needed `columns` for lack of one.
        options: dict[str, Any] = written | {"columns": []} | dict(file_options)
        return FilePredictor(model, file, options, label, at).predict_table()


def _is_single_column(table: Any) -> bool:
    if isinstance(table, list):
        return True
    return len(getattr(table, "shape", ())) == 1 and is_table(table)


def _choose_array_columns(model: TrainedModel, table: Any) -> list[str]:
    """Return the names for the columns of an array, which has none of its own.

    The array has either all columns that the training data had, including the ignored ones, or only
    those that the model uses. Its width tells which.
    """
    settings = model.table_settings
    used_names = [field.name for field in model.encoder.columns] if model.encoder else []
    training_names = [name for name in settings.columns or () if name != settings.target]
    if not training_names and used_names:
        all_names = [*used_names, *settings.ignore]
        # A run on an array has named its columns x1, x2 and so on.
        if all(name[0] == "x" and name[1:].isdecimal() for name in all_names):
            training_names = [f"x{number}" for number in range(1, len(all_names) + 1)]
    if getattr(table, "shape", ())[1:] == (len(training_names),):
        return training_names
    return used_names


def _check_sparse_width(model: TrainedModel, width: int) -> None:
    """Refuse a sparse matrix with too few columns, and warn of one with too many."""
    expected = model.input_spec["tensors"][0][-1]
    if model.encoder and len(model.encoder.indices):
        expected = model.encoder.indices.max()
        if 0 in model.encoder.indices:
            expected += 1
    message = f"the matrix has {width:,} columns, but the model's last is number {expected:,}"
    if width < expected:
        raise InputError(f"{message}; give the columns that it learnt from")
    # The training files did not say how wide they were, so a wider matrix may well be right.
    if width > expected:
        warn(f"{message}; the rest are left out")
