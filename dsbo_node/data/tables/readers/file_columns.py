"""What every reader returns, and the sizes that it refuses before it spends the memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.errors import DataError
from dsbo_node.data.tables.readers.sparse_cells import SparseCells

MAX_BYTES = 2 * 2**30  # unpacked
MAX_VALUES = 250_000_000  # that are stored: every cell of a table, and the pairs of a LIBSVM file
MAX_COLUMNS = 20_000  # named or dense ones


@dataclass(frozen=True)
class RawColumn:
    """This is one column of a file, with its cells in the types that the file gives them.

    A reader converts nothing. Typed numbers and times are used as they are, text is parsed later,
    and a nested cell, such as a list, counts as its text. A null is an empty cell.

    Attributes:
        name: The column's header.
        array: The cells, as an Arrow array. Cells of mixed types must therefore be given as text.
        declared: What a file with types says of the column, and None for a file without types.
            "categories" makes it categorical. "text" lets a few different whole numbers that are
            stored as text count as codes, and means nothing for typed numbers and times.
    """

    name: str
    array: Any
    declared: Literal["text", "categories"] | None = None


@dataclass(frozen=True)
class FileColumns:
    """These are the columns of one file, as a reader has found them.

    Attributes:
        columns: The columns that have names.
        numbers: Each row's number, as a spreadsheet or an editor shows it.
        indexed: The features of a LIBSVM file.
        layout: The settings that the file's start suggests, in case its first row turns out not to
            be the header. It is None only for a format that has no header row. That also decides
            about empty rows: `RawTable` always drops those of a file with a header row, but keeps
            those of other files unless it trains on them, so that each gets a prediction.
    """

    columns: list[RawColumn]
    numbers: NDArray[np.int64]
    indexed: SparseCells | None = None
    layout: dict[str, Any] | None = None


def fits_dense(rows: int, columns: int) -> bool:
    return columns <= MAX_COLUMNS and rows * columns <= MAX_VALUES


def require_size(path: Path, rows: int, columns: int, fix: str = "use fewer") -> None:
    if columns > MAX_COLUMNS:
        raise DataError(
            f"{path}: {columns:,} columns pass the limit of {MAX_COLUMNS:,}; {fix}, "
            "or give sparse rows in LIBSVM's format"
        )
    if rows * columns > MAX_VALUES:
        raise DataError(
            f"{path}: {rows:,} rows of {columns:,} columns pass the limit of {MAX_VALUES:,} "
            f"cells; {fix}"
        )


def require_bytes(path: Path, size: float, limit: int = MAX_BYTES, unpacked: bool = True) -> None:
    if size > limit:
        shown = f"{limit // 2**30} GiB" if limit % 2**30 == 0 else f"{limit // 2**20} MiB"
        raise DataError(
            f"{path} is larger than the limit of {shown}{' once unpacked' * unpacked}; "
            "use fewer rows"
        )
