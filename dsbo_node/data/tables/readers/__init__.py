"""This package reads a file of any supported format as named columns, with a module for each.

`read_table` chooses the reader. Every reader returns `FileColumns`, in which the cells of a text
file are still text. `compressed_text`, `header_detection` and `stray_quotes` help the readers.

To add a format:

1. Write its reader. `file_columns` says what `RawColumn` and `FileColumns` must hold. A format of
   text lines follows `libsvm`, and reads by `compressed_text.text_lines`, which unpacks and decodes
   the file, and refuses one with too many bytes or values. A binary format follows `npz`, and calls
   `require_bytes` itself. Either calls `require_size` before it builds dense columns.
2. Enter it in `_READERS` below, and add its name to `FileFormat` in `dsbo_node.config.data`.
3. The name is also the suffix that selects it. Put further suffixes into `FORMATS`, and take its
   suffixes out of `_UNSUPPORTED_SUFFIXES`.
"""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import Dialect, TableFile
from dsbo_node.data.tables.issues import unreadable
from dsbo_node.data.tables.readers.compressed_text import inner_suffix
from dsbo_node.data.tables.readers.delimited import read_delimited
from dsbo_node.data.tables.readers.file_columns import FileColumns
from dsbo_node.data.tables.readers.image_folders import read_images
from dsbo_node.data.tables.readers.libsvm import read_libsvm, starts_like_libsvm
from dsbo_node.data.tables.readers.npz import read_npz
from dsbo_node.data.tables.readers.parquet import read_parquet
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.xlsx import read_xlsx

_READERS: dict[str, Callable[[Path, Dialect, str], FileColumns]] = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "libsvm": read_libsvm,
    "parquet": read_parquet,
    "xlsx": read_xlsx,
    "npz": read_npz,
    "images": read_images,
}
FORMATS = {kind: kind for kind in _READERS} | {
    "txt": "csv",
    "svm": "libsvm",
    "xlsm": "xlsx",
}  # by suffix
# For these, the error asks for another file. For any other unknown suffix, it asks for `format`.
_UNSUPPORTED_SUFFIXES = ("xls", "ods", "json", "jsonl", "pkl", "pickle", "feather", "npy", "arff")
_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def read_table(
    file: TableFile,
    target: str,
    *,
    model_columns: Sequence[str] | None = None,
    assume_last_target: bool = False,
) -> RawTable:
    """Read a file once, and work out whatever its settings leave open."""
    found = read_columns(file.file, file, target)
    names = [column.name.strip() for column in found.columns]
    cells = pa.Table.from_arrays([column.array for column in found.columns], names)
    stored = {each.name.strip(): each.declared for each in found.columns if each.declared}
    return RawTable(file, cells, found.numbers, stored, found.indexed)


def read_columns(path: Path, dialect: Dialect, target: str) -> FileColumns:
    """Formats without a header call their features x1, x2, ... and their labels `target`."""
    try:
        path.stat()
        kind = dialect.format or _format_of(path, dialect)
        return _READERS[kind](path, dialect.model_copy(update={"format": kind}), target)
    except FileNotFoundError:
        raise DataError(f"no file {path}; paths start at the file that names them") from None
    except MemoryError:
        raise DataError(f"{path} does not fit into this machine's memory; use fewer rows") from None
    except (*_DAMAGE, pa.ArrowException) as error:
        raise DataError(f"cannot read {path}: {error}") from None


def _format_of(path: Path, dialect: Dialect) -> str:
    if path.is_dir():
        return "parquet"
    suffix = inner_suffix(path)
    if suffix in FORMATS:
        return FORMATS[suffix]
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path}: dsbo reads no .{suffix} files; save it as {', '.join(_READERS)}")
    raise unreadable(
        f"{path}: its name does not tell its format; set format to one of {', '.join(_READERS)}",
        format="libsvm" if starts_like_libsvm(path, dialect) else "csv",
    )
