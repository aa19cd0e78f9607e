"""Sites with LIBSVM files agree on the indices: where they start, and whether rows stay sparse."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.sparse_encoder import SparseEncoder, measure_value_range
from dsbo_node.data.tables.encoding.wild_cells import Bounds
from dsbo_node.data.tables.issues import FileKey, TableIssue
from dsbo_node.data.tables.readers.sparse_cells import (
    CsrArray,
    filter_entries,
    find_positions,
    measure_shift_evidence,
)
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.maximum import Maximum
from dsbo_node.summaries.sparse_tables import (
    MOST_NAMED_FILES,
    FileName,
    IndexTotals,
    PossiblyShiftedFiles,
    ShiftEvidence,
    SparseFiles,
    SparseFileTotals,
    StoredValueRange,
    UsedIndices,
)
from dsbo_node.summaries.table_outlines import OrdinaryRange

CLEAR = 3.0  # standard errors


@dataclass(frozen=True)
class SparseIndexUsage:
    """This describes the indices of all sites' LIBSVM files.

    Attributes:
        all_indexed: Whether every file is a LIBSVM file.
        used: The indices that get a feature.
        rows: The number of rows in all files.
        most_rows: The number of rows in the longest file.
        values: The number of stored values in all files.
        any_stated: Whether the run file gives any file's `first_index`.
        with_zero: The files that have the index 0.
    """

    all_indexed: bool
    used: Indices
    rows: int
    most_rows: int
    values: int
    any_stated: bool
    with_zero: tuple[FileName, ...]


def measure_index_usage(
    files: Mapping[FileKey, TypedTable], merge: MergeFunction, min_rows: int
) -> SparseIndexUsage:
    """Agree on the indices that the LIBSVM files among these use."""
    own = {place: table for place, table in files.items() if table.indexed is not None}
    rows = [len(table.row_numbers) for table in own.values()]
    values = sum(int(table.index_counts[1].sum()) for table in own.values())
    agreed = merge(
        SparseFiles(
            totals=SparseFileTotals(rows=sum(rows), values=values),
            most_rows=Maximum.of(max(rows, default=0)),
            all_are_sparse=len(own) == len(files),
            any_states_first_index=any(table.states_first_index for table in own.values()),
            with_index_zero=tuple(FileName(*at) for at, table in own.items() if _has_zero(table)),
        )
    )
    first_index = 0 if agreed.with_index_zero else 1
    own_used = UsedIndices(np.zeros(0, np.int64))
    for table in own.values():
        own_used = own_used.join(UsedIndices(_list_sent_indices(table, first_index, min_rows)))
    return SparseIndexUsage(
        all_indexed=agreed.all_are_sparse,
        used=merge(own_used).indices,
        rows=agreed.totals.rows,
        most_rows=int(agreed.most_rows.value),
        values=agreed.totals.values,
        any_stated=agreed.any_states_first_index,
        with_zero=agreed.with_index_zero,
    )


def _list_sent_indices(table: TypedTable, first: int, min_rows: int) -> Indices:
    """Return the indices in use or, if some are rare, a round range of them that hides those."""
    indices, counts = table.index_counts
    if (is_common := counts >= min_rows).all():
        return indices
    width = int(indices[-1]) + 1 - first
    if not is_common[-1]:
        step = 10 ** max(len(str(width)) - 2, 1)
        width = math.ceil(width / step) * step
    # A larger range would pass the limit on features, so the rare indices then go unused.
    return first + np.arange(width) if width <= MAX_FEATURES else indices[is_common]


def _has_zero(table: TypedTable) -> bool:
    return bool(table.index_counts[0][:1].tolist() == [0])


def check_first_index(
    files: Mapping[FileKey, TypedTable],
    training: Sequence[TableRows],
    usage: SparseIndexUsage,
    merge: MergeFunction,
    min_rows: int,
) -> Iterator[TableIssue]:
    """Yield an issue for each file that may count from 1 while other files have the index 0.

    Such a file may only lack that feature. It passes if its indices are common and rare where the
    others' are, as the indices of words are.
    """
    if not usage.with_zero:
        return
    # Counts of other rows than the training ones would differ from theirs by a few rows.
    from_zero = [part for part in training if _has_zero(part.table)]
    counts = _sum_by_index(_select_common_cells(from_zero, min_rows), usage.used, merge)
    judged = [
        ShiftEvidence(FileName(*place), float(evidence))
        for place, table in files.items()
        if table.indexed is not None and not _has_zero(table) and not table.states_first_index
        if (evidence := measure_shift_evidence(table.indexed, usage.used, counts)) > -CLEAR
    ]
    doubtful = merge(PossiblyShiftedFiles(tuple(judged[:MOST_NAMED_FILES]))).files
    if not doubtful and not usage.any_stated:
        return
    for file in usage.with_zero:
        message = f"{_describe_file(file)} has the index 0, so it counts from 0; set first_index"
        yield TableIssue(message, {"first_index": 0}, (file.node, file.split))
    for shifted in doubtful:
        file = shifted.file
        message = f"{_describe_file(file)} has no index 0, so it may count from 1"
        if shifted.standard_errors > CLEAR:
            message += ", and its indices fit the others' that way; set first_index"
            yield TableIssue(message, {"first_index": 1}, (file.node, file.split))
        else:
            yield TableIssue(f"{message}; set its first_index to 0 or 1")


def _describe_file(file: FileName) -> str:
    return f"the {file.split} file" + (f" of {file.node}" if file.node else "")


def fit_sparse_encoder(
    training: Sequence[TableRows],
    used: Indices,
    settings: TableData,
    merge: MergeFunction,
    min_rows: int,
) -> SparseEncoder:
    """Agree on the scales of the indices in `used`, and on which values are wild.

    A feature's scale is its stored values' mean size, times the fourth root of their number.
    The square root would be about its deviation, under which a word that one row has could fit
    that row at no cost. Without the root, the commonest words would drown the telling ones.
    A feature that is too rare for any site to tell of is taken to have values of the usual size.
    """
    bounds = None
    if settings.wild_cells == "missing":
        bounds = _agree_on_bounds(training, merge, min_rows)
    own = _select_common_cells(training, min_rows, bounds)
    sizes = [np.nan_to_num(abs(cells.data)) for cells in own]
    counts = _sum_by_index(own, used, merge, [each > 0 for each in sizes])
    scales = np.ones(len(used))
    if settings.standardize:
        totals = _sum_by_index(own, used, merge, sizes)
        if min_rows > NO_MINIMUM and counts.any():
            scales *= totals.sum() / counts.sum()
        np.divide(totals, counts, out=scales, where=counts > 0)
        scales *= np.maximum(counts, max(min_rows / 2, 1)) ** 0.25
    # Rounded, so that the order in which sites add up makes no difference.
    rounded = [float(f"{scale:.6g}") for scale in scales.tolist()]
    return SparseEncoder(used.tolist(), rounded, counts.astype(np.int64).tolist(), bounds)


def _agree_on_bounds(
    training: Sequence[TableRows], merge: MergeFunction, min_rows: int
) -> Bounds | None:
    own = StoredValueRange(None)
    for cells in _take_rows(training):
        if ends := measure_value_range(cells, min_rows):
            own = own.join(StoredValueRange(OrdinaryRange(*ends)))
    agreed = merge(own).ordinary
    return Bounds.around(agreed.low, agreed.high, agreed.reach) if agreed else None


def _take_rows(training: Sequence[TableRows]) -> Iterator[CsrArray]:
    for part in training:
        if part.table.indexed is not None:
            yield part.table.indexed[part.rows]


def _select_common_cells(
    training: Sequence[TableRows], min_rows: int, bounds: Bounds | None = None
) -> list[CsrArray]:
    """Return each site's training rows, without wild values and indices that have too few left."""
    selected = []
    for cells in _take_rows(training):
        if bounds:
            cells = filter_entries(cells, ~bounds.find_wild_cells(cells.data))
        indices, counts = np.unique(cells.indices[abs(cells.data) > 0], return_counts=True)
        selected.append(filter_entries(cells, np.isin(cells.indices, indices[counts >= min_rows])))
    return selected


def _sum_by_index(
    own: Sequence[CsrArray],
    used: Indices,
    merge: MergeFunction,
    weights: Sequence[NDArray[Any]] = (),
) -> NDArray[Any]:
    """Add up each index's weights over all sites, or else count its entries."""
    total = np.zeros(len(used))
    for number, cells in enumerate(own):
        np.add.at(
            total, find_positions(used, cells.indices), weights[number] * 1.0 if weights else 1.0
        )
    return merge(IndexTotals(total)).totals
