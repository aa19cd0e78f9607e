"""Which rows of which files each agent holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent
from dsbo_node.data.earlier_splits import EarlierSplits, RowKeys, SplitRecord
from dsbo_node.data.minimum_row_counts import (
    NO_MINIMUM,
    ROWS_FOR_ANY_FEATURES,
    SiteSize,
    adjust_random_split_sizes,
)
from dsbo_node.data.partition import (
    SPLITS,
    Indices,
    Split,
    draw_rows,
    hold_out,
    make_permutation,
    partition,
)
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoding import quantities
from dsbo_node.data.tables.issues import FileKey
from dsbo_node.data.tables.name_normalisation import key, ordered


@dataclass(frozen=True)
class TableRows:
    """These are some rows of a table, given by their positions in it."""

    table: TypedTable
    rows: Indices

    @classmethod
    def whole(cls, table: TypedTable) -> "TableRows":
        return cls(table, np.arange(len(table.row_numbers)))

    def subset(self, positions: Indices) -> "TableRows":
        return TableRows(self.table, self.rows[positions])


@dataclass(frozen=True)
class SiteSplits:
    """One agent's rows, by split."""

    agent: Agent
    parts: dict[Split, TableRows]
    trusted: bool  # whether the user chose the validation rows
    record: SplitRecord | None = None

    @property
    def size(self) -> SiteSize:
        train, val = self.parts["train"], self.parts["val"]
        table = train.table
        features = len(table.features) + (len(table.indexed.used[0]) if table.indexed else 0)
        if table.media is not None:
            features = ROWS_FOR_ANY_FEATURES
        return SiteSize(self.agent.name, len(train.rows), len(val.rows), features)

    @property
    def has_trusted_rows(self) -> bool:
        return self.trusted and len(self.parts["val"].rows) > 0

    def relying_on_others(self) -> "SiteSplits":
        """For when some site has trusted rows: unchecked ones then only train."""
        if self.trusted:
            return self
        train, val = self.parts["train"], self.parts["val"]
        parts: dict[Split, TableRows] = {
            "train": TableRows(train.table, np.union1d(train.rows, val.rows)),
            "val": TableRows(val.table, val.rows[:0]),
        }
        return SiteSplits(self.agent, self.parts | parts, trusted=True)

    def relying_on_itself(self, fraction: float, seed: int) -> "SiteSplits":
        """For when no site has: a random share of the training rows then validates."""
        if not self.trusted:
            return self
        train = self.parts["train"]
        staying, val = map(train.subset, hold_out(len(train.rows), fraction, seed))
        return SiteSplits(self.agent, self.parts | {"train": staying, "val": val}, trusted=False)

    def holding_out(self, fraction: float, seed: int, min_rows: int) -> "SiteSplits":
        """From the validation rows if the user chose them, since a score needs right labels."""
        if self.trusted:
            val = self.parts["val"]
            staying, held = map(val.subset, hold_out(len(val.rows), fraction, seed, min_rows))
            return replace(self, parts=self.parts | {"val": staying, "holdout": held})
        train = self.parts["train"]
        staying, held = map(train.subset, hold_out(len(train.rows), fraction, seed))
        drawn = replace(self, parts=self.parts | {"train": staying, "holdout": held})
        return drawn if min_rows == NO_MINIMUM else drawn._resized_for_small_numbers(seed)

    def _resized_for_small_numbers(self, seed: int) -> "SiteSplits":
        table, train = self.parts["train"].table, self.parts["train"].rows
        drawn: dict[Split, Indices] = {s: self.parts[s].rows for s in ("val", "holdout")}
        val, holdout = map(len, drawn.values())
        sizes = adjust_random_split_sizes(
            len(train) + val + holdout, val, holdout, self.size.features
        )
        wanted = dict(zip(drawn, sizes, strict=True))
        for split, rows in drawn.items():
            surplus, kept = draw_rows(len(rows), wanted[split], seed)
            drawn[split], train = rows[kept], np.union1d(train, rows[surplus])
        for split, rows in drawn.items():
            staying, added = draw_rows(len(train), wanted[split] - len(rows), seed)
            drawn[split], train = np.union1d(rows, train[added]), train[staying]
        drawn["train"] = train
        return replace(
            self, parts=self.parts | {s: TableRows(table, own) for s, own in drawn.items()}
        )

    def following(
        self, earlier: EarlierSplits | None, keys_of: Callable[[TypedTable], RowKeys]
    ) -> "SiteSplits":
        """Keep the rows in an earlier run's splits, if there is one, and record where they are."""
        keys = {split: keys_of(part.table)[part.rows] for split, part in self.parts.items()}
        if earlier is None:
            return replace(self, record=SplitRecord.of(keys))
        groups: list[list[Split]] = (
            [["train"], ["val", "holdout"]] if self.trusted else [["train", "val", "holdout"]]
        )
        if self.parts["test"].table.row_numbers is self.parts["train"].table.row_numbers:
            groups[0].append("test")
        else:
            groups.append(["test"])
        positions, record = earlier.follow(keys, groups)
        parts = dict(self.parts)
        for group in groups:
            rows = np.concatenate([parts[split].rows for split in group])
            parts |= {s: TableRows(parts[s].table, np.sort(rows[positions[s]])) for s in group}
        return replace(self, parts=parts, record=record)


def partition_tables(
    tables: Mapping[FileKey, TypedTable],
    settings: TableData,
    run: Run,
    agents: Sequence[Agent],
    everyone: Sequence[str],
) -> list[SiteSplits]:
    def parts_of(node: str | None) -> dict[Split, TableRows]:
        own = {split: tables[node, split] for split in SPLITS if (node, split) in tables}
        return {split: TableRows.whole(table) for split, table in own.items()}

    if settings.train:
        return _divide(parts_of(None), settings, list(everyone), agents, run.seed)
    return [
        SiteSplits(agent, _complete(parts, settings, run.seed, agent.name), _chosen(parts))
        for agent in agents
        for parts in [parts_of(agent.name)]
    ]


def _chosen(parts: dict[Split, TableRows]) -> bool:
    return "val" in parts or parts["train"].table.trusted is not None


def _complete(
    parts: dict[Split, TableRows], settings: TableData, seed: int, owner: str
) -> dict[Split, TableRows]:
    """Take the splits that no file gives out of the training rows."""
    table, rows = parts["train"].table, parts["train"].rows
    taken: dict[Split, Indices] = {}
    if "val" not in parts and table.trusted is not None:
        taken["val"], rows = rows[table.trusted[rows]], rows[~table.trusted[rows]]
    rows, total = rows[make_permutation(len(rows), seed, len(SPLITS))], len(rows)
    if "test" not in parts:
        taken["test"], rows = np.split(rows, [round(settings.test_fraction * total)])
    if "val" not in parts and "val" not in taken:
        taken["val"], rows = np.split(rows, [max(1, round(settings.val_fraction * total))])
    taken["train"] = rows
    whole = parts | {split: TableRows(table, np.sort(rows)) for split, rows in taken.items()}
    if not len(whole["train"].rows):  # validation rows may all lie at other sites
        fix = "add rows" if table.trusted is None else "mark some of its rows as trusted, not all"
        raise DataError(f"{table.path} leaves {owner} no training rows; {fix}")
    return whole


def _divide(
    parts: dict[Split, TableRows],
    settings: TableData,
    names: list[str],
    agents: Sequence[Agent],
    seed: int,
) -> list[SiteSplits]:
    """One set of files among all agents, for an experiment."""
    train = parts["train"]
    if train.table.trusted is not None and not train.table.trusted.any():
        parts = parts | {"train": TableRows(replace(train.table, trusted=None), train.rows)}
    trusted = _chosen(parts)
    by_column = settings.partition == "by-column"
    if not by_column:
        parts = _complete(parts, settings, seed, "the agents")
    shares = {
        split: _by_site(part, names, settings)
        if by_column
        else [
            part.rows[rows] for rows in partition(_labels(part), split, settings, len(names), seed)
        ]
        for split, part in parts.items()
    }
    holdings = []
    for agent in agents:
        own = {
            split: TableRows(parts[split].table, rows[agent.index])
            for split, rows in shares.items()
        }
        holdings.append(SiteSplits(agent, _complete(own, settings, seed, agent.name), trusted))
    return holdings


def _labels(part: TableRows) -> np.ndarray:
    target = part.table.target
    assert target is not None
    if not isinstance(target, CategoricalColumn):
        return quantities(target, part.rows)
    rank = {level.casefold(): number for number, level in enumerate(ordered(target.levels))}
    return np.array([rank[level.casefold()] for level in target.levels])[target.codes[part.rows]]


def _by_site(part: TableRows, names: list[str], settings: TableData) -> list[Indices]:
    """Values that are nodes' names go to those nodes; others go to the nodes in sorted order."""
    table, sites = part.table, part.table.sites
    if sites is None:
        raise DataError(f"{table.path} has no column '{settings.site}', which data.site needs")
    if (sites.codes < 0).any():
        row = table.row_numbers[sites.codes.argmin()]
        raise DataError(f"{table.path}, row {row}, column '{settings.site}': name a site")
    found = sites.present()
    named = {key(site) for site in found} <= set(map(key, names))
    if not named and len(found) != len(names):
        raise DataError(
            f"{table.path}: column '{settings.site}' has {len(found)} sites "
            f"({join_limited(found)}) but the topology has {len(names)} nodes; make them equal"
        )
    node = {key(site): number for number, site in enumerate(names if named else found)}
    owners = np.array([node.get(key(level), -1) for level in sites.levels])[sites.codes]
    counts = np.bincount(owners, minlength=len(names))
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])
