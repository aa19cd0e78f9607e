"""These helpers work on the features of a LIBSVM file, which are held as SciPy's `csr_array`.

Column j of the array is the file's index j, and a cell that a row does not list is zero. An index
may have 15 digits, so nothing here takes time or memory in proportion to the array's width.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.partition import Indices

CsrArray = Any


def name_of(index: int) -> str:
    """Return the name by which settings and results know the feature with this index."""
    return f"x{index}"


def index_of(name: str) -> int | None:
    return int(name[1:]) if re.fullmatch(r"x(0|[1-9]\d{0,14})", name, re.ASCII) else None


def make_csr_array(
    values: NDArray[np.floating], indices: Indices, row_starts: Indices, width: int | None = None
) -> CsrArray:
    """Return an array of these entries, which by default is just wide enough for them."""
    from scipy import sparse  # Only sparse rows are worth the time that this import takes.

    if width is None:
        width = int(indices.max(initial=0)) + 1
    return sparse.csr_array((values, indices, row_starts), (len(row_starts) - 1, width))


def find_entry_rows(cells: CsrArray) -> Indices:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))


def count_indices(cells: CsrArray) -> tuple[Indices, Indices]:
    """Return the indices that any row lists, in ascending order, and how many rows list each."""
    return np.unique(cells.indices.astype(np.int64, copy=False), return_counts=True)


def filter_entries(cells: CsrArray, keep: NDArray[np.bool_]) -> CsrArray:
    """Return the array with only the stored entries for which `keep` is true."""
    if keep.all():
        return cells
    row_starts = np.concatenate([[0], np.cumsum(keep)])[cells.indptr]
    return make_csr_array(cells.data[keep], cells.indices[keep], row_starts)


def renumber_indices(cells: CsrArray, first_index: int | None, lowest_index: int) -> CsrArray:
    """Make a file's stated `first_index` become `lowest_index`."""
    if first_index is None or first_index == lowest_index:
        return cells
    return make_csr_array(cells.data, cells.indices + (lowest_index - first_index), cells.indptr)


def make_column_reader(cells: CsrArray) -> Callable[[int], NDArray[np.float64]]:
    """Return a function that quickly gives any index's dense column."""
    used, positions = np.unique(cells.indices, return_inverse=True)
    # Position -1, which an index that no row lists gets, is one more column of zeros.
    by_column = make_csr_array(cells.data, positions, cells.indptr, len(used) + 1).tocsc()
    return lambda index: by_column[:, find_positions(used, np.array([index]))].toarray()[:, 0]


def find_positions(known: Indices, indices: Indices) -> Indices:
    """Return each index's position among the ascending `known` ones, or -1."""
    if not len(known):
        return np.full(len(indices), -1)
    positions = np.searchsorted(known, indices).clip(max=len(known) - 1)
    return np.where(known[positions] == indices, positions, -1)


def measure_shift_evidence(cells: CsrArray, known: Indices, counts: Indices) -> float:
    """Say how much better the indices fit the `known` ones and their `counts` if they are 1 lower.

    It is a log-likelihood ratio in standard errors, so it is negative where they fit as they are.
    """
    used, times = count_indices(cells)
    logs = np.log(np.append(counts, 0) + 0.5)
    gains = logs[find_positions(known, used - 1)] - logs[find_positions(known, used)]
    return float(times @ gains / max(np.sqrt(times @ gains**2), 1e-9))
