"""This module applies a model to a file. A large one goes through in pieces, on all cores.

Each piece is read as a small file would be, with the header and the delimiter of the first. Some
questions need all rows, though, such as whether dates have the day first. So if a piece is refused,
or two were read in different ways, the work starts again with the file as a whole.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import torch

from dsbo_node.common.errors import DataError
from dsbo_node.common.progress import report_progress
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.table_files import Dialect, TableFile
from dsbo_node.data.tables.arrow_arrays import from_numpy
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.readers import is_worth_dividing
from dsbo_node.data.tables.readers.limits import TableTooLargeError
from dsbo_node.data.tables.readers.raw_table import RawTable
from launcher.prediction.event_predictions import (
    describe_lacking_exposures,
    parse_survival_times,
    predict_events,
    read_exposures,
)
from launcher.prediction.input_findings import InputFindings
from launcher.prediction.input_reader import PredictionInputReader
from launcher.prediction.input_settings import (
    find_training_dialect,
    read_training_formats,
    suggest_options,
)
from launcher.prediction.output_columns import make_prediction_columns
from launcher.prediction.trained_model import TrainedModel
from launcher.terminal.console import warn

MOST_WORKERS = 16  # Each holds a piece, and one thread reads for them all.

T = TypeVar("T")
R = TypeVar("R")


class _PredictedPiece(NamedTuple):
    output: Any
    findings: InputFindings
    rows: int
    rows_without_exposure: int
    share_read: float


class FilePredictor:
    """This gives the id or the number of each row of a file, and the prediction for it.

    Args:
        file_options: How the file was saved, with keys such as `delimiter`.
        shown_as: What messages call the file, if not by its path.
        at: The times for which a survival model also gives each row's probability of passing them.
    """

    def __init__(
        self,
        model: TrainedModel,
        file: Path,
        file_options: Mapping[str, Any],
        shown_as: str | None = None,
        at: Any = None,
    ) -> None:
        self._model = model
        self._times = parse_survival_times(at, model.rates)
        options = {name.removeprefix("data."): value for name, value in file_options.items()}
        given = SettingsDocument(options, "--set", Path.cwd()).validate(Dialect)
        model.warn_of_unused_site()
        self._reader = PredictionInputReader(
            file=TableFile.model_construct(file=file, shown_as=shown_as, **dict(given)),
            training_dialect=find_training_dialect(model.run, model.named_folder, file),
            training_formats=read_training_formats(model.named_folder),
            table_settings=model.table_settings,
            input_spec=model.input_spec,
            encoder=model.encoder,
        )

    def predict_table(self) -> pa.Table:
        return self.predict(convert=lambda table: table, consume=pa.concat_tables)

    def predict(self, convert: Callable[[pa.Table], T], consume: Callable[[Iterator[T]], R]) -> R:
        """Convert each piece's predictions in a worker, and have them consumed in their order.

        If the stream raises an error, `consume` must leave no trace, since it may be called again.
        """
        try:
            with self._model.inference_context():
                if not is_worth_dividing(self._reader.file.file):
                    return consume(self._stream(convert, in_pieces=False))
                try:
                    return consume(self._stream(convert, in_pieces=True))
                except DataError as error_of_piece:
                    try:
                        return consume(self._stream(convert, in_pieces=False))
                    except TableTooLargeError:
                        raise error_of_piece from None
        except TableError as error:
            raise DataError(f"{error}{suggest_options(error)}") from None

    def _stream(self, convert: Callable[[pa.Table], T], in_pieces: bool) -> Iterator[T]:
        """Yield the converted predictions, and at the end warn of what the file held."""
        model = self._model
        workers = min(pa.cpu_count(), MOST_WORKERS) if in_pieces else 1
        # A user's code may not be safe in threads, and a large network uses all cores by itself.
        # Only this thread has selected the GPU.
        if model.run.problem.names_code or model.media or model.run.device != "cpu":
            torch.set_num_threads(pa.cpu_count())
            workers = 1
        findings = None
        rows = rows_without_exposure = 0
        raw_tables = self._reader.read_raw_tables(in_pieces)
        for piece in _map_in_order(lambda raw: self._predict(raw, convert), raw_tables, workers):
            findings = findings.join(piece.findings) if findings else piece.findings
            rows += piece.rows
            rows_without_exposure += piece.rows_without_exposure
            report_progress("predicting", piece.share_read)
            yield piece.output
        assert findings
        for warning in findings.list_warnings():
            warn(warning)
        if rows_without_exposure and model.encoder:
            lacking = rows_without_exposure
            warn(describe_lacking_exposures(model.encoder, findings.label, lacking, rows))

    @torch.no_grad()  # This holds for one thread only.
    def _predict(self, raw: RawTable, convert: Callable[[pa.Table], Any]) -> _PredictedPiece:
        model = self._model
        encoder, table = self._reader.type_table(raw)
        findings = InputFindings.of(encoder, table)
        scores = model.compute_scores(self._reader.make_batches(encoder, table, None, model.media))
        if table.ids is None:
            columns = {"row": from_numpy(table.row_numbers)}
        else:
            columns = {"id": table.ids.cast(pa.string())}
        exposures = read_exposures(encoder, table)
        if model.rates:
            events = predict_events(scores, model.rates, exposures, self._times)
            columns |= {name: from_numpy(values.numpy()) for name, values in events.items()}
        else:
            columns |= make_prediction_columns(scores, model.input_spec)
        return _PredictedPiece(
            output=convert(pa.Table.from_arrays(list(columns.values()), list(columns))),
            findings=findings,
            rows=len(scores),
            rows_without_exposure=0 if exposures is None else int(exposures.isnan().sum()),
            share_read=raw.share_read,
        )


def _map_in_order(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Do what `Executor.map` does, but take no more items than the workers have room for."""
    if workers == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
