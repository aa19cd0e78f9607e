"""This module keeps each row in its split from one run to the next, for `init_from`.

A run's splits depend on the rows' positions and its seed, so they change when a file grows. The
model that the next run starts from would then be scored on rows that it was fitted on. So each site
records its rows' hashes with their splits, and the next run follows that record.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.counter_rng import Hashes, fold_in
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.partition import Indices, Split

# A record stores these codes. Something was fitted on the rows whose code is at most `_VAL`.
_SPLIT_CODES: dict[Split, int] = {"train": 0, "val": 1, "holdout": 2, "test": 3}
_TRAIN = _SPLIT_CODES["train"]
_VAL = _SPLIT_CODES["val"]
_HOLDOUT = _SPLIT_CODES["holdout"]
_TEST = _SPLIT_CODES["test"]
_UNKNOWN = -1

SplitCodes = NDArray[np.int8]
# Each row has four keys: hashes of the whole row, of its features, of its id, and of its group's
# name. The last two are 0 for a row that has none.
RowKeys = Hashes
WHOLE_ROW_KEY, FEATURES_KEY, ID_KEY, GROUP_KEY = range(4)


def row_keys(
    features: Hashes, targets: Hashes, ids: Hashes | None = None, groups: Hashes | None = None
) -> RowKeys:
    """Combine the hashes of the rows' parts into the keys by which a later run knows the rows."""
    names = [np.zeros_like(features) if hashes is None else hashes for hashes in (ids, groups)]
    return np.stack([fold_in(features, targets), features, *names], axis=1)


@dataclass(frozen=True)
class SplitRecord:
    """A record says which split each of a site's rows was in.

    It also keeps the rows that are gone, if an earlier run was fitted on them.
    """

    keys: RowKeys
    splits: SplitCodes

    @classmethod
    def of(cls, keys: Mapping[Split, RowKeys]) -> "SplitRecord":
        """Return the record of the rows that have these keys in each split."""
        codes = [np.full(len(rows), _SPLIT_CODES[split], np.int8) for split, rows in keys.items()]
        return cls(np.concatenate(list(keys.values())), np.concatenate(codes))

    @classmethod
    def concatenate(cls, records: Sequence["SplitRecord"]) -> "SplitRecord":
        """Return the record of the rows of one or more sites together."""
        keys = np.concatenate([record.keys for record in records])
        return cls(keys, np.concatenate([record.splits for record in records]))

    @property
    def fitted_keys(self) -> RowKeys:
        """The keys of the rows that anything was fitted on."""
        return self.keys[self.splits <= _VAL]

    def recognise(self, keys: RowKeys, *, by_id: bool) -> "RecognisedRows":
        """Find the rows of a file in this record, by their cells, and if asked by their ids."""

        def list_keys(rows: RowKeys) -> list[Hashes]:
            whole_rows, ids = rows[:, WHOLE_ROW_KEY], rows[:, ID_KEY]
            by_cells = [fold_in(whole_rows, ids), whole_rows, rows[:, FEATURES_KEY]]
            return [*by_cells, ids] if by_id else by_cells

        matches = _match_rows(list_keys(keys), list_keys(self.keys))
        splits = np.append(self.splits, _UNKNOWN)[matches]
        return RecognisedRows(
            fitted=(splits == _TRAIN) | (splits == _VAL),
            held_out=splits == _HOLDOUT,
            test=splits == _TEST,
        )


@dataclass(frozen=True)
class RecognisedRows:
    """These masks say what an earlier run did with each row of a file. A new row is in none."""

    fitted: NDArray[np.bool_]
    held_out: NDArray[np.bool_]
    test: NDArray[np.bool_]


NO_RECORD = SplitRecord(np.zeros((0, 4), np.uint64), np.zeros(0, np.int8))


@dataclass(frozen=True)
class EarlierSplits:
    """These are a site's splits in the run that this run starts from.

    Attributes:
        record: What the earlier run recorded.
        is_complete: Whether no earlier run can have been fitted on a row that the record lacks.
    """

    record: SplitRecord
    is_complete: bool

    def follow(
        self,
        keys: Mapping[Split, RowKeys],
        pools: Sequence[Sequence[Split]],
        groups: Mapping[Split, Indices] | None = None,
        *,
        keeps_splits: bool = True,
    ) -> tuple[dict[Split, Indices], SplitRecord]:
        """Move rows back into their earlier splits, and return those with the new record.

        Each split is returned as positions among its pool's rows, joined in the pool's order.

        Args:
            keys: The keys of the rows that the seed has put in each split.
            pools: The splits among which rows may move, such as those that are drawn from one
                file. A fitted row leaves a pool that has only test rows.
            groups: A number for each row. Rows of one pool with one number stay together.
            keeps_splits: If false, only fitted rows move, and only so that they are not scored.
                Splits by time need that, since rows that were the latest no longer are.
        """
        drawn = SplitRecord.of({split: keys[split] for pool in pools for split in pool})
        matches = _match_rows(_list_keys(drawn), _list_keys(self.record))
        earlier = self._find_earlier_splits(drawn, matches)

        final = drawn.splits.copy()
        positions: dict[Split, Indices] = {}
        start = 0
        for pool in pools:
            stop = start + sum(len(keys[split]) for split in pool)
            pool_groups = np.arange(stop - start)
            if groups is not None:
                pool_groups = np.concatenate([groups[split] for split in pool])
            final[start:stop] = self._reassign_pool(
                drawn=drawn.splits[start:stop],
                earlier=earlier[start:stop],
                groups=pool_groups,
                first_split=_SPLIT_CODES[pool[0]],
                keeps_splits=keeps_splits,
            )
            for split in pool:
                positions[split] = np.flatnonzero(final[start:stop] == _SPLIT_CODES[split])
            start = stop

        is_fitted_and_gone = self.record.splits <= _VAL
        is_fitted_and_gone[matches[matches != _UNKNOWN]] = False
        return positions, SplitRecord(
            np.concatenate([drawn.keys, self.record.keys[is_fitted_and_gone]]),
            np.concatenate([final, self.record.splits[is_fitted_and_gone]]),
        )

    def _find_earlier_splits(self, current: SplitRecord, matches: Indices) -> SplitCodes:
        """Return each row's earlier split. That of its group counts first, also for a new row."""
        earlier = np.full(len(matches), _UNKNOWN, np.int8)
        is_matched = matches != _UNKNOWN
        earlier[is_matched] = self.record.splits[matches[is_matched]]
        named = np.flatnonzero(current.keys[:, GROUP_KEY])
        for code in sorted(_SPLIT_CODES.values(), reverse=True):
            names_in_split = self.record.keys[self.record.splits == code, GROUP_KEY]
            earlier[named[np.isin(current.keys[named, GROUP_KEY], names_in_split)]] = code
        return earlier

    def _reassign_pool(
        self,
        *,
        drawn: SplitCodes,
        earlier: SplitCodes,
        groups: Indices,
        first_split: int,
        keeps_splits: bool,
    ) -> SplitCodes:
        """Return the split of each row of a pool. `drawn` has the splits that the seed gives."""
        is_bound = np.isin(earlier, np.unique(drawn)) & keeps_splits
        final = np.where(is_bound, earlier, drawn)
        may_be_fitted = (earlier == _TRAIN) | (earlier == _VAL)
        pool_is_fitted = first_split <= _VAL
        # The unknown rows of a file of test rows are assumed never to have been fitted.
        if pool_is_fitted and not self.is_complete:
            may_be_fitted |= earlier == _UNKNOWN
        final[may_be_fitted & (final > _VAL)] = first_split if pool_is_fitted else _TRAIN
        final = _move_whole_groups(final, is_bound | may_be_fitted, groups)
        # The earlier run may have had nearly all rows of a split that this run needs elsewhere.
        for needed in (_VAL, _TRAIN):
            if (final == needed).sum() < min((drawn == needed).sum(), MIN_ROWS):
                final[drawn == needed] = needed
        return final


def _move_whole_groups(
    splits: SplitCodes, is_bound: NDArray[np.bool_], groups: Indices
) -> SplitCodes:
    """Give all rows of a group the most fitted split that any of its bound rows has."""
    unbound = len(_SPLIT_CODES)
    split_of_group = np.full(groups.max(initial=0) + 1, unbound, np.int8)
    np.minimum.at(split_of_group, groups[is_bound], splits[is_bound])
    return np.where(split_of_group[groups] == unbound, splits, split_of_group[groups])


def _match_rows(current: Sequence[Hashes], earlier: Sequence[Hashes]) -> Indices:
    """Return the position of each current row among the earlier ones, or `_UNKNOWN`.

    Both have several keys for each row, with the strictest first. Rows are paired one to one.
    """
    matches = np.full(len(current[0]), _UNKNOWN)
    is_free = np.ones(len(earlier[0]), bool)
    for current_keys, earlier_keys in zip(current, earlier, strict=True):
        unmatched = np.flatnonzero((matches == _UNKNOWN) & (current_keys > 0))
        free = np.flatnonzero(is_free)
        _, in_unmatched, in_free = np.intersect1d(
            _make_distinct(current_keys[unmatched]),
            _make_distinct(earlier_keys[free]),
            return_indices=True,
        )
        matches[unmatched[in_unmatched]] = free[in_free]
        is_free[free[in_free]] = False
    return matches


def _list_keys(record: SplitRecord) -> list[Hashes]:
    """Return the keys by which two records' rows are matched.

    Equal rows are first paired within the same split. A row that was edited, as by mending its
    label, is known by its id or by its features.
    """
    whole_rows = record.keys[:, WHOLE_ROW_KEY]
    return [
        fold_in(whole_rows, record.splits),
        whole_rows,
        record.keys[:, ID_KEY],
        record.keys[:, FEATURES_KEY],
    ]


def _make_distinct(hashes: Hashes) -> Hashes:
    """Make equal hashes differ, by mixing in how many equal ones came before."""
    order = np.argsort(hashes, kind="stable")
    ascending = hashes[order]
    repeats = np.empty(len(hashes), np.int64)
    repeats[order] = np.arange(len(hashes)) - np.searchsorted(ascending, ascending)
    return fold_in(fold_in(hashes, 0), repeats)
