"""This module gives each row of a run's tables its site and its split.

That takes two stages, because the sites must agree on something in between:

1. A site draws from its training file the test and the validation rows that no file gives.
2. Once it knows whether any site has trusted rows, and the minimum of the rule for small numbers,
   it draws the held-out rows. Last, after `init_from`, rows return to their earlier splits. In a
   fold of a cross-validation, the fold's test rows are set aside instead.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dsbo_node.common.errors import DataError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent, number_agents
from dsbo_node.data.earlier_splits import EarlierSplits, SplitRecord
from dsbo_node.data.partition import SPLITS, Indices, Split
from dsbo_node.data.tables.columns.column_types import Mask
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import FileKey
from dsbo_node.data.tables.splits.folds import leave_out_groups_of, list_tested_splits
from dsbo_node.data.tables.splits.groups import (
    describe_grouping,
    require_single_rows,
    suggest_ungrouping,
)
from dsbo_node.data.tables.splits.partitioning import find_named_nodes, partition_rows
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows
from dsbo_node.data.tables.splits.split_overlap_check import (
    require_different_groups,
    require_different_rows,
)
from dsbo_node.data.tables.splits.table_splitter import TableSplitter

_ALL_AGENTS = Agent(index=0, count=1, name="the agents")


class SplitAssigner:
    """An assigner makes the first stage when it is created, and the second at each `assign`.

    Args:
        tables: The files of the held sites, or the files that are divided among all nodes.
        agents: The sites that this process holds.
        everyone: The names of all nodes.
        protects_each_row: Whether a guarantee is given for each row. A person may then have only
            one row.
    """

    def __init__(
        self,
        *,
        tables: Mapping[FileKey, TypedTable],
        run: Run,
        settings: TableData,
        agents: Sequence[Agent],
        everyone: Sequence[str],
        protects_each_row: bool,
        warn: Warn,
    ) -> None:
        self._run = run
        self._settings = settings
        self._tables = tables
        self._splitters_by_id: dict[int, TableSplitter] = {}
        for (site, split), table in tables.items():
            if protects_each_row:
                require_single_rows(table, settings)
            self._splitters_by_id[id(table)] = TableSplitter(table, settings, run.seed)
            if split == "train":
                self._require_times(table)
                if (site, "val") not in tables:
                    self._check_trusted_groups(table, site, warn)
            elif split == "val" and settings.group and table.groups is None:
                raise DataError(
                    f"{table.label} has no column '{settings.group}', which data.group needs "
                    "because rows are held out of this file; add the column"
                )
        keys = {file: self._get_splitter(table).keys for file, table in tables.items()}
        require_different_rows(tables, keys)
        require_different_groups(tables, settings)

        # This has the rows of all nodes, if their splits must be drawn together.
        self._pooled: SiteSplits | None = None
        self._held_names = {agent.name for agent in agents}
        self._assigned: list[SiteSplits] = []
        if settings.train:
            if run.fold:  # Each node counts the levels in the rows that any node fits.
                agents = number_agents(everyone, everyone)
            self._sites = self._divide_files(agents, everyone)
        else:
            self._sites = [self._split_own_files(agent) for agent in agents]

    def has_trusted_rows(self, sites: Collection[str]) -> bool:
        """Say whether any held site of these names has validation rows that its user chose."""
        return any(site.has_trusted_rows for site in self._sites if site.agent.name in sites)

    def find_held_rows(self, table: TypedTable) -> Indices:
        """Return the rows of a table that the held sites have, in any split."""
        is_held = np.zeros(len(table.row_numbers), bool)
        for site in self._sites:
            for part in site.parts.values():
                if part.table is table and site.agent.name in self._held_names:
                    is_held[part.rows] = True
        return np.flatnonzero(is_held)

    def find_fitted_rows(self, table: TypedTable) -> Mask:
        """Return which rows of a table have any part in a fold's model, after `assign`."""
        is_fitted = np.zeros(len(table.row_numbers), bool)
        for site in self._assigned:
            for split, part in site.parts.items():
                if part.table is table and split != "test":
                    is_fitted[part.rows] = True
        return is_fitted

    def assign(
        self, *, some_are_trusted: bool | None, min_rows: int, earlier: Mapping[str, EarlierSplits]
    ) -> list[SiteSplits]:
        """Return the held sites' final splits.

        Args:
            some_are_trusted: Whether any site has trusted rows, or None if the problem needs none.
            min_rows: The minimum of the rule for small numbers.
            earlier: By site, the splits in the run that this one starts from.
        """
        if self._pooled is None:
            sites = [self._finish(site, some_are_trusted, min_rows) for site in self._sites]
        else:
            sites = self._share_splits(self._finish(self._pooled, some_are_trusted, min_rows))
        self._assigned = self._leave_out_site(sites)
        sites = [site for site in self._assigned if site.agent.name in self._held_names]
        sites = [self._record_splits(site, earlier.get(site.agent.name)) for site in sites]
        return [replace(site, groups=self._get_groups(site)) for site in sites]

    def _finish(self, site: SiteSplits, some_are_trusted: bool | None, min_rows: int) -> SiteSplits:
        """Draw the held-out rows, and then the test rows of a fold."""
        site = self._hold_out(site, some_are_trusted, min_rows)
        fold = self._run.fold
        if not fold or fold.site:
            return site
        splits = list_tested_splits(site, self._run.problem.needs_trusted_rows)
        splitter = self._get_splitter(site.parts[splits[0]].table)
        return splitter.draw_fold(site, splits, fold, min_rows)

    def _leave_out_site(self, sites: list[SiteSplits]) -> list[SiteSplits]:
        """Remove a fold's left-out site from a divided file, and all groups that it has rows of."""
        name = self._run.fold.site if self._run.fold else None
        left_out = next((site for site in sites if site.agent.name == name), None)
        if left_out is None:
            return sites
        others = [site for site in sites if site is not left_out]
        groups = self._get_splitter(left_out.parts["train"].table).groups
        if groups is None:
            return others
        return [leave_out_groups_of(left_out, site, groups) for site in others]

    def _get_groups(self, site: SiteSplits) -> dict[Split, Indices]:
        found = {split: self._get_splitter(part.table).groups for split, part in site.parts.items()}
        return {split: groups for split, groups in found.items() if groups is not None}

    def _get_splitter(self, table: TypedTable) -> TableSplitter:
        return self._splitters_by_id[id(table)]

    def _get_files(self, node: str | None) -> dict[Split, TableRows]:
        given = [split for split in SPLITS if (node, split) in self._tables]
        return {split: TableRows.whole(self._tables[node, split]) for split in given}

    def _require_times(self, table: TypedTable) -> None:
        if table.times is not None and np.isnan(table.times).all():
            raise DataError(
                f"{table.label}, column '{self._settings.time}': no row has a time, so none is the "
                "latest; fill the column in, or remove data.time"
            )

    def _check_trusted_groups(self, table: TypedTable, site: str | None, warn: Warn) -> None:
        """Tell of trusted rows that must train because their group has unchecked rows too."""
        validating = self._get_splitter(table).trusted
        if table.trusted is None or validating is None:
            return
        lost = np.flatnonzero(table.trusted & ~validating)
        if not len(lost):
            return
        cause = (
            f"{table.label}: {describe_grouping(table, self._settings)} stay in one split, and "
            f"{len(lost):,} of the {table.trusted.sum():,} trusted rows belong with unchecked "
            f"ones, such as row {table.row_numbers[lost[0]]}"
        )
        fix = "check and mark the other rows of those groups too, or leave them out of the file"
        if len(lost) > validating.sum():
            raise DataError(f"{cause}; {fix}{suggest_ungrouping(table, self._settings)}")
        message = f"{cause}, so they only train; for them to validate, {fix}"
        warn(RunWarning(WarningKind.PARTLY_TRUSTED_GROUPS, message, site))

    def _split_own_files(self, agent: Agent) -> SiteSplits:
        files = self._get_files(agent.name)
        splitter = self._get_splitter(files["train"].table)
        trusted = "val" in files or splitter.trusted is not None
        return splitter.draw_test_and_val(agent, files, trusted)

    def _divide_files(self, agents: Sequence[Agent], everyone: Sequence[str]) -> list[SiteSplits]:
        """Divide the files under `data` among all nodes, and return the held ones' shares."""
        files = self._get_files(None)
        table = files["train"].table
        splitter = self._get_splitter(table)
        trusted = "val" in files or bool(splitter.trusted is not None and splitter.trusted.any())

        if self._settings.partition != "by-column":
            whole = splitter.draw_test_and_val(_ALL_AGENTS, files, trusted)
            # Each node has rows of all times, so the latest must be found among all nodes' rows.
            self._pooled = whole if self._settings.time else None
        elif any(
            self._has_groups_at_several_nodes(part.table, everyone) for part in files.values()
        ):
            whole = self._pooled = splitter.draw_test_and_val(_ALL_AGENTS, files, trusted)
        else:  # Each node splits its rows as it would split a file of its own.
            shares = self._partition(files, agents, everyone)
            return [splitter.draw_test_and_val(agent, own, trusted) for agent, own in shares]

        sites = []
        for agent, own in self._partition(whole.parts, agents, everyone):
            site = SiteSplits(agent, own, trusted)
            splitter.require_training_rows(site)
            sites.append(site.with_rows(table, {"train": np.sort(own["train"].rows)}))
        return sites

    def _has_groups_at_several_nodes(self, table: TypedTable, everyone: Sequence[str]) -> bool:
        groups = self._get_splitter(table).groups
        if groups is None:
            return False
        nodes = find_named_nodes(table, self._settings, everyone)
        return bool((nodes != nodes[groups]).any())

    def _partition(
        self, parts: Mapping[Split, TableRows], agents: Sequence[Agent], everyone: Sequence[str]
    ) -> list[tuple[Agent, dict[Split, TableRows]]]:
        shares: list[tuple[Agent, dict[Split, TableRows]]] = [(agent, {}) for agent in agents]
        for split, part in parts.items():
            rows_by_node = partition_rows(
                part,
                split,
                groups=self._get_splitter(part.table).groups,
                settings=self._settings,
                nodes=everyone,
                seed=self._run.seed,
            )
            for agent, own in shares:
                own[split] = TableRows(part.table, rows_by_node[agent.index])
        return shares

    def _hold_out(
        self, site: SiteSplits, some_are_trusted: bool | None, min_rows: int
    ) -> SiteSplits:
        """Settle which rows validate, and then draw the held-out ones."""
        train, val = site.parts["train"], site.parts["val"]
        if some_are_trusted and not site.trusted:  # Its unchecked rows then only train.
            rows = np.union1d(train.rows, val.rows)
            site = site.with_rows(train.table, {"train": rows, "val": rows[:0]})
            site = replace(site, trusted=True)
        elif some_are_trusted is False and site.trusted:
            site = self._get_splitter(train.table).draw_val(site)

        fraction = self._run.holdout_fraction(site.trusted, site.agent.name)
        splitter = self._get_splitter(site.parts["val"].table)
        if site.trusted:
            return splitter.hold_out_trusted_rows(site, fraction, min_rows)
        return splitter.hold_out_training_rows(site, fraction, min_rows)

    def _share_splits(self, pooled: SiteSplits) -> list[SiteSplits]:
        """Return the held sites, with each of their rows in the split that it has in `pooled`."""
        is_in_split = {}
        for split, part in pooled.parts.items():
            is_in_split[split] = np.zeros(len(part.table.row_numbers), bool)
            is_in_split[split][part.rows] = True
        sites = []
        for site in self._sites:
            parts = {}
            for split, part in pooled.parts.items():
                held = [own.rows for own in site.parts.values() if own.table is part.table]
                rows = np.sort(np.concatenate([part.rows[:0], *held]))
                parts[split] = TableRows(part.table, rows[is_in_split[split][rows]])
            shared = SiteSplits(site.agent, parts, pooled.trusted)
            if not self._run.holdout_fraction(pooled.trusted, site.agent.name):
                rows = np.union1d(parts["val"].rows, parts["holdout"].rows)
                shared = shared.with_rows(parts["val"].table, {"val": rows, "holdout": rows[:0]})
            self._get_splitter(parts["train"].table).require_training_rows(shared)
            sites.append(shared)
        return sites

    def _record_splits(self, site: SiteSplits, earlier: EarlierSplits | None) -> SiteSplits:
        """Keep the rows in an earlier run's splits, if there is one, and record where they are."""
        keys = {
            split: self._get_splitter(part.table).keys[part.rows]
            for split, part in site.parts.items()
        }
        if earlier is None:
            return replace(site, record=SplitRecord.of(keys))

        pools: list[list[Split]] = [["train", "val", "holdout"]]
        if site.trusted:
            pools = [["train"], ["val", "holdout"]]
        if site.parts["test"].table is site.parts["train"].table:
            pools[0].append("test")
        else:
            pools.append(["test"])
        groups = {}
        for split, part in site.parts.items():
            of_table = self._get_splitter(part.table).groups
            groups[split] = part.rows if of_table is None else of_table[part.rows]

        is_by_time = self._settings.time is not None
        positions, record = earlier.follow(keys, pools, groups, keeps_splits=not is_by_time)
        for pool in pools:
            rows = np.concatenate([site.parts[split].rows for split in pool])
            followed = {split: np.sort(rows[positions[split]]) for split in pool}
            site = site.with_rows(site.parts[pool[0]].table, followed)
        return replace(site, record=record)
