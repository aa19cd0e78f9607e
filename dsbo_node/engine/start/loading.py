"""Loads the rows of the agents that this process holds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import torch

from dsbo_node.config.data import ImageData, SyntheticData, TableData
from dsbo_node.config.features import Feature
from dsbo_node.config.run import Run
from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.hashing import Purpose, hashed, uniform
from dsbo_node.data.images import load_images
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.rows import (
    Agent,
    Data,
    Rows,
    SourcedData,
    agents_of,
    no_rows,
    placed,
    with_origin,
)
from dsbo_node.data.small_numbers import (
    MIN_ROWS,
    NO_MINIMUM,
    SiteSize,
    refusal_of_sites,
    refusal_without_validation_rows,
    rows_allowed,
)
from dsbo_node.data.synthetic import load_synthetic
from dsbo_node.data.tensor_bytes import bytes_of
from dsbo_node.engine.numerics import describe_numerics
from dsbo_node.engine.start.founding import Founding
from dsbo_node.engine.start.own_overlap import require_different_rows
from dsbo_node.engine.start.own_rows import load_own_rows
from dsbo_node.engine.start.private_coverage import require_plain_rows
from dsbo_node.engine.start.setup import scored_rows
from dsbo_node.engine.start.splitting import size_of, with_splits
from dsbo_node.errors import SettingError
from dsbo_node.plan import Plan
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.curator import Curator
from dsbo_node.privacy.ledger import PrivacyLedger, SiteRows
from dsbo_node.problems.attributes import OwnAttributes
from dsbo_node.problems.problem import Problem
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.summaries.base import Merge, join_all, merge_alone
from dsbo_node.summaries.rows import NoisedRowCounts, RowCounts


class Loader:
    """Reads files once. What needs the other sites waits for `agree`.

    A real node raises its `refusal` under the rule for small numbers. The simulator only keeps it,
    and then goes without that rule.
    """

    def __init__(
        self,
        plan: Plan,
        problem: Problem,
        held: range,
        warn: Warn,
        ledger: PrivacyLedger | None = None,
        is_real_node: bool = False,
    ) -> None:
        run, self._everyone = plan.run, plan.everyone
        self.agents = agents = agents_of(plan.graph.names[held.start : held.stop], plan.everyone)
        self._run, self._ledger, self._plan = run, ledger, plan
        self.curators: dict[str, Curator] = {}  # under `privacy`, from the first `agree` on
        self.refusal: SettingError | None = None
        self._is_real_node, self._warn = is_real_node, warn
        self._sizes: list[SiteSize] = []
        self._loaded: list[Data] = []
        self._split_rows: list[SourcedData] = []
        self._prepared: list[SourcedData] = []
        self._counts: dict[str, RowCounts] = {}
        self._census = RowCounts()
        self._tables = None
        match run.data:
            case TableData():
                from dsbo_node.data.tables.source import TableSource  # imports Arrow

                self._tables = TableSource(run, run.data, agents, plan.everyone, warn)
            case SyntheticData():
                self._loaded = load_synthetic(run.data, agents, run.seed)
            case ImageData():
                self._loaded = load_images(run.data, agents, run.seed)
            case _:
                attributes = OwnAttributes(problem)
                for agent in agents:
                    self._loaded.append(load_own_rows(problem, agent, run.seed, run.device))
                    attributes.require_unchanged("load")
                if run.privacy:
                    require_plain_rows(self._loaded)
                for agent, data in zip(agents, self._loaded, strict=True):
                    require_different_rows(with_origin(data), agent, bool(run.privacy))

    @property
    def min_rows(self) -> int:
        """The fewest rows of which a statistic may be sent. It is known after `split`."""
        return NO_MINIMUM if self._run.privacy or self.refusal else MIN_ROWS

    def split(
        self,
        merge: Merge,
        founding: Founding,
        founders: Collection[str],
        earlier: Mapping[str, EarlierSplits],
    ) -> None:
        """Give each row its split. Nothing but a flag has been sent if a site is then refused."""

        def split_for(min_rows: int) -> None:
            if tables := self._tables:
                founding.some_are_trusted = tables.split(
                    merge, founders, founding.some_are_trusted, min_rows, earlier
                )
                self._sizes = tables.sizes()
            elif self._loaded:
                self._split_rows = [
                    with_splits(with_origin(data), a, self._run, min_rows, earlier.get(a.name))
                    for a, data in zip(self.agents, self._loaded, strict=True)
                ]
                self._sizes = list(map(size_of, self._split_rows, self.agents))

        split_for(first_try := founding.min_rows or self.min_rows)
        self._apply_rule_for_small_numbers()
        founding.min_rows = founding.min_rows or self.min_rows
        if founding.min_rows != first_try:
            split_for(founding.min_rows)

    def _apply_rule_for_small_numbers(self) -> None:
        if self.min_rows == NO_MINIMUM:
            return
        self.refusal = refusal_of_sites(self._sizes, self._run.eval_rows)
        if self.refusal and self._is_real_node:
            raise self.refusal
        # A real node hears of the other sites' validation rows only later.
        if not self._is_real_node and all(site.val < MIN_ROWS for site in self._sizes):
            self.refusal = self.refusal or refusal_without_validation_rows()
        for site in self._sizes:
            if 0 < site.val < self.min_rows:
                message = (
                    f"{site.name} has fewer than {MIN_ROWS} validation rows, so they tune nothing, "
                    "and only the site itself sees their scores"
                )
                self._warn(RunWarning(WarningKind.FEW_VALIDATION_ROWS, message, site.name))

    def agree(self, merge: Merge, founding: Founding, founders: Collection[str]) -> None:
        """Fills in what `founding` lacks, from the rows of `founders`.

        Call `split` first. Both are called after every recovery too, since a restarted site needs
        the others' part.
        """
        if not self._run.data:
            self._loaded = []
            self._appoint_curators(lambda: _site_rows(self._split_rows))
            return
        if tables := self._tables:
            self._appoint_curators(tables.site_rows)
            if self.curators:  # other founders may have moved the rows between the splits
                for curator, rows in zip(self.curators.values(), tables.site_rows(), strict=True):
                    curator.require_same_rows(rows)
            is_warm_start = founding.row_counts is None and self._run.init_from is not None
            tables.agree(
                merge,
                founders,
                schema=founding.schema,
                sources=founding.sources,
                is_warm_start=is_warm_start,
                curators=self.curators,
                checked_sites=founding.checked_sites,
            )
            founding.schema, founding.sources = tables.schema.to_json(), tables.source_names
        if not self._counts:
            self._prepared, self._loaded, self._split_rows = self._prepare(), [], []
            self._appoint_curators(lambda: _site_rows(self._prepared))
            for curator in self.curators.values():
                curator.rely_on(founding.some_are_trusted, founding.schema, founding.sources)
            self._counts = {
                a.name: _count(d, self._run, self.min_rows)
                for a, d in zip(self.agents, self._prepared, strict=True)
            }
        if founding.row_counts is None:
            founding.row_counts = self._agree_on_row_counts(merge, founders)
        self._census = founding.row_counts

    def _agree_on_row_counts(self, merge: Merge, founders: Collection[str]) -> RowCounts:
        exact = {name: counts for name, counts in self._counts.items() if name in founders}
        if not self.curators:
            return merge(join_all(exact.values()))
        noised = (_noised(counts, self.curators[name]) for name, counts in exact.items())
        return merge(join_all(noised)).to_row_counts()

    def _appoint_curators(self, site_rows: Callable[[], Sequence[SiteRows]]) -> None:
        if self._ledger is None or self.curators:
            return
        # Nodes may be added to a run or removed from it, together with their weights.
        settings = {
            key: value
            for key, value in self._plan.identity().items()
            if key != "topology" and not key.startswith("weighting.")
        }
        numerics = describe_numerics(self._run)
        for agent, rows in zip(self.agents, site_rows(), strict=True):
            curator = Curator(self._ledger, self._run, settings, agent.name, rows)
            curator.rely_on(numerics)  # or the same noise would be added to sums rounded otherwise
            self.curators[agent.name] = curator

    def _prepare(self) -> list[SourcedData]:
        run = self._run
        loaded = self._tables.encode() if self._tables else self._split_rows
        return [
            _with_sources(_with_label_noise(data, agent, run), agent, self._everyone, run)
            for agent, data in zip(self.agents, loaded, strict=True)
        ]

    def describe_alone(self) -> str:
        """Split the rows as if there were no other sites, and say how many there are."""
        self.split(merge_alone, Founding(), [agent.name for agent in self.agents], {})
        return "; ".join(f"{s.train:,} training and {s.val:,} validation rows" for s in self._sizes)

    def names_sent(self) -> tuple[list[str], dict[str, list[str]]]:
        """See `TableSource.names_sent`."""
        return self._tables.names_sent() if self._tables else ([], {})

    def take(self) -> list[Data]:
        """Once: the rows are handed over, not kept."""
        for curator in self.curators.values():
            curator.rely_on(astuple(self._census))
        loaded = self._split_rows or [
            replace(data, origin=replace(data.origin, census=self._census))
            for data in self._prepared
        ]
        self._split_rows, self._prepared = [], []
        return [_placed(data, self._run.device) for data in loaded]


def _site_rows(loaded: Sequence[Data]) -> list[SiteRows]:
    def describe(data: Data) -> SiteRows:
        splits = {split: getattr(data, split, None) for split in (*SPLITS, "holdout")}
        return SiteRows.of(
            {split: (len(rows[0]), map(bytes_of, rows)) for split, rows in splits.items() if rows}
        )

    return [describe(data) for data in loaded]


def _count(data: SourcedData, run: Run, min_rows: int) -> RowCounts:
    def by_class(*splits: Rows | None) -> list[int]:
        labels = torch.cat([rows[-1] for rows in splits if rows])
        return labels.bincount(minlength=len(data.classes)).tolist() if data.classes else []

    val, held_out = (
        rows_allowed(len(r[0]), min_rows) if r else 0 for r in (data.val, data.holdout)
    )
    features = data.train[0]
    squares = float(features.values().double().square().sum()) if features.is_sparse else 0.0
    # Scores have counts by class too. Any rows that only these counts cover must not be few.
    others = [
        rows
        for rows in (data.val, data.holdout)
        if rows and len(rows[0]) >= min_rows
        if not 0 < len(rows[0]) - (scored_rows(run, bool(data.origin.lazy)) or 0) < min_rows
    ]
    but_test = by_class(data.train, *others)
    return RowCounts(
        agents=1,
        train=len(features),
        val=val,
        holdout=held_out,
        by_class=tuple(by_class(data.train)),
        by_class_but_test=tuple(but_test),
        squares=squares,
    )


def _noised(exact: RowCounts, curator: Curator) -> NoisedRowCounts:
    """Keep the public counts, and add noise to those of the training rows' classes.

    No class's count is left far below its noise, since its weight would then be far too large.
    """
    by_class = []
    if exact.by_class:
        noised = curator.noised_counts(Use.CLASSES, np.array(exact.by_class), columns=["class"])
        fewest = max(curator.deviation_of_counts(Use.CLASSES, columns=1) / 2, 1)
        by_class = [round(max(count, fewest)) for count in noised.tolist()]
    return NoisedRowCounts(
        agents=exact.agents,
        train=exact.train,
        val=exact.val,
        holdout=exact.holdout,
        by_class=tuple(by_class),
    )


def _with_sources(data: SourcedData, agent: Agent, names: tuple[str, ...], run: Run) -> SourcedData:
    """Where no column names the sources, each site is one."""
    if not run.problem.supports(Feature.SOURCES) or data.origin.sources:
        return data
    marked: dict[str, Any] = {
        split: (rows[0], torch.full((len(rows[0]),), agent.index), rows[-1])
        for split in (*SPLITS, "holdout")
        if (rows := getattr(data, split))
    }
    return replace(data, origin=replace(data.origin, sources=names), **marked)


def _with_label_noise(data: SourcedData, agent: Agent, run: Run) -> SourcedData:
    """Redraws a share of the training labels from all classes, so some land where they were."""
    if not (run.data and run.data.label_noise and data.classes):
        return data
    *inputs, labels = data.train
    chance, draw = (
        uniform(hashed(run.seed, Purpose.LABEL_NOISE, use, agent.index, np.arange(len(labels))))
        for use in range(2)
    )
    redrawn = torch.from_numpy(draw * len(data.classes)).long()
    noisy = torch.where(torch.from_numpy(chance < run.data.label_noise), redrawn, labels)
    origin = replace(data.origin, true_labels=labels, trusted=True)
    return replace(data, train=(*inputs, noisy), origin=origin)


def _placed(data: Data, device: str) -> Data:
    train, val = placed(data.train, device), placed(data.val, device)
    if isinstance(data, SourcedData) and data.holdout:
        data = replace(data, holdout=placed(data.holdout, device))
    return replace(data, train=train, val=val, test=placed(data.test or no_rows(val), device))
