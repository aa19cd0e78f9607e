"""The data pipeline takes the held agents' rows from their source to tensors on the device."""

from collections.abc import Collection, Mapping
from dataclasses import astuple, replace
from pathlib import Path

from dsbo_node.common.run_warnings import Warn
from dsbo_node.data.agent_data import DataWithInfo, number_agents
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.minimum_row_counts import SiteSize
from dsbo_node.engine.start.basis_agreement import make_linear_basis
from dsbo_node.engine.start.minimum_row_count_rule import MinimumRowCountRule
from dsbo_node.engine.start.row_counting import count_rows
from dsbo_node.engine.start.row_sources import open_row_source
from dsbo_node.engine.start.row_transforms import move_to_device
from dsbo_node.engine.start.setup_release import SetupRelease
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.problem import Problem
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.rows import RowCounts


class DataPipeline:
    """A pipeline reads the rows when it is created, and then works on them in three stages.

    `split` and `encode_and_count` are called at every start, since a restarted site needs the
    others' part. Both fill in what the shared metadata lacks. `take_rows` is called only once.
    See `SetupBuilder` for the arguments.
    """

    def __init__(
        self,
        *,
        plan: Plan,
        problem: Problem,
        held: range,
        release: SetupRelease,
        warn: Warn,
        is_real_node: bool,
        cache_folder: Path | None = None,
    ) -> None:
        self.agents = number_agents(plan.graph.names[held.start : held.stop], plan.all_nodes_ever)
        self.source = open_row_source(plan, problem, self.agents, release, warn, cache_folder)
        self.small_number_rule = MinimumRowCountRule(plan.run, release.min_rows, is_real_node, warn)
        self._run = plan.run
        self._release = release
        self._is_encoded = False
        self._encoded: list[DataWithInfo] = []
        self._own_counts: dict[str, RowCounts] = {}

    def split(
        self,
        merge: MergeFunction,
        metadata: SharedMetadata,
        first_members: Collection[str],
        earlier: Mapping[str, EarlierSplits],
    ) -> list[SiteSize]:
        """Give each row its split, and return the held sites' sizes.

        If a site is then refused for its size, nothing but a flag has been sent.
        """
        rule = self.small_number_rule
        if metadata.min_rows:
            # This may be another site's word. Under a higher minimum than the policy's, one row
            # could decide whether a whole column is used.
            metadata.min_rows = min(metadata.min_rows, self._release.min_rows)
        min_rows = metadata.min_rows or rule.min_rows
        sizes = self.source.split(merge, metadata, first_members, min_rows, earlier)
        rule.check(sizes)
        if not metadata.min_rows:
            metadata.min_rows = rule.min_rows
        if metadata.min_rows != min_rows:  # The simulator has just given the rule up.
            sizes = self.source.split(merge, metadata, first_members, metadata.min_rows, earlier)
        return sizes

    def encode_and_count(
        self, merge: MergeFunction, metadata: SharedMetadata, first_members: Collection[str]
    ) -> None:
        """Agree on how rows become tensors, encode them once, and agree on their numbers."""
        self.source.agree_on_encoding(merge, metadata, first_members)
        if not self._is_encoded:
            self._encode(metadata)
        # Only the rows of a `data` section are counted, since a problem's own may mean anything.
        if self._run.data and metadata.row_counts is None:
            own = {name: each for name, each in self._own_counts.items() if name in first_members}
            metadata.row_counts = self._release.agree_on_row_counts(own, merge)
        if self._run.problem.has_basis and metadata.basis is None:
            metadata.basis = self._agree_on_basis(merge, metadata, first_members).to_json()

    def _agree_on_basis(
        self, merge: MergeFunction, metadata: SharedMetadata, first_members: Collection[str]
    ) -> Basis:
        if not self._run.problem.has_curves:
            return make_linear_basis(self._encoded[0])
        held = zip(self.agents, self._encoded, strict=True)
        sites = {agent.name: data for agent, data in held if agent.name in first_members}
        assert metadata.row_counts
        min_rows = self.small_number_rule.min_rows
        return self._release.agree_on_basis(self._run, sites, metadata.row_counts, merge, min_rows)

    def take_rows(self, metadata: SharedMetadata) -> list[DataWithInfo]:
        """Return each agent's rows on the run's device. The pipeline does not keep them."""
        row_counts = metadata.row_counts or RowCounts()
        self._release.record_agreement(astuple(row_counts))
        if metadata.basis:
            self._release.record_agreement(metadata.basis)
        basis = Basis.from_json(metadata.basis) if metadata.basis else None
        taken = []
        for data in self._encoded:
            counted = replace(data, info=replace(data.info, row_counts=row_counts, basis=basis))
            taken.append(move_to_device(counted, self._run.device))
        self._encoded = []
        return taken

    def _encode(self, metadata: SharedMetadata) -> None:
        self._encoded = self.source.encode()
        self._is_encoded = True
        if not self._run.data:
            return
        self._release.record_agreement(metadata.some_are_trusted, metadata.schema, metadata.sources)
        min_rows = self.small_number_rule.min_rows
        for agent, data in zip(self.agents, self._encoded, strict=True):
            self._own_counts[agent.name] = count_rows(data, self._run, min_rows)
