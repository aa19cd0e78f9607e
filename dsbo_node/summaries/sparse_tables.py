"""From these summaries, sites with LIBSVM files work out which feature indices they use."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsbo_node.common.errors import InputError
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.summaries.base import Sum, Summary
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.encoding import FloatArray, IntArray
from dsbo_node.summaries.maximum import Maximum
from dsbo_node.summaries.table_outlines import OrdinaryRange
from dsbo_node.summaries.tables import has_table

MOST_NAMED_FILES = 20

_INDICES = Disclosure(
    Topic.INDICES,
    plain=(
        "from a LIBSVM file, the range of its indices, and each common one's count and total size"
    ),
    applies_to=has_table,
)


@dataclass(frozen=True)
class FileName:
    """A file is named by its node and its split. Those under `data` have no node."""

    node: str | None
    split: str


@dataclass(frozen=True)
class SparseFileTotals(Sum):
    """These count the rows and the stored values of all LIBSVM files."""

    rows: int
    values: int


@dataclass(frozen=True)
class SparseFiles(Summary):
    """This says how large the sites' LIBSVM files are, and where their indices start."""

    disclosures = (_INDICES,)

    totals: SparseFileTotals
    most_rows: Maximum
    all_are_sparse: bool
    any_states_first_index: bool
    with_index_zero: tuple[FileName, ...]

    def join(self, other: Self) -> "SparseFiles":
        return SparseFiles(
            totals=self.totals.join(other.totals),
            most_rows=self.most_rows.join(other.most_rows),
            all_are_sparse=self.all_are_sparse and other.all_are_sparse,
            any_states_first_index=self.any_states_first_index or other.any_states_first_index,
            with_index_zero=self.with_index_zero + other.with_index_zero,
        )


@dataclass(frozen=True, eq=False)
class UsedIndices(Summary):
    """These are the feature indices that any site uses, in ascending order."""

    disclosures = (_INDICES,)

    indices: IntArray

    def join(self, other: Self) -> "UsedIndices":
        union = np.union1d(self.indices, other.indices)
        if len(union) > MAX_FEATURES:
            raise InputError(
                f"the files use more than the limit of {MAX_FEATURES:,} indices; drop the rare ones"
            )
        return UsedIndices(union)


@dataclass(frozen=True, eq=False)
class IndexTotals(Sum):
    """This holds, for each of the `UsedIndices`, the number or the total size of its values."""

    disclosures = (_INDICES,)

    totals: FloatArray


@dataclass(frozen=True)
class StoredValueRange(Summary):
    """This is one range for the values of all indices, unless no site has enough values."""

    ordinary: OrdinaryRange | None

    def join(self, other: Self) -> "StoredValueRange":
        if self.ordinary and other.ordinary:
            return StoredValueRange(self.ordinary.join(other.ordinary))
        return StoredValueRange(self.ordinary or other.ordinary)


@dataclass(frozen=True)
class ShiftEvidence:
    """This says by how many standard errors a file fits the others better if it counts from 1."""

    file: FileName
    standard_errors: float


@dataclass(frozen=True)
class PossiblyShiftedFiles(Summary):
    """These files lack the index 0 although others have it, so they may count from 1."""

    disclosures = (_INDICES,)

    files: tuple[ShiftEvidence, ...]

    def join(self, other: Self) -> "PossiblyShiftedFiles":
        return PossiblyShiftedFiles((self.files + other.files)[:MOST_NAMED_FILES])
