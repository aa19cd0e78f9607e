"""Keeps each row in its split from one run to the next, for `init_from`.

A run's splits go by the rows' positions and its seed, so they change when a file grows. The model
that the next run starts from would then be scored on rows that it was fitted on. So each site
records its rows' hashes with their splits, and the next run follows that record.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.hashing import Hashes, absorb
from dsbo_node.data.partition import Indices, Split
from dsbo_node.data.small_numbers import MIN_ROWS

# A record stores these numbers. Those up to `_VAL` are of rows that something was fitted on.
_NUMBERS: dict[Split, int] = {"train": 0, "val": 1, "holdout": 2, "test": 3}
_TRAIN, _VAL, _NONE = 0, 1, -1

Numbers = NDArray[np.int8]
# The three columns are hashes of the whole row, of its features, and of its id or else 0.
RowKeys = Hashes


def row_keys(features: Hashes, targets: Hashes, ids: Hashes | None = None) -> RowKeys:
    ids = np.zeros_like(features) if ids is None else ids
    return np.stack([absorb(features, targets), features, ids], axis=1)


@dataclass(frozen=True)
class SplitRecord:
    """One site's rows in a run, and those that only the runs before it were fitted on."""

    keys: RowKeys
    splits: Numbers

    @classmethod
    def of(cls, keys: Mapping[Split, RowKeys]) -> "SplitRecord":
        numbers = [np.full(len(own), _NUMBERS[split], np.int8) for split, own in keys.items()]
        return cls(np.concatenate(list(keys.values())), np.concatenate(numbers))


NO_RECORD = SplitRecord(np.zeros((0, 3), np.uint64), np.zeros(0, np.int8))


@dataclass(frozen=True)
class EarlierSplits:
    """`is_complete` says that no earlier run can have fitted a row that the record lacks."""

    record: SplitRecord
    is_complete: bool

    def follow(
        self, keys: Mapping[Split, RowKeys], groups: Sequence[Sequence[Split]]
    ) -> tuple[dict[Split, Indices], SplitRecord]:
        """Move rows back into their earlier splits, and return those with the new record.

        Rows move only within a group, such as the splits that are drawn from one file. Each split
        is returned as positions among its group's rows, joined in the group's order. A fitted row
        leaves a group that has only test rows.
        """
        now = SplitRecord.of({split: keys[split] for group in groups for split in group})
        partners = _partners(now, self.record)
        earlier = np.append(self.record.splits, np.int8(_NONE))[partners]
        final, positions, start = now.splits.copy(), dict[Split, Indices](), 0
        for group in groups:
            span = slice(start, start := start + sum(len(keys[split]) for split in group))
            final[span] = self._within_group(now.splits[span], earlier[span], _NUMBERS[group[0]])
            positions |= {split: np.flatnonzero(final[span] == _NUMBERS[split]) for split in group}
        is_gone = self.record.splits <= _VAL
        is_gone[partners[partners >= 0]] = False
        return positions, SplitRecord(
            np.concatenate([now.keys, self.record.keys[is_gone]]),
            np.concatenate([final, self.record.splits[is_gone]]),
        )

    def _within_group(self, drawn: Numbers, earlier: Numbers, first: int) -> Numbers:
        """`drawn` are the splits that the seed gives, and `first` is the group's first split."""
        final = np.where(np.isin(earlier, np.unique(drawn)), earlier, drawn)
        may_be_fitted = (earlier == _TRAIN) | (earlier == _VAL)
        if first <= _VAL and not self.is_complete:  # a test file is taken at its word
            may_be_fitted |= earlier == _NONE
        final[may_be_fitted & (final > _VAL)] = first if first <= _VAL else _TRAIN
        for needed in (_VAL, _TRAIN):  # the earlier run may have had these rows elsewhere
            if (final == needed).sum() < min((drawn == needed).sum(), MIN_ROWS):
                final[drawn == needed] = needed
        return final


def _partners(now: SplitRecord, before: SplitRecord) -> Indices:
    """For each row, its position in the earlier record, or -1.

    Equal rows are paired one to one, first within the same split. A row that was edited, as by
    mending its label, is then known by its id or by its features.
    """
    partners, is_free = np.full(len(now.keys), _NONE), np.ones(len(before.keys), bool)
    for ours, theirs in (
        (absorb(now.keys[:, 0], now.splits), absorb(before.keys[:, 0], before.splits)),
        *((now.keys[:, column], before.keys[:, column]) for column in (0, 2, 1)),
    ):
        left, free = np.flatnonzero((partners < 0) & (ours > 0)), np.flatnonzero(is_free)
        _, here, there = np.intersect1d(
            _numbered(ours[left]), _numbered(theirs[free]), return_indices=True
        )
        partners[left[here]], is_free[free[there]] = free[there], False
    return partners


def _numbered(hashes: Hashes) -> Hashes:
    """Make equal hashes differ, by mixing in how many equal ones came before."""
    order = np.argsort(hashes, kind="stable")
    rising, repeats = hashes[order], np.empty(len(hashes), np.int64)
    repeats[order] = np.arange(len(hashes)) - np.searchsorted(rising, rising)
    return absorb(absorb(hashes, 0), repeats)
