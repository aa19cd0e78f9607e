"""This module decides how many of one table's rows go into each split, and draws them."""

from dataclasses import replace

import numpy as np

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableData
from dsbo_node.config.fold import Fold
from dsbo_node.data.agent_data import Agent
from dsbo_node.data.earlier_splits import GROUP_KEY
from dsbo_node.data.minimum_row_counts import NO_MINIMUM, adjust_random_split_sizes
from dsbo_node.data.partition import Indices, Split, count_held_out
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.splits.folds import draw_forward_fold, draw_random_fold
from dsbo_node.data.tables.splits.groups import describe_grouping, find_groups, suggest_ungrouping
from dsbo_node.data.tables.splits.partitioning import get_labels
from dsbo_node.data.tables.splits.row_hashes import hash_rows
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows
from dsbo_node.data.tables.splits.splitters import (
    GroupSplitter,
    ShuffleSplitter,
    Splitter,
    StratifiedDealer,
)


class TableSplitter:
    """This draws a site's splits from one table, with the `Splitter` that the table needs.

    Attributes:
        groups: The result of `find_groups`.
        keys: The hashes by which a later run knows the rows again.
        trusted: Which rows validate because a column marks them, if the table has that column.
    """

    def __init__(self, table: TypedTable, settings: TableData, seed: int) -> None:
        self._table = table
        self._settings = settings
        self._seed = seed
        self.groups = find_groups(table, settings)
        has_groups = self.groups is not None
        self.keys = hash_rows(table, has_groups=has_groups, has_images=bool(settings.image))
        self.trusted = table.trusted
        if table.trusted is not None and self.groups is not None:
            self.trusted = ~np.isin(self.groups, self.groups[~table.trusted])

        self._splitter: Splitter = ShuffleSplitter(seed)
        if has_groups or table.times is not None:
            self._splitter = GroupSplitter(
                groups=np.arange(len(self.keys)) if self.groups is None else self.groups,
                names=self.keys[:, GROUP_KEY],
                times=table.times,
                seed=seed,
            )

    def draw_test_and_val(
        self, agent: Agent, given: dict[Split, TableRows], trusted: bool
    ) -> SiteSplits:
        """Take the splits that are not `given` out of the training rows."""
        rows = given["train"].rows
        drawn: dict[Split, Indices] = {}
        if trusted and "val" not in given:
            assert self.trusted is not None
            drawn["val"], rows = rows[self.trusted[rows]], rows[~self.trusted[rows]]
        test_size = 0 if "test" in given else round(self._settings.test_fraction * len(rows))
        val_size = 0 if trusted else max(1, round(self._settings.val_fraction * len(rows)))
        train, val, test = self._splitter.draw_test_and_val(rows, test_size, val_size)
        if "test" not in given:
            drawn["test"] = test
        if not trusted:
            drawn["val"] = val
        site = SiteSplits(agent, given, trusted).with_rows(self._table, drawn | {"train": train})
        self.require_training_rows(site)
        if (val_size and not len(val)) or (test_size and not len(test)):
            raise self._make_too_few_groups_error(agent, rows)
        return site

    def draw_val(self, site: SiteSplits) -> SiteSplits:
        """Let a share of the training rows validate, for a site that turned out to trust none."""
        rows = site.parts["train"].rows
        size = count_held_out(len(rows), self._settings.val_fraction)
        train, val = self._splitter.draw(rows, size, NO_MINIMUM)
        if size and not len(val):
            raise self._make_too_few_groups_error(site.agent, rows)
        return replace(site, trusted=False).with_rows(self._table, {"train": train, "val": val})

    def hold_out_trusted_rows(self, site: SiteSplits, fraction: float, min_rows: int) -> SiteSplits:
        """Hold out some of the rows that the user chose, since a score needs right labels."""
        rows = site.parts["val"].rows
        size = count_held_out(len(rows), fraction, min_rows)
        val, holdout = self._splitter.draw(rows, size, min_rows)
        return site.with_rows(self._table, {"val": val, "holdout": holdout})

    def hold_out_training_rows(
        self, site: SiteSplits, fraction: float, min_rows: int
    ) -> SiteSplits:
        """Hold out some of the training rows, and fit the sizes to the rule for small numbers."""
        train, val = site.parts["train"].rows, site.parts["val"].rows
        size = count_held_out(len(train), fraction)
        adjusted = len(val), size
        if min_rows != NO_MINIMUM:
            adjusted = adjust_random_split_sizes(
                total=len(train) + len(val), val=len(val), holdout=size, features=site.size.features
            )
        train, val, holdout = self._splitter.draw_holdout(train, val, size, adjusted, min_rows)
        return site.with_rows(self._table, {"train": train, "val": val, "holdout": holdout})

    def draw_fold(
        self, site: SiteSplits, splits: list[Split], fold: Fold, min_rows: int
    ) -> SiteSplits:
        """Take a fold's test rows out of these splits, which hold rows of this table."""
        if self._settings.time:
            assert isinstance(self._splitter, GroupSplitter)
            rows = np.concatenate([site.parts[split].rows for split in splits])
            return draw_forward_fold(site, fold, self._splitter.order_by_time(rows), min_rows)
        positions = np.arange(len(self.keys))
        classes = np.zeros_like(positions)
        if self._settings.task in ("classification", "survival"):
            classes = get_labels(self._table, positions)
        dealer = StratifiedDealer(
            groups=positions if self.groups is None else self.groups,
            names=self.keys[:, GROUP_KEY],
            classes=classes,
            seed=self._seed,
        )
        return draw_random_fold(site, splits, fold, dealer, min_rows)

    def require_training_rows(self, site: SiteSplits) -> None:
        """Refuse a site without any. Its validation rows, in contrast, may all lie elsewhere."""
        if len(site.parts["train"].rows):
            return
        fix = "add rows"
        if site.trusted and self.trusted is not None:
            fix = "mark some of its rows as trusted, not all"
        raise DataError(f"{self._table.label} leaves {site.agent.name} no training rows; {fix}")

    def _make_too_few_groups_error(self, agent: Agent, rows: Indices) -> DataError:
        table, settings = self._table, self._settings
        if self.groups is None:
            return DataError(f"{table.label} gives {agent.name} too few rows to split; add rows")
        count = len(np.unique(self.groups[rows]))
        return DataError(
            f"{table.label}: {describe_grouping(table, settings)} stay in one split, which leaves "
            f"{agent.name} {count} group{'s' * (count > 1)} of rows, too few to split; give it "
            f"more groups, or files for `val` and `test`{suggest_ungrouping(table, settings)}"
        )
