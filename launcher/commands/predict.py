"""`dsbo predict` applies a run's model to the rows of a file."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.files.spreadsheet_csv import to_csv
from launcher.prediction.trained_model import TrainedModel


def write_predictions(
    folder: Path,
    file: Path,
    out: Path | None,
    options: Mapping[str, Any],
    trust_code: bool = False,
    at: Sequence[float] | None = None,
) -> None:
    """Write the predictions as CSV to `out`, or else print them. `options` say how to read."""
    if out and out.exists():
        raise InputError(f"--out: {out} exists; choose a new file")
    table = TrainedModel(folder, trust_code).predict(file, options, at=at)
    columns = [column.to_pylist() for column in table.columns]
    text = to_csv(table.column_names, zip(*columns, strict=True))
    if out:
        # Without the byte order mark, Excel would not read the file as UTF-8.
        write_atomically(out, text.encode("utf-8-sig"))
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))
