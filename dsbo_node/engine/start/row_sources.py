"""A row source reads the held agents' rows: from tables, a built-in set, or a problem's `load`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from dsbo_node.common.run_warnings import Warn
from dsbo_node.config.data import BenchmarkImageData, SyntheticData, TableData
from dsbo_node.data.agent_data import Agent, Data, DataWithInfo, SplitContents, with_data_info
from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.minimum_row_counts import SiteSize
from dsbo_node.data.mnist import load_mnist
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.synthetic import load_synthetic
from dsbo_node.data.tensor_bytes import bytes_of
from dsbo_node.engine.start.row_transforms import apply_transforms
from dsbo_node.engine.start.setup_release import SetupRelease
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.start.tensor_splits import measure_site, split_tensors
from dsbo_node.engine.start.user_rows import load_user_rows
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.per_agent_attribute_check import PerAgentAttributeCheck
from dsbo_node.problems.problem import Problem
from dsbo_node.summaries.base import MergeFunction


class RowSource(Protocol):
    """A row source holds the rows until they are encoded. `DataPipeline` calls it in this order.

    It shows its rows to `SetupRelease.record_rows` before any statistic of them is released.
    """

    def split(
        self,
        merge: MergeFunction,
        metadata: SharedMetadata,
        first_members: Collection[str],
        min_rows: int,
        earlier: Mapping[str, EarlierSplits],
    ) -> list[SiteSize]:
        """Give each row its split, and return the held sites' sizes."""

    def agree_on_encoding(
        self, merge: MergeFunction, metadata: SharedMetadata, first_members: Collection[str]
    ) -> None:
        """Agree on the encoding if `metadata` lacks it, and else check that the rows fit it."""

    def encode(self) -> list[DataWithInfo]:
        """Return each agent's rows as tensors. It is called only once."""

    def list_names_sent(self) -> tuple[list[str], dict[str, list[str]]]:
        """Return one site's columns, and by column the levels that an exact release would send."""


def open_row_source(
    plan: Plan,
    problem: Problem,
    agents: Sequence[Agent],
    release: SetupRelease,
    warn: Warn,
    cache_folder: Path | None,
) -> RowSource:
    """Read the agents' rows from where the run file says that they are."""
    run = plan.run
    loaded: Sequence[Data]
    match run.data:
        case TableData():
            return TableRowSource(plan, run.data, agents, release, warn, cache_folder)
        case SyntheticData():
            loaded = load_synthetic(run.data, agents, run.seed)
        case BenchmarkImageData():
            loaded = load_mnist(run.data, agents, run.seed)
        case _:
            loaded = _call_load(plan, problem, agents, release)
    return TensorRowSource(plan, agents, loaded, release)


def _call_load(
    plan: Plan, problem: Problem, agents: Sequence[Agent], release: SetupRelease
) -> list[DataWithInfo]:
    attributes = PerAgentAttributeCheck(problem)
    loaded = []
    for agent in agents:
        loaded.append(load_user_rows(problem, agent, plan.run.seed, plan.run.device))
        attributes.require_unchanged("load")
    for agent, data in zip(agents, loaded, strict=True):
        release.check_loaded_rows(data, agent)
    return loaded


class TableRowSource:
    """This source has tables, which become tensors once the sites have agreed on an encoder."""

    def __init__(
        self,
        plan: Plan,
        settings: TableData,
        agents: Sequence[Agent],
        release: SetupRelease,
        warn: Warn,
        cache_folder: Path | None,
    ) -> None:
        from dsbo_node.data.tables.pipeline import TablePipeline  # It imports Arrow.

        self._plan = plan
        self._agents = agents
        self._release = release
        self._tables = TablePipeline(
            run=plan.run,
            settings=settings,
            agents=agents,
            everyone=plan.all_nodes_ever,
            release=release.for_tables(),
            year=plan.year,
            warn=warn,
            cache_folder=cache_folder,
        )

    def split(
        self,
        merge: MergeFunction,
        metadata: SharedMetadata,
        first_members: Collection[str],
        min_rows: int,
        earlier: Mapping[str, EarlierSplits],
    ) -> list[SiteSize]:
        metadata.some_are_trusted = self._tables.split(
            merge,
            first_members,
            some_are_trusted=metadata.some_are_trusted,
            min_rows=min_rows,
            earlier=earlier,
        )
        return [site.size for site in self._tables.sites]

    def agree_on_encoding(
        self, merge: MergeFunction, metadata: SharedMetadata, first_members: Collection[str]
    ) -> None:
        self._release.record_rows(self._tables.iterate_split_contents())
        is_first_start = metadata.row_counts is None
        self._tables.agree(
            merge,
            first_members,
            stored_encoder=metadata.schema,
            sources=metadata.sources,
            is_warm_start=is_first_start and self._plan.run.init_from is not None,
            checked_sites=metadata.checked_sites,
        )
        metadata.schema = self._tables.encoder.to_json()
        metadata.sources = self._tables.sources.levels if self._tables.sources else None

    def encode(self) -> list[DataWithInfo]:
        return apply_transforms(self._tables.encode(), self._agents, self._plan)

    def list_names_sent(self) -> tuple[list[str], dict[str, list[str]]]:
        return self._tables.list_names_sent()


class TensorRowSource:
    """This source has rows that come as tensors or Datasets, and so need no agreed encoding."""

    def __init__(
        self, plan: Plan, agents: Sequence[Agent], loaded: Sequence[Data], release: SetupRelease
    ) -> None:
        self._plan = plan
        self._agents = agents
        self._release = release
        self._loaded = [with_data_info(data) for data in loaded]
        self._split_rows: list[DataWithInfo] = []
        self._sizes: list[SiteSize] = []

    def split(
        self,
        merge: MergeFunction,
        metadata: SharedMetadata,
        first_members: Collection[str],
        min_rows: int,
        earlier: Mapping[str, EarlierSplits],
    ) -> list[SiteSize]:
        if not self._loaded:  # The rows were handed over at an earlier start.
            return self._sizes
        self._split_rows = []
        self._sizes = []
        for agent, loaded in zip(self._agents, self._loaded, strict=True):
            data = split_tensors(loaded, agent, self._plan.run, min_rows, earlier.get(agent.name))
            self._split_rows.append(data)
            self._sizes.append(measure_site(data, agent))
        return self._sizes

    def agree_on_encoding(
        self, merge: MergeFunction, metadata: SharedMetadata, first_members: Collection[str]
    ) -> None:
        pass

    def encode(self) -> list[DataWithInfo]:
        encoded = apply_transforms(self._split_rows, self._agents, self._plan)
        self._loaded = []
        self._split_rows = []
        self._release.record_rows(_iterate_split_contents(self._agents, encoded))
        return encoded

    def list_names_sent(self) -> tuple[list[str], dict[str, list[str]]]:
        return [], {}


def _iterate_split_contents(
    agents: Sequence[Agent], encoded: Sequence[DataWithInfo]
) -> Iterator[tuple[str, SplitContents]]:
    for agent, data in zip(agents, encoded, strict=True):
        contents: dict[str, tuple[int, Iterator[memoryview]]] = {}
        for split in (*SPLITS, "holdout"):
            if rows := getattr(data, split):
                contents[split] = (len(rows[0]), map(bytes_of, rows))
        yield agent.name, contents
