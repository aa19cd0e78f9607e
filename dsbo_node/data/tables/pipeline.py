"""The pipeline takes a run's tables through all stages, from the files to the tensors."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from dsbo_node.common.run_warnings import Warn
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import (
    Agent,
    DataWithInfo,
    SplitContents,
)
from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.tables.agreement.fold_cells import hide_levels_of_other_rows
from dsbo_node.data.tables.agreement.protocol import AgreementInputs, TableAgreement, TableRelease
from dsbo_node.data.tables.agreement.site_levels import list_sent_names
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.text_or_image_encoder import TextOrImageEncoder
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.site_preparation import SitePreparation
from dsbo_node.data.tables.site_tensors import SiteTensorBuilder
from dsbo_node.data.tables.splits.assignment import SplitAssigner
from dsbo_node.data.tables.splits.row_hashes import list_exact_cells
from dsbo_node.data.tables.splits.site_splits import SiteSplits
from dsbo_node.data.tables.splits.split_overlap_check import require_different_files
from dsbo_node.summaries.base import MergeFunction, merge_alone
from dsbo_node.summaries.rows import TrustedRowsFlag


class TablePipeline:
    """A pipeline reads the held sites' tables when it is created, and then has three stages.

    They are `split`, `agree` and `encode`. The first two are called again at every start, since a
    site that has restarted needs the others' part in them.

    Args:
        agents: The sites that this process holds.
        everyone: The names of all nodes that the run has ever had.
        release: What a site may tell the others of its tables.
        year: The year in which the run began.
        cache_folder: A private folder in which embeddings outlast a restart, if there is one.

    Attributes:
        tables: The held sites' files, by node and split.
        sites: Each held site's splits, after `split`.
        encoder: The preprocessing of all sites, after `agree`.
        sources: The encoder of the `source` column, after `agree`, if the run has that column.
    """

    encoder: TableEncoder

    def __init__(
        self,
        *,
        run: Run,
        settings: TableData,
        agents: Sequence[Agent],
        everyone: Sequence[str],
        release: TableRelease,
        year: int,
        warn: Warn,
        cache_folder: Path | None = None,
    ) -> None:
        self.settings = settings
        self.sites: list[SiteSplits] = []
        self.sources: CategoryEncoder | None = None
        self._run = run
        self._release = release
        self._warn = warn
        self._min_rows = NO_MINIMUM

        self._loader = TableLoader(
            settings, run.topology, protects_each_row=release.protects_each_row, year=year
        )
        self.tables = self._loader.read(agent.name for agent in agents)
        self._loader.report_notes(self.tables, warn)
        require_different_files(
            {(node, split): self._loader.files(node)[split] for node, split in self.tables}
        )
        self._assigner = SplitAssigner(
            tables=self.tables,
            run=run,
            settings=settings,
            agents=agents,
            everyone=everyone,
            protects_each_row=release.protects_each_row,
            warn=warn,
        )
        pa.default_memory_pool().release_unused()  # No tensor could use that memory again.

        self._media = TextOrImageEncoder.of(run)
        if self._media and not self._media.is_lazy:
            for number, table in enumerate(self.tables.values()):
                cache = cache_folder / f"embeddings-{number}.npz" if cache_folder else None
                if len(rows := self._assigner.find_held_rows(table)):
                    self._media.add_embeddings(table, rows, cache)

    def split(
        self,
        merge: MergeFunction,
        first_members: Collection[str],
        *,
        some_are_trusted: bool | None,
        min_rows: int,
        earlier: Mapping[str, EarlierSplits],
    ) -> bool | None:
        """Give each row its split, and return whether any first member has trusted rows.

        That is asked only if the problem needs such rows and `some_are_trusted` is still None. See
        `SplitAssigner.assign` for the arguments.
        """
        if self._run.problem.needs_trusted_rows and some_are_trusted is None:
            own = TrustedRowsFlag(self._assigner.has_trusted_rows(first_members))
            some_are_trusted = merge(own).any_site_has_some
        self._min_rows = min_rows
        self.sites = self._assigner.assign(
            some_are_trusted=some_are_trusted, min_rows=min_rows, earlier=earlier
        )
        return some_are_trusted

    def agree(
        self,
        merge: MergeFunction,
        first_members: Collection[str],
        *,
        stored_encoder: dict[str, Any] | None = None,
        sources: list[str] | None = None,
        is_warm_start: bool = False,
        checked_sites: Collection[str] = (),
    ) -> None:
        """Let the first members fit the encoders that are not stored, and check all other sites.

        Args:
            stored_encoder: Its JSON form. Trained variables mean something only under their own.
            sources: The stored values of the `source` column.
            is_warm_start: Whether the stored encoder is that of the run under `init_from`.
            checked_sites: The sites whose files the run has accepted at an earlier start.
        """
        held = {site.agent.name for site in self.sites}
        has_later_sites = bool(held.difference(first_members))
        agree_among = partial(self._build_agreement, first_members=first_members)

        if stored_encoder:
            self.encoder = TableEncoder.from_json(stored_encoder)
        else:
            self.encoder = agree_among(first_members, merge, checked_sites).fit_encoder()
            checked_sites = {*checked_sites, *first_members}
        if stored_encoder or has_later_sites:
            # A site that comes later checks itself, so that its mistake is no other site's error.
            check = agree_among(held, merge if is_warm_start else merge_alone, checked_sites)
            check.check_against(self.encoder, is_warm_start)

        if not self.settings.source:
            return
        if sources:
            self.sources = CategoryEncoder(self.settings.source, sources)
        else:
            self.sources = agree_among(first_members, merge, checked_sites).agree_on_sources()
        if sources or has_later_sites:
            agree_among(held, merge_alone, checked_sites).check_sources_against(self.sources)

    def encode(self) -> list[DataWithInfo]:
        """Return each held site's rows as tensors."""
        preparation = SitePreparation(
            encoder=self.encoder,
            settings=self.settings,
            min_rows=self._min_rows,
            is_exact=not self._release.protects_each_row,
            warn=self._warn,
        )
        builder = SiteTensorBuilder(self.encoder, self.sources, self._media, preparation)
        return builder.build(self.sites)

    def iterate_split_contents(self) -> Iterator[tuple[str, SplitContents]]:
        """Yield each site's name, and by split the cells that a model reads of its rows."""
        for site in self.sites:
            contents: dict[str, tuple[int, list[memoryview]]] = {}
            for split, part in site.parts.items():
                contents[split] = (len(part.rows), list_exact_cells(part.table, part.rows))
            yield site.agent.name, contents

    def list_names_sent(self) -> tuple[list[str], dict[str, list[str]]]:
        """Return one site's columns, and by column the levels that an exact release would send."""
        return list_sent_names(list(self.tables.values()), self.settings)

    def _build_agreement(
        self,
        names: Collection[str],
        merge: MergeFunction,
        checked_sites: Collection[str],
        *,
        first_members: Collection[str],
    ) -> TableAgreement:
        """Return an agreement in which the held sites of these names take part."""
        tables = {
            (node, split): table
            for (node, split), table in self.tables.items()
            if node is None or node in names
        }
        if self._run.fold:
            tables = {
                (node, split): hide_levels_of_other_rows(
                    table, self._assigner.find_fitted_rows(table)
                )
                for (node, split), table in tables.items()
                if split != "test"
            }
        inputs = AgreementInputs(
            run=self._run,
            loader=self._loader,
            tables=tables,
            sites=[site for site in self.sites if site.agent.name in names],
            members={*names, *first_members},
            merge=merge,
            warn=self._warn,
            min_rows=NO_MINIMUM if merge is merge_alone else self._min_rows,
            checked_sites=checked_sites,
        )
        return self._release.build_agreement(inputs)
