"""This module states how large a table may be. Readers check that before they spend the memory."""

from dsbo_node.common.errors import DataError

MAX_BYTES = 2 * 2**30  # This counts a file's bytes once it is unpacked.
MAX_VALUES = 250_000_000  # This counts every cell of a table, or the pairs of a LIBSVM file.
MAX_COLUMNS = 20_000  # This does not hold for sparse rows.
# Sparse rows take five times the room for a value, and pay only where few are stored.
FEWEST_SPARSE_FEATURES, MOST_SPARSE_SHARE = 500, 0.1


class TableTooLargeError(DataError):
    """A table has more bytes or cells than may be held in memory at once."""


def is_mostly_zero(width: int, stored_in_a_row: float) -> bool:
    """Say whether sparse rows pay for so many features, of which so many are stored."""
    return width >= FEWEST_SPARSE_FEATURES and stored_in_a_row <= MOST_SPARSE_SHARE * width


def fits_dense(rows: int, columns: int) -> bool:
    return columns <= MAX_COLUMNS and rows * columns <= MAX_VALUES


def require_size(label: str, rows: int, columns: int, fix: str = "use fewer") -> None:
    """Refuse a dense table with too many columns or cells. `label` names it in the message."""
    if columns > MAX_COLUMNS:
        raise DataError(
            f"{label}: {columns:,} columns pass the limit of {MAX_COLUMNS:,}; {fix}, "
            "or give sparse rows in LIBSVM's format"
        )
    if rows * columns > MAX_VALUES:
        raise TableTooLargeError(
            f"{label}: {rows:,} rows of {columns:,} columns pass the limit of {MAX_VALUES:,} "
            f"cells; {fix}"
        )


def require_bytes(label: str, size: float, limit: int = MAX_BYTES, unpacked: bool = True) -> None:
    """Refuse a file of more than `limit` bytes. `unpacked` says which of its sizes `size` is."""
    if size > limit:
        shown = f"{limit // 2**30} GiB" if limit % 2**30 == 0 else f"{limit // 2**20} MiB"
        when = " once unpacked" if unpacked else ""
        raise TableTooLargeError(
            f"{label} is larger than the limit of {shown}{when}; use fewer rows"
        )
