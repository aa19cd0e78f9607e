"""`dsbo predict` applies a run's model to the rows of a file."""

import codecs
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import explain_write_errors, write_atomically
from launcher.prediction.csv_output import CsvText, format_table
from launcher.prediction.file_predictor import FilePredictor
from launcher.prediction.trained_model import TrainedModel
from launcher.terminal.work_progress import show_progress

PRINTED_BYTES_IN_MEMORY = 16 * 2**20


def write_predictions(
    folder: Path,
    file: Path,
    out: Path | None,
    options: Mapping[str, Any],
    trust_code: bool = False,
    at: Sequence[float] | None = None,
    device: str = "cpu",
) -> None:
    """Write the predictions as CSV to `out`, or else print them. `options` say how to read."""
    if out and out.exists():
        raise InputError(f"--out: {out} exists; choose a new file")
    predictor = FilePredictor(TrainedModel(folder, trust_code, device=device), file, options, at=at)
    if out:
        with show_progress():
            # Without the byte order mark, Excel would not read the file as UTF-8.
            predictor.predict(
                convert=partial(format_table, line_end="\r\n"),
                consume=lambda pieces: write_atomically(out, _join(pieces, codecs.BOM_UTF8)),
            )
        return

    # Nothing is printed before the whole file has been accepted.
    with tempfile.SpooledTemporaryFile(PRINTED_BYTES_IN_MEMORY) as spool:

        def keep(pieces: Iterator[CsvText]) -> None:
            with explain_write_errors(Path(tempfile.gettempdir())):
                spool.seek(0)
                spool.truncate()
                for piece in _join(pieces):
                    spool.write(piece)

        with show_progress():
            predictor.predict(convert=partial(format_table, line_end="\n"), consume=keep)
        spool.seek(0)
        shutil.copyfileobj(codecs.getreader("utf-8")(spool), sys.stdout)


def _join(pieces: Iterator[CsvText], start: bytes = b"") -> Iterator[bytes | memoryview]:
    for number, piece in enumerate(pieces):
        if number == 0:
            yield start + piece.header
        yield piece.rows
