"""A file of any supported kind as named columns. Cells of text files stay text here."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, csv

from dsbo_node.config.data import Dialect
from dsbo_node.errors import DataError, some

MAX_BYTES = 2 * 2**30
MAX_CELLS = 250_000_000
MAX_COLUMNS = 20_000
DIALECT_HINT = (
    "for another separator set delimiter (and decimal: ',' for decimal commas), "
    "and for lines above the header set skip_rows"
)


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[tuple[str, Any]]  # header and Arrow array
    numbers: NDArray[np.int64]  # each row's number, as a spreadsheet or an editor shows it
    sparse: bool = False  # a column that is absent holds zeros


def read_table(path: Path, dialect: Dialect, target: str) -> Table:
    """Formats without a header call their features x1, x2, ... and their labels `target`."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise DataError(f"{path}: unknown kind of file; save it as {some(_READERS, 9)}")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of 2 GiB; use fewer rows")
        table = reader(path, dialect, target)
    except FileNotFoundError:
        raise DataError(f"no file {path}; paths start at the file that names them") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    require_size(path, len(table.numbers), len(table.columns))
    return table


def require_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"{path}: {rows:,} rows of {columns:,} columns pass the limit of {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells; use fewer"
        )


def _read_text(path: Path, dialect: Dialect, target: str) -> Table:
    skipped, blank, uneven = dialect.skip_rows or 0, list[Any](), list[Any]()
    delimiter = dialect.delimiter or ("\t" if path.suffix.lower() == ".tsv" else ",")

    def on_uneven_row(row: Any) -> str:
        (uneven if row.text.strip(f" \t{delimiter}") else blank).append(row)
        return "error" if uneven else "skip"

    try:
        # Python decodes, so that Arrow only ever sees valid UTF-8.
        content = path.read_bytes().decode(dialect.encoding or "utf-8").encode()
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(use_threads=False, skip_rows=skipped, block_size=16 * 2**20),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,  # so that row numbers stay true
                invalid_row_handler=on_uneven_row,
            ),
            csv.ConvertOptions(default_column_type=pa.string()),
        )
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, row {line}: not {error.encoding} text; save it as UTF-8, or set encoding "
            "(cp1252 for Excel on Windows, utf-16 for 'Unicode text')"
        ) from None
    except pa.ArrowInvalid:
        if uneven:
            row = uneven[0]
            raise DataError(
                f"{path}, row {row.number}: {row.actual_columns} cells where the header has "
                f"{row.expected_columns}, in {row.text[:60]!r}; fix the row, or {DIALECT_HINT}"
            ) from None
        raise
    numbers = np.arange(table.num_rows + len(blank)) + skipped + 2
    numbers = np.delete(numbers, [row.number - numbers[0] for row in blank])
    if table.num_rows and table.columns[-1][-1].as_py().endswith(("\n", "\r")):
        raise DataError(f'{path}, row {numbers[-1]}: a quote (") is never closed; close it')
    return Table(path, _columns(table), numbers)


def _read_parquet(path: Path, dialect: Dialect, target: str) -> Table:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    require_size(path, file.metadata.num_rows, file.metadata.num_columns)
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    unnamed = [name for name in index if str(name).startswith("__index_level_")]
    table = file.read(use_threads=False).drop_columns(unnamed)
    return Table(path, _columns(table), np.arange(table.num_rows) + 1)


def _columns(table: Any) -> list[tuple[str, Any]]:
    return [
        (
            name,
            compute.cast(column, column.type.value_type)
            if pa.types.is_dictionary(column.type)
            else column,
        )
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]


def _read_npz(path: Path, dialect: Dialect, target: str) -> Table:
    """Each array has a row for each example. One with more axes gives a column for each entry."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of 2 GiB; use fewer rows")
    with np.load(path, allow_pickle=False) as file:
        try:
            arrays = {name: np.asarray(file[name]) for name in file.files}
        except ValueError as error:
            raise ValueError(f"{error}; save text with .astype(str)") from None
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = some(f"{name} {array.shape}" for name, array in arrays.items())
        raise DataError(f"{path}: its arrays must have the same number of rows, but are {shapes}")
    (rows,) = lengths.pop()
    require_size(path, rows, sum(array[0].size for array in arrays.values()))
    columns: list[tuple[str, Any]] = []
    for name, array in arrays.items():
        cells = array.reshape(rows, -1).T
        names = [name] if len(cells) == 1 else [f"{name}{i + 1}" for i in range(len(cells))]
        columns += zip(names, map(pa.array, cells), strict=True)
    return Table(path, columns, np.arange(rows) + 1)


def _read_libsvm(path: Path, dialect: Dialect, target: str) -> Table:
    labels, numbers, entries = [], [], []
    with path.open(encoding=dialect.encoding or "utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if cells := line.partition("#")[0].split():
                try:
                    pairs = np.array([cell.split(":") for cell in cells[1:]], float).reshape(
                        len(cells) - 1, 2
                    )
                    indices = pairs[:, 0]
                    if (
                        ":" in cells[0]
                        or (indices % 1).any()
                        or (np.diff(indices, prepend=-1) <= 0).any()
                    ):
                        raise ValueError
                except ValueError:
                    raise DataError(
                        f"{path}, row {number}: expected a label, then index:value pairs with "
                        f"rising indices, in {line[:60]!r}"
                    ) from None
                labels.append(cells[0])
                numbers.append(number)
                entries.append(pairs)
    # Columns keep the file's indices, so sites that count from 0 or lack one still line up.
    used = np.unique(np.concatenate([np.zeros(0), *(pairs[:, 0] for pairs in entries)]))
    require_size(path, len(labels), len(used))
    dense = np.zeros((len(used), len(labels)))
    for row, pairs in enumerate(entries):
        dense[np.searchsorted(used, pairs[:, 0]), row] = pairs[:, 1]
    columns = [(f"x{index:.0f}", pa.array(cells)) for index, cells in zip(used, dense, strict=True)]
    labelled = [*columns, (target, pa.array(labels, pa.string()))]
    return Table(path, labelled, np.array(numbers, np.int64), sparse=True)


_READERS: dict[str, Callable[[Path, Dialect, str], Table]] = {
    ".csv": _read_text,
    ".tsv": _read_text,
    ".txt": _read_text,
    ".parquet": _read_parquet,
    ".npz": _read_npz,
    ".libsvm": _read_libsvm,
    ".svm": _read_libsvm,
}
