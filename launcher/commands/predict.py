"""`dsbo predict`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsbo_node.errors import InputError
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import write_atomically
from launcher.prediction.model import TrainedModel


def write_predictions(
    folder: Path, file: Path, out: Path | None, options: Mapping[str, Any], trust_code: bool = False
) -> None:
    if out and out.exists():
        raise InputError(f"--out: {out} exists; choose a new file")
    table = TrainedModel(folder, trust_code).predict(file, options)
    text = to_csv(table.column_names, zip(*(c.to_pylist() for c in table.columns), strict=True))
    if out:
        write_atomically(out, text.encode("utf-8-sig"))
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))
