"""This module turns a site's usual splits into those of one fold of a cross-validation.

A neighbour sees the sums of the usual run and of every fold, and could subtract them. So each usual
split is cut into parts of at least the minimum of the rule for small numbers, and every split of
every fold is a union of whole parts. No difference is then a sum over fewer rows than a part has.
The price is that a small split reaches only some of the folds, and that one which cannot spare a
part is never tested.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dsbo_node.config.fold import Fold
from dsbo_node.data.minimum_row_counts import NO_MINIMUM, training_rows_needed
from dsbo_node.data.partition import Indices, Split
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows
from dsbo_node.data.tables.splits.splitters import StratifiedDealer, TimeOrder


def list_tested_splits(site: SiteSplits, needs_trusted_rows: bool) -> list[Split]:
    """Return the splits that the folds divide, which all lie in one table.

    They are those of the training file. Where labels are in doubt they are the trusted ones
    instead, since a score needs right labels.
    """
    if needs_trusted_rows and site.trusted:
        return ["val", "holdout"]
    in_order: list[Split] = ["train", "val", "holdout", "test"]
    return [split for split in in_order if site.parts[split].table is site.parts["train"].table]


def draw_random_fold(
    site: SiteSplits, splits: list[Split], fold: Fold, dealer: StratifiedDealer, min_rows: int
) -> SiteSplits:
    """Test a part of each of the `splits`, and leave all other rows in their usual split."""
    # Sites begin at different folds, so that small ones do not all reach the same few.
    next_fold = site.agent.index * fold.count // site.agent.count
    rows_to_keep = {"train": _count_training_rows_needed(site, min_rows), "val": min_rows}
    kept: dict[Split, Indices] = {}
    tested = [np.zeros(0, np.int64)]
    for split in splits:
        rows = site.parts[split].rows
        parts = _deal_into_parts(dealer, rows, fold.count, min_rows, rows_to_keep.get(split, 0))
        own_part = (fold.number - 1 - next_fold) % fold.count
        next_fold += len(parts)
        if own_part < len(parts):
            tested.append(parts[own_part])
            kept[split] = np.setdiff1d(rows, parts[own_part], assume_unique=True)
        if split == "train":
            site = replace(site, training_parts=parts)
    table = site.parts[splits[0]].table
    return site.with_rows(table, kept | {"test": np.sort(np.concatenate(tested))})


def _deal_into_parts(
    dealer: StratifiedDealer, rows: Indices, most_parts: int, min_rows: int, rows_to_keep: int
) -> list[Indices]:
    """Return as many parts as possible, of which each is large enough and can be spared."""
    for count in range(min(most_parts, len(rows) // min_rows), 0, -1):
        parts = dealer.deal(rows, count)
        sizes = [len(part) for part in parts]
        if min(sizes) >= min_rows and len(rows) - max(sizes) >= rows_to_keep:
            return parts
    return []


def draw_forward_fold(site: SiteSplits, fold: Fold, order: TimeOrder, min_rows: int) -> SiteSplits:
    """Test one period and learn from the earlier ones, as scikit-learn's `TimeSeriesSplit` does.

    The latest of the earlier rows validate and are held out, in their usual shares. Later rows are
    in no split.
    """
    total = len(order.rows)
    train, val, holdout = (len(site.parts[split].rows) for split in ("train", "val", "holdout"))
    usual_cuts = [0, train, train + val, train + val + holdout, total]
    cuts = _Cuts(usual_cuts, min_rows)
    needed = _count_training_rows_needed(site, min_rows)

    period_ends = np.union1d(order.time_changes, usual_cuts[3:])
    first = cuts.place(period_ends, total / (fold.count + 1), needed + 2 * min_rows, total) or total
    ends = [first]
    for target in np.linspace(first, total, fold.count + 1)[1:]:
        ends.append(cuts.place(period_ends, target, ends[-1], total) or total)

    # Every fold places the cuts of all folds, in one order, so that all have the same parts.
    cuts_by_fold = []
    for start, end in pairwise(ends):
        share = start / (train + val + holdout)
        val_end = None
        if holdout:
            limits = needed + min_rows, start - min_rows
            val_end = cuts.place(order.group_changes, start - share * holdout, *limits)
        val_end = val_end or start
        limits = needed, min(val_end - min_rows, train)
        train_end = cuts.place(order.group_changes, val_end - share * val, *limits)
        cuts_by_fold.append([0, train_end or val_end, val_end, start, end])

    def cut_rows(positions: Iterable[int]) -> list[Indices]:
        return [np.sort(order.rows[low:high]) for low, high in pairwise(positions)]

    in_order: list[Split] = ["train", "val", "holdout", "test"]
    rows = dict(zip(in_order, cut_rows(cuts_by_fold[fold.number - 1]), strict=True))
    parts = cut_rows(cut for cut in cuts.positions if cut <= train)
    return replace(site, training_parts=parts).with_rows(site.parts["train"].table, rows)


class _Cuts:
    """These are positions in a sequence of rows. A new one keeps `min_rows` away from the rest."""

    def __init__(self, positions: list[int], min_rows: int) -> None:
        self.positions = np.unique(positions)
        self._min_rows = min_rows

    def place(self, candidates: Indices, target: float, lowest: int, highest: int) -> int | None:
        """Cut at the possible candidate that is nearest to the target, if there is any."""
        candidates = candidates[(lowest <= candidates) & (candidates <= highest)]
        following = np.searchsorted(self.positions, candidates).clip(1)
        distances = np.minimum(
            self.positions[following] - candidates, candidates - self.positions[following - 1]
        )
        possible = candidates[(distances == 0) | (distances >= self._min_rows)]
        if not len(possible):
            return None
        cut = int(possible[np.abs(possible - target).argmin()])
        self.positions = np.union1d(self.positions, [cut])
        return cut


def leave_out_groups_of(left_out: SiteSplits, site: SiteSplits, groups: Indices) -> SiteSplits:
    """Return the site without the groups that the left-out site has rows of.

    Both sites come from one training file, whose `groups` these are.
    """
    table = site.parts["train"].table
    tested = [groups[part.rows] for part in left_out.parts.values() if part.table is table]
    parts = dict(site.parts)
    for split, part in site.parts.items():
        if part.table is table:
            is_tested = np.isin(groups[part.rows], np.concatenate(tested))
            parts[split] = TableRows(table, part.rows[~is_tested])
    return replace(site, parts=parts)


def _count_training_rows_needed(site: SiteSplits, min_rows: int) -> int:
    return 1 if min_rows == NO_MINIMUM else training_rows_needed(site.size.features)
