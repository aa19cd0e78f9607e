"""Tables as a source of data."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dsbo_node.common.run_warnings import Warn
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import (
    Agent,
    DataInfo,
    DataWithInfo,
    LazyRowLoaders,
    Rows,
    SplitContents,
    move_rows_to_device,
    number_agents,
)
from dsbo_node.data.earlier_splits import WHOLE_ROW_KEY, EarlierSplits
from dsbo_node.data.minimum_row_counts import NO_MINIMUM, SiteSize
from dsbo_node.data.tables.agreement.exact_protocol import ExactTableRelease
from dsbo_node.data.tables.agreement.protocol import (
    AgreementInputs,
    TableAgreement,
    TableRelease,
)
from dsbo_node.data.tables.agreement.site_levels import list_sent_names
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
)
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.tensors import make_feature_tensor
from dsbo_node.data.tables.encoding.text_or_image_encoder import TextOrImageEncoder
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.site_preparation import SitePreparation
from dsbo_node.data.tables.splits.assignment import SplitAssigner
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows
from dsbo_node.data.tables.splits.split_overlap_check import (
    require_different_files,
)
from dsbo_node.summaries.base import MergeFunction, merge_alone
from dsbo_node.summaries.rows import TrustedRowsFlag


class TablePipeline:
    """Owns the held agents' tables. They become tensors once all sites agree on how."""

    def __init__(
        self,
        run: Run,
        settings: TableData,
        agents: Sequence[Agent],
        everyone: Sequence[str],
        release: TableRelease,
        warn: Warn,
    ) -> None:
        self._run, self.settings, self._warn = run, settings, warn
        self._release = release
        self._loader = TableLoader(
            settings, run.topology, limits_levels=not release.protects_each_row
        )
        self.tables = self._loader.read(agent.name for agent in agents)
        self._loader.report_notes(self.tables, warn)
        require_different_files({at: self._loader.files(at[0])[at[1]] for at in self.tables})
        self._assigner = SplitAssigner(
            tables=self.tables,
            run=run,
            settings=settings,
            agents=agents,
            everyone=everyone,
            protects_each_row=release.protects_each_row,
            warn=warn,
        )
        self._min_rows = NO_MINIMUM
        pa.default_memory_pool().release_unused()  # which no tensor could use again
        self._holdings: list[SiteSplits] = []
        self._sources: CategoryEncoder | None = None
        self._media = TextOrImageEncoder.of(run)
        if self._media and not self._media.is_lazy:
            for table in self.tables.values():
                if len(rows := self._assigner.find_held_rows(table)):
                    self._media.add_embeddings(table, rows)

    def sizes(self) -> list[SiteSize]:
        """Call it after `split`."""
        return [each.size for each in self._holdings]

    def iterate_split_contents(self) -> Iterator[tuple[str, SplitContents]]:
        """Yield each site's name, and hashes of its whole rows without their ids, by split."""
        for holding in self._holdings:
            contents: dict[str, tuple[int, list[memoryview]]] = {}
            for split, part in holding.parts.items():
                hashes = np.ascontiguousarray(self._assigner.get_keys(part)[:, WHOLE_ROW_KEY])
                contents[split] = (len(part.rows), [hashes.data])
            yield holding.agent.name, contents

    def names_sent(self) -> tuple[list[str], dict[str, list[str]]]:
        """Of one site: its columns, and by column the levels that it sends without `privacy`."""
        return list_sent_names(list(self.tables.values()), self.settings)

    def split(
        self,
        merge: MergeFunction,
        first_members: Collection[str],
        some_are_trusted: bool | None,
        min_rows: int,
        earlier: Mapping[str, EarlierSplits],
    ) -> bool | None:
        """Give each row its split, and return whether any first member has trusted rows."""
        if self._run.problem.needs_trusted_rows and some_are_trusted is None:
            own = TrustedRowsFlag(self._assigner.has_trusted_rows(first_members))
            some_are_trusted = merge(own).any_site_has_some
        self._min_rows = min_rows
        self._holdings = self._assigner.assign(
            some_are_trusted=some_are_trusted, min_rows=min_rows, earlier=earlier
        )
        return some_are_trusted

    def agree(
        self,
        merge: MergeFunction,
        first_members: Collection[str],
        schema: dict[str, Any] | None = None,
        sources: list[str] | None = None,
        is_warm_start: bool = False,
        checked_sites: Collection[str] = (),
    ) -> None:
        """The first members decide what is not given, and all others must fit it."""

        def among(names: Collection[str], merge: MergeFunction = merge) -> TableAgreement:
            tables = {at: table for at, table in self.tables.items() if not at[0] or at[0] in names}
            holdings = [each for each in self._holdings if each.agent.name in names]
            return self._release.build_agreement(
                AgreementInputs(
                    run=self._run,
                    loader=self._loader,
                    tables=tables,
                    sites=holdings,
                    members={*names, *first_members},
                    merge=merge,
                    warn=self._warn,
                    min_rows=NO_MINIMUM if merge is merge_alone else self._min_rows,
                    checked_sites=checked_sites,
                )
            )

        held = {each.agent.name for each in self._holdings}
        # Variables that have been trained mean something only under their schema.
        self.schema = (
            TableEncoder.from_json(schema) if schema else among(first_members).fit_encoder()
        )
        if not schema:
            checked_sites = {*checked_sites, *first_members}
        # A site that comes later checks itself, so that its mistake is no other site's error.
        if schema or held.difference(first_members):
            among(held, merge if is_warm_start else merge_alone).check_against(
                self.schema, is_warm_start
            )
        if name := self.settings.source:
            self._sources = (
                CategoryEncoder(name, sources)
                if sources
                else among(first_members).agree_on_sources()
            )
            if sources or held.difference(first_members):
                among(held, merge_alone).check_sources_against(self._sources)

    @property
    def source_names(self) -> list[str] | None:
        return self._sources.levels if self._sources else None

    def encode(self) -> list[DataWithInfo]:
        schema = self.schema
        classes = tuple(schema.target.levels) if schema.target.levels else None
        preprocessing, names = schema.to_json(), schema.feature_names
        sources = tuple(self._sources.levels or ()) if self._sources else ()
        encoded = []
        preparation = SitePreparation(
            encoder=schema,
            settings=self.settings,
            min_rows=self._min_rows,
            is_exact=not self._release.protects_each_row,
            warn=self._warn,
        )
        for as_split in self._holdings:
            holding = preparation.leave_out_wild_targets(as_split)
            parts = preparation.hide_nearly_empty_columns(holding)
            rows = {split: self._tensors(part) for split, part in parts.items()}
            preparation.clip_far_values(rows, holding.agent.name)
            train, val, test, holdout = (rows[s] for s in ("train", "val", "test", "holdout"))
            info = DataInfo(
                holding.identify_unchecked_rows(),
                trusted=holding.trusted,
                schema=preprocessing,
                sources=sources,
                split_record=holding.record,
            )
            if self._media:
                lazy = self._lazy(self._media, holding, train) if self._media.is_lazy else None
                info = replace(info, lazy=lazy, base=self._media.fingerprint)
            encoded.append(DataWithInfo(train, val, test, classes, names or None, info, holdout))
        return encoded

    def _lazy(self, media: TextOrImageEncoder, holding: SiteSplits, train: Rows) -> LazyRowLoaders:
        def load(table: TypedTable, stored: Rows) -> Rows:
            return media.features(table, stored[0].cpu().numpy()), *stored[1:]

        tables = {split: part.table for split, part in holding.parts.items()}
        distinct = list({id(table): table for table in tables.values()}.values())
        rest = (tensor.new_zeros(2) for tensor in move_rows_to_device(train[1:], "cpu"))
        return LazyRowLoaders(
            {split: partial(load, table) for split, table in tables.items()},
            (media.example(tables["train"]), *rest),
            reduce(media.checksum, distinct, 0),
            cache(lambda: reduce(media.full_checksum, distinct, 0)),
        )

    def _tensors(self, part: TableRows) -> Rows:
        if self._run.has_lazy_tables:
            features = torch.from_numpy(part.rows)
        else:
            features = make_feature_tensor(self.schema, part.table, part.rows)
        targets = torch.from_numpy(self.schema.transform_target(part.table, part.rows))
        if not self._sources:
            return features, targets
        if part.table.sources is None:  # only a training row's source is used
            return features, torch.zeros(len(targets), dtype=torch.int64), targets
        return (
            features,
            torch.from_numpy(self._sources.find_positions(part.table.sources, part.rows)),
            targets,
        )


def read_pooled(run: Run, warn: Warn) -> TablePipeline:
    """Read all sites' tables in this process, and find their schema. Nothing is sent."""
    assert isinstance(run.data, TableData)
    names = list(run.topology.nodes)
    source = TablePipeline(
        run, run.data, number_agents(names, names), names, ExactTableRelease(), warn
    )
    source.split(merge_alone, names, some_are_trusted=None, min_rows=NO_MINIMUM, earlier={})
    source.agree(merge_alone, names)
    return source
