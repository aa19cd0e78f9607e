"""Which rows of which files each agent holds."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.partition import SPLITS, Indices, Split, hold_out, partition, shuffled
from dsbo_node.data.rows import Agent
from dsbo_node.data.tables.cells import Categories
from dsbo_node.data.tables.fields import quantities
from dsbo_node.data.tables.findings import FileKey
from dsbo_node.data.tables.sheet import Sheet
from dsbo_node.data.tables.spelling import key, ordered
from dsbo_node.errors import DataError, some


@dataclass(frozen=True)
class Part:
    sheet: Sheet
    rows: Indices

    @classmethod
    def whole(cls, sheet: Sheet) -> "Part":
        return cls(sheet, np.arange(len(sheet.numbers)))

    def subset(self, positions: Indices) -> "Part":
        return Part(self.sheet, self.rows[positions])

    def digest(self) -> str:
        """Of the cells that a model could learn from, however the file spells or orders columns."""
        sheet, hashed = self.sheet, hashlib.sha256()
        features = [sheet.features[name] for name in sorted(sheet.features)]
        for column in (*features, sheet.target, sheet.sources):
            if isinstance(column, Categories):
                levels = [zlib.crc32(level.casefold().encode()) for level in column.levels]
                hashed.update(np.array([*levels, -1])[column.codes[self.rows]].tobytes())
            elif column is not None:
                hashed.update(np.nan_to_num(quantities(column, self.rows), nan=np.inf).tobytes())
        return hashed.hexdigest()


@dataclass(frozen=True)
class Holding:
    """One agent's rows, by split."""

    agent: Agent
    parts: dict[Split, Part]
    trusted: bool  # whether the user chose the validation rows

    @property
    def has_trusted_rows(self) -> bool:
        return self.trusted and len(self.parts["val"].rows) > 0

    def relying_on_others(self) -> "Holding":
        """For when some site has trusted rows: unchecked ones then only train."""
        if self.trusted:
            return self
        train, val = self.parts["train"], self.parts["val"]
        parts: dict[Split, Part] = {
            "train": Part(train.sheet, np.union1d(train.rows, val.rows)),
            "val": Part(val.sheet, val.rows[:0]),
        }
        return Holding(self.agent, self.parts | parts, trusted=True)

    def relying_on_itself(self, fraction: float, seed: int) -> "Holding":
        """For when no site has: a random share of the training rows then validates."""
        if not self.trusted:
            return self
        train = self.parts["train"]
        staying, val = map(train.subset, hold_out(len(train.rows), fraction, seed))
        return Holding(self.agent, self.parts | {"train": staying, "val": val}, trusted=False)

    def holding_out(self, fraction: float, seed: int) -> "Holding":
        """From the validation rows if the user chose them, since a score needs right labels."""
        split: Split = "val" if self.trusted else "train"
        part = self.parts[split]
        staying, held = map(part.subset, hold_out(len(part.rows), fraction, seed))
        return replace(self, parts=self.parts | {split: staying, "holdout": held})


def deal(
    sheets: Mapping[FileKey, Sheet],
    settings: TableData,
    run: Run,
    agents: Sequence[Agent],
    everyone: Sequence[str],
) -> list[Holding]:
    def parts_of(node: str | None) -> dict[Split, Part]:
        own = {split: sheets[node, split] for split in SPLITS if (node, split) in sheets}
        return {split: Part.whole(sheet) for split, sheet in own.items()}

    if settings.train:
        return _divide(parts_of(None), settings, list(everyone), agents, run.seed)
    return [
        Holding(agent, _complete(parts, settings, run.seed, agent.name), _chosen(parts))
        for agent in agents
        for parts in [parts_of(agent.name)]
    ]


def _chosen(parts: dict[Split, Part]) -> bool:
    return "val" in parts or parts["train"].sheet.trusted is not None


def _complete(
    parts: dict[Split, Part], settings: TableData, seed: int, owner: str
) -> dict[Split, Part]:
    """Take the splits that no file gives out of the training rows."""
    sheet, rows = parts["train"].sheet, parts["train"].rows
    taken: dict[Split, Indices] = {}
    if "val" not in parts and sheet.trusted is not None:
        taken["val"], rows = rows[sheet.trusted[rows]], rows[~sheet.trusted[rows]]
    rows, total = rows[shuffled(len(rows), seed, len(SPLITS))], len(rows)
    if "test" not in parts:
        taken["test"], rows = np.split(rows, [round(settings.test_fraction * total)])
    if "val" not in parts and "val" not in taken:
        taken["val"], rows = np.split(rows, [max(1, round(settings.val_fraction * total))])
    taken["train"] = rows
    whole = parts | {split: Part(sheet, np.sort(rows)) for split, rows in taken.items()}
    if not len(whole["train"].rows):  # validation rows may all lie at other sites
        fix = "add rows" if sheet.trusted is None else "mark some of its rows as trusted, not all"
        raise DataError(f"{sheet.path} leaves {owner} no training rows; {fix}")
    return whole


def _divide(
    parts: dict[Split, Part],
    settings: TableData,
    names: list[str],
    agents: Sequence[Agent],
    seed: int,
) -> list[Holding]:
    """One set of files among all agents, for an experiment."""
    train = parts["train"]
    if train.sheet.trusted is not None and not train.sheet.trusted.any():
        parts = parts | {"train": Part(replace(train.sheet, trusted=None), train.rows)}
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
        own = {split: Part(parts[split].sheet, rows[agent.index]) for split, rows in shares.items()}
        holdings.append(Holding(agent, _complete(own, settings, seed, agent.name), trusted))
    return holdings


def _labels(part: Part) -> np.ndarray:
    target = part.sheet.target
    assert target is not None
    if not isinstance(target, Categories):
        return quantities(target, part.rows)
    rank = {level.casefold(): number for number, level in enumerate(ordered(target.levels))}
    return np.array([rank[level.casefold()] for level in target.levels])[target.codes[part.rows]]


def _by_site(part: Part, names: list[str], settings: TableData) -> list[Indices]:
    """Values that are nodes' names go to those nodes; others go to the nodes in sorted order."""
    sheet, sites = part.sheet, part.sheet.sites
    if sites is None:
        raise DataError(f"{sheet.path} has no column '{settings.site}', which data.site needs")
    if (sites.codes < 0).any():
        row = sheet.numbers[sites.codes.argmin()]
        raise DataError(f"{sheet.path}, row {row}, column '{settings.site}': name a site")
    found = sites.present()
    named = {key(site) for site in found} <= set(map(key, names))
    if not named and len(found) != len(names):
        raise DataError(
            f"{sheet.path}: column '{settings.site}' has {len(found)} sites ({some(found)}) but "
            f"the topology has {len(names)} nodes; make them equal"
        )
    node = {key(site): number for number, site in enumerate(names if named else found)}
    owners = np.array([node.get(key(level), -1) for level in sites.levels])[sites.codes]
    counts = np.bincount(owners, minlength=len(names))
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])
