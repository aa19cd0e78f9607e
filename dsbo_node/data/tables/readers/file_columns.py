"""What every reader returns, and the sizes that it refuses before it spends the memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.errors import DataError
from dsbo_node.data.tables.sparse_cells import SparseCells

MAX_BYTES = 2 * 2**30  # unpacked
MAX_VALUES = 250_000_000  # that are stored: every cell of a table, and the pairs of a LIBSVM file
MAX_COLUMNS = 20_000  # named or dense ones


@dataclass(frozen=True)
class RawColumn:
    """`declared` is what a file with types says of a column whose cells are not numbers."""

    name: str
    array: Any  # of Arrow
    declared: Literal["text", "categories"] | None = None


@dataclass(frozen=True)
class FileColumns:
    """These are the columns of one file, as a reader has found them."""

    columns: list[RawColumn]
    numbers: NDArray[np.int64]  # each row's number, as a spreadsheet or an editor shows it
    indexed: SparseCells | None = None  # the features of a LIBSVM file
    # If the first row turns out not to be the header: the settings that the file's start suggests.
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
