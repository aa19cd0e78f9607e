"""This package reads a file of any supported format, once, as an Arrow table.

Start at `read_table` below, which chooses the reader and returns a `RawTable`. Each format has a
module. Text files and sheets are typed by people, so their readers share `header_detection`, which
finds where the table starts, and `stray_rows`, which leaves out footnotes and totals. Whatever a
reader infers, it says in the table's `notes`, and a key of the file's settings overrides it.

To add a format:

1. Write a function that returns a `RawTable`. It calls the checks in `limits` before it spends
   memory. A format of text follows `json_lines`, and a binary one follows `npz`.
2. Enter it in `_TEXT_READERS` or `_BINARY_READERS`, and add its name to `FileFormat` in
   `config.table_files`. The name is also its suffix, and `_FORMATS_BY_SUFFIX` takes others.
"""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.parsers.expat import ExpatError

import pyarrow as pa

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect, TableFile
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.delimited import read_delimited
from dsbo_node.data.tables.readers.image_folders import read_images
from dsbo_node.data.tables.readers.json_lines import read_json_lines
from dsbo_node.data.tables.readers.libsvm import read_libsvm, starts_like_libsvm
from dsbo_node.data.tables.readers.npz import read_npz
from dsbo_node.data.tables.readers.parquet import read_parquet
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.statistical_packages import read_statistical_file
from dsbo_node.data.tables.readers.stray_rows import drop_empty_records, find_empty_cells
from dsbo_node.data.tables.readers.text_files import get_inner_suffix, is_compressed, read_text
from dsbo_node.data.tables.readers.text_pieces import PIECE_BYTES, read_text_pieces
from dsbo_node.data.tables.readers.workbook import read_workbook

# These formats and Parquet can be read in pieces. The readers of the others give one table.
_DELIMITED_FORMATS = ("csv", "tsv")
_TEXT_READERS: dict[str, Callable[[bytes, ReadRequest], RawTable]] = {
    "jsonl": read_json_lines,
    "libsvm": read_libsvm,
}
_BINARY_READERS: dict[str, Callable[[ReadRequest], RawTable]] = {
    "xlsx": read_workbook,
    "xls": read_workbook,
    "ods": read_workbook,
    "sav": read_statistical_file,
    "dta": read_statistical_file,
    "sas7bdat": read_statistical_file,
    "xpt": read_statistical_file,
    "npz": read_npz,
    "images": read_images,
}
_FORMATS = (*_DELIMITED_FORMATS, *_TEXT_READERS, "parquet", *_BINARY_READERS)
_FORMATS_BY_SUFFIX = {name: name for name in _FORMATS} | {
    "json": "jsonl",
    "ndjson": "jsonl",
    "svm": "libsvm",
    "pq": "parquet",
    "xlsm": "xlsx",
    "zsav": "sav",
}
# A file with any other unknown suffix, such as .txt or .data, is taken for text.
_UNSUPPORTED_SUFFIXES = ("pkl", "pickle", "feather", "npy", "arff", "xlsb", "rds", "rdata", "por")
_SIGNS_OF_DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    ExpatError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
)


def read_table(
    file: TableFile,
    settings: TableData,
    *,
    model_columns: Sequence[str] | None = None,
    assume_last_target: bool = False,
    protects_each_row: bool = False,
    training: Dialect | None = None,
) -> RawTable:
    """Read a file, and work out whatever its settings leave open.

    Args:
        file: The file, and the keys that the run file gives for it.
        settings: The run's `data`. The header is recognised by its `target`.
        model_columns: The columns that a model takes, if the file is read for predicting. The
            file may then lack the target, and a record without any value is kept.
        assume_last_target: Whether the last column of a file without a header may be taken for the
            target. Otherwise such a file needs `columns`, or a target that is given by number.
        protects_each_row: Whether the run has `privacy`. One row must then not decide whether
            another is used, or how it is read. So no row that has a target is left out as a remark,
            and what only some cells show of the file's form must be given.
        training: The keys of the file that the model was trained on. Its delimiter, encoding and
            sheet are preferred where they fit, and a header is replaced if that file's was.

    Raises:
        DataError: The file cannot be read. A `TableError` may hold the keys that would mend that.
    """
    request = ReadRequest(
        file,
        settings,
        model_columns=model_columns,
        assume_last_target=assume_last_target,
        protects_each_row=protects_each_row,
        training=training or Dialect(),
    )
    (table,) = read_pieces(request)
    return table


def read_pieces(request: ReadRequest) -> Iterator[RawTable]:
    """Yield the file as one table, or as several if the request and the format allow that."""
    label, has_rows = request.label, False
    try:
        for table in map(_tidy_columns, _read_any_format(request)):
            if not request.is_for_predicting and table.sparse_cells is None:
                table = drop_empty_records(table)
            if len(table.row_numbers):
                has_rows = True
                yield table
    except FileNotFoundError:
        raise DataError(f"no file {label}; paths start at the file that names them") from None
    except MemoryError:
        raise DataError(
            f"{label} does not fit into this machine's memory; use fewer rows"
        ) from None
    except _SIGNS_OF_DAMAGE as error:
        raise DataError(f"cannot read {label}: {error}") from None
    if not has_rows:
        raise TableError.of(f"{label} has no rows below its header; check the file")


def is_worth_dividing(path: Path) -> bool:
    """Say whether a file may be large, and of a format that can be read in pieces."""
    name = find_format_by_name(path)
    if name not in (None, *_DELIMITED_FORMATS, "parquet") or not os.access(path, os.R_OK):
        return False
    is_packed = name == "parquet" or is_compressed(path)
    return path.is_dir() or path.stat().st_size > (PIECE_BYTES // 4 if is_packed else PIECE_BYTES)


def find_format_by_name(path: Path) -> str | None:
    """Return the format that a file's suffix stands for, if it stands for any."""
    return "parquet" if path.is_dir() else _FORMATS_BY_SUFFIX.get(get_inner_suffix(path))


def _read_any_format(request: ReadRequest) -> Iterator[RawTable]:
    file = request.file
    file.file.stat()  # Each library would report an absent file in another way.
    name = file.format or find_format_by_name(file.file)
    if name == "parquet" or name in _BINARY_READERS:
        if is_compressed(file.file) and not file.format:
            raise DataError(f"{file.label}: only text is read from an archive; unpack it")
        request = request.fill_in(format=name)
        yield from read_parquet(request) if name == "parquet" else [_BINARY_READERS[name](request)]
        return
    if not name and (suffix := get_inner_suffix(file.file)) in _UNSUPPORTED_SUFFIXES:
        formats = join_limited(_FORMATS, 8)
        raise DataError(f"{file.label}: dsbo reads no .{suffix} files; save it as {formats}")

    pieces = read_text_pieces(request)
    first = next(pieces)
    data, encoding = first.data, first.encoding
    notes = []
    if encoding not in (file.encoding, "utf-8"):
        # One byte in any row can make the whole file count as Windows-1252.
        if request.protects_each_row and not encoding.startswith("utf"):
            raise request.build_privacy_error(
                f"its encoding seems to be {encoding}", encoding=encoding
            )
        notes.append(f"its encoding is {encoding}")
    if not file.format and name in (None, *_DELIMITED_FORMATS):
        if not file.delimiter and starts_like_libsvm(data):
            name = "libsvm"
            notes.append("it has LIBSVM's format")
        elif not name and data[:100].lstrip().startswith(b'{"'):
            name = "jsonl"
            notes.append("it holds JSON Lines")
    name = name or "csv"
    request = request.fill_in(format=name, encoding=encoding)
    tables: Iterable[RawTable]
    if name in _DELIMITED_FORMATS:
        tables = read_delimited(first, pieces, request)
    else:
        tables = [_TEXT_READERS[name](data if first.is_last else read_text(file)[0], request)]
    for table in tables:
        yield replace(table, notes=(*notes, *table.notes))


def _tidy_columns(table: RawTable) -> RawTable:
    """Trim the columns' names, drop empty columns that have none, and refuse a name used twice."""
    kept: dict[str, int] = {}
    names = [name.strip() for name in table.column_names]
    for position, name in enumerate(names):
        if not name and find_empty_cells(table.cells.column(position)).all():
            continue
        if kept.setdefault(normalise_name(name), position) != position:
            cause = f"two columns are called '{name}'" if name else "columns have no header"
            raise TableError.of(
                f"{table.label}: {cause}; give each column a name of its own, or set skip_rows to "
                "the number of lines above the header"
            )
    if len(kept) == len(names) and names == table.column_names:
        return table
    cells = table.cells.rename_columns(names).select(list(kept.values()))
    stored_types = {name.strip(): stored for name, stored in table.stored_types.items()}
    return replace(table, cells=cells, stored_types=stored_types)
