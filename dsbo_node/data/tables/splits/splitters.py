"""A splitter chooses which of a table's rows leave the training rows for another split.

`ShuffleSplitter` draws single rows at random, as scikit-learn's `ShuffleSplit` does.
`GroupSplitter` takes whole groups, either at random as `GroupShuffleSplit` does, or the latest
first as `TimeSeriesSplit` does. `StratifiedDealer` makes folds, as `StratifiedGroupKFold` does.
Rows are positions in the table, and sizes are numbers of rows.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.counter_rng import Hashes, RandomStreamId, hash_counters
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.partition import SPLITS, Indices, draw_rows, make_permutation

# A split grows to the minimum of groups only if it then has at most this share of them. So half
# of the groups still train when both the validation and the held-out rows have grown.
LARGEST_GROWN_SHARE = 0.25
_FOLD_SALT = 5  # The draws of the usual splits have the salts below this one.


class TimeOrder(NamedTuple):
    """These are rows with the oldest first, and the positions at which they may be cut."""

    rows: Indices
    group_changes: Indices
    time_changes: Indices


class Splitter(Protocol):
    """A splitter draws from the rows that it is given. It depends only on the table and the seed.

    `min_rows` is the minimum of the rule for small numbers.
    """

    def draw(self, rows: Indices, size: int, min_rows: int) -> tuple[Indices, Indices]:
        """Return the rows that stay, and about `size` others."""

    def draw_test_and_val(
        self, rows: Indices, test_size: int, val_size: int
    ) -> tuple[Indices, Indices, Indices]:
        """Return the training, the validation and the test rows."""

    def draw_holdout(
        self, train: Indices, val: Indices, size: int, adjusted: tuple[int, int], min_rows: int
    ) -> tuple[Indices, Indices, Indices]:
        """Return the training, the validation and the held-out rows.

        `size` is the number of held-out rows that the settings ask for. `adjusted` has the numbers
        of validation and of held-out rows after the rule for small numbers has changed them.
        """


class ShuffleSplitter:
    """This splitter draws single rows at random."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def draw(self, rows: Indices, size: int, min_rows: int) -> tuple[Indices, Indices]:
        staying, drawn = draw_rows(len(rows), size, self._seed)
        return rows[staying], rows[drawn]

    def draw_test_and_val(
        self, rows: Indices, test_size: int, val_size: int
    ) -> tuple[Indices, Indices, Indices]:
        shuffled = rows[make_permutation(len(rows), self._seed, salt=len(SPLITS))]
        test, val, train = np.split(shuffled, [test_size, test_size + val_size])
        return np.sort(train), np.sort(val), np.sort(test)

    def draw_holdout(
        self, train: Indices, val: Indices, size: int, adjusted: tuple[int, int], min_rows: int
    ) -> tuple[Indices, Indices, Indices]:
        """Draw as the settings ask, and then move only as many rows as the adjustment needs."""
        train, holdout = self.draw(train, size, min_rows)
        if min_rows == NO_MINIMUM:
            return train, val, holdout
        shrunk = []
        for rows, wanted in zip((val, holdout), adjusted, strict=True):
            surplus, kept = self.draw(rows, wanted, min_rows)
            train = _join(train, surplus)
            shrunk.append(kept)
        grown = []
        for rows, wanted in zip(shrunk, adjusted, strict=True):
            train, added = self.draw(train, wanted - len(rows), min_rows)
            grown.append(_join(rows, added))
        return train, grown[0], grown[1]


class GroupSplitter:
    """This splitter puts the groups in one order, and cuts the splits off its front.

    The test rows come first, then the held-out rows, and then the validation rows. Without times
    the order is random. With times the latest group is first, a group is as late as its last row,
    and a group without any time is the oldest.

    Args:
        groups: For each row, the position of its group's first row.
        names: For each row, a hash of its group's name, or 0. The random order goes by these, so
            it does not change when the file is sorted anew.
        times: Each row's time, or NaN.
    """

    def __init__(
        self,
        *,
        groups: Indices,
        names: Hashes,
        times: NDArray[np.float64] | None,
        seed: int,
    ) -> None:
        self._has_times = times is not None
        latest = np.full(len(groups), -np.inf)
        if times is not None:
            np.fmax.at(latest, groups, times)
        self._times = latest[groups]
        random_keys = hash_counters(seed, RandomStreamId.PARTITION, _name_or_number(names))
        # A group with most of the rows, such as an id that means "unknown", must train.
        sizes = np.bincount(groups, minlength=len(groups))
        order = np.lexsort((random_keys, -latest, 2 * sizes > len(groups)))
        ranks = np.empty(len(groups), np.int64)
        ranks[order] = np.arange(len(groups))
        self._ranks = ranks[groups]

    def draw(self, rows: Indices, size: int, min_rows: int) -> tuple[Indices, Indices]:
        drawn, staying = self._cut(rows, [size], min_rows, ties_kept=1)
        return staying, drawn

    def draw_test_and_val(
        self, rows: Indices, test_size: int, val_size: int
    ) -> tuple[Indices, Indices, Indices]:
        # `draw_holdout` moves the validation rows, so only their number matters as yet.
        test, val, train = self._cut(rows, [test_size, val_size], NO_MINIMUM, ties_kept=1)
        return train, val, test

    def draw_holdout(
        self, train: Indices, val: Indices, size: int, adjusted: tuple[int, int], min_rows: int
    ) -> tuple[Indices, Indices, Indices]:
        """Draw the validation rows again too, since the held-out ones come before them."""
        val_size, holdout_size = adjusted
        rows = _join(train, val)
        holdout, val, train = self._cut(rows, [holdout_size, val_size], min_rows, ties_kept=2)
        return train, val, holdout

    def order_by_time(self, rows: Indices) -> TimeOrder:
        """Put the rows in the reverse of the order in which the splits are cut off."""
        rows = rows[np.argsort(-self._ranks[rows], kind="stable")]
        times = self._times[rows]
        time_changes = np.flatnonzero(times[1:] != times[:-1]) + 1
        return TimeOrder(rows, self._find_boundaries(rows), time_changes)

    def _cut(
        self, rows: Indices, sizes: Sequence[int], min_rows: int, ties_kept: int
    ) -> list[Indices]:
        """Return a split of about each size, and then the other rows.

        A split is empty if it would leave no group for each of those that follow it. The first
        `ties_kept` splits grow to the end of a tie.
        """
        rows = rows[np.argsort(self._ranks[rows], kind="stable")]
        group_count = len(self._find_boundaries(rows)) + 1
        min_groups = min_rows if min_rows <= LARGEST_GROWN_SHARE * group_count else 1
        splits = []
        for number, size in enumerate(sizes):
            boundaries = self._find_boundaries(rows)
            later_splits = np.count_nonzero(sizes[number + 1 :])
            boundaries = boundaries[: max(len(boundaries) - later_splits, 0)]
            end = _choose_boundary(boundaries, size, min_rows, min_groups)
            if end and self._has_times and number < ties_kept:
                # A tie is divided if it would take over half of the rows that are meant to train.
                spare_rows = (len(rows) - sum(sizes[number:])) // 2
                end = self._extend_over_tie(rows, end, min(size + spare_rows, boundaries[-1]))
            splits.append(np.sort(rows[:end]))
            rows = rows[end:]
        return [*splits, np.sort(rows)]

    def _find_boundaries(self, ordered_rows: Indices) -> Indices:
        """Return the positions at which one group ends and the next begins."""
        return np.flatnonzero(np.diff(self._ranks[ordered_rows])) + 1

    def _extend_over_tie(self, ordered_rows: Indices, end: int, limit: int) -> int:
        """Return the next position from `end` on at which the time changes, if it is in reach."""
        times = self._times[ordered_rows[end - 1 : limit + 1]]
        changes = np.flatnonzero(times != times[:1])
        return end - 1 + int(changes[0]) if len(changes) else end


class StratifiedDealer:
    """This deals whole groups at random into parts that are alike in size and in their classes.

    Args:
        groups, names: They are as for `GroupSplitter`.
        classes: A number for each row's class. A group counts by its rows' mean, rounded up.
    """

    def __init__(self, *, groups: Indices, names: Hashes, classes: Indices, seed: int) -> None:
        self._groups = groups
        self._classes = classes
        counters = _name_or_number(names)
        self._random_keys = hash_counters(seed, RandomStreamId.PARTITION, _FOLD_SALT, counters)

    def deal(self, rows: Indices, count: int) -> list[Indices]:
        """Return `count` parts. Each class's groups are dealt to and fro, the largest first."""
        first_rows, group_of_row, sizes = np.unique(
            self._groups[rows], return_inverse=True, return_counts=True
        )
        classes = np.ceil(np.bincount(group_of_row, self._classes[rows]) / sizes)
        order = np.lexsort((self._random_keys[first_rows], -sizes, classes))
        turns, places = np.divmod(np.arange(len(order)), count)
        part_of_group = np.empty(len(order), np.int64)
        part_of_group[order] = np.where(turns % 2, count - 1 - places, places)
        part_of_row = part_of_group[group_of_row]
        return [rows[part_of_row == part] for part in range(count)]


def _name_or_number(names: Hashes) -> Hashes:
    """Return what each row's random key goes by: its group's name, or else its position."""
    return np.where(names > 0, names, np.arange(len(names), dtype=np.uint64))


def _choose_boundary(boundaries: Indices, size: int, min_rows: int, min_groups: int) -> int:
    """Return the boundary that is nearest to `size`, or 0 if the split gets no rows.

    A split that is large enough to be sent is not rounded to below the minimum of rows or groups.
    """
    if not size or not len(boundaries):
        return 0
    nearest = int(np.abs(boundaries - size).argmin())
    if size >= min_rows:
        nearest = max(nearest, int(np.searchsorted(boundaries, min_rows)), min_groups - 1)
    return int(boundaries[min(nearest, len(boundaries) - 1)])


def _join(some: Indices, others: Indices) -> Indices:
    return np.sort(np.concatenate([some, others]), kind="stable")
