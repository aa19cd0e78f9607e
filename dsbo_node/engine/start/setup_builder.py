"""The set-up builder reads a process's files once, and agrees with other sites at every start."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from dsbo_node.common.errors import join_limited
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.global_rng_seeding import seed_torch
from dsbo_node.data.partition import Split
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.basis_agreement import inherit_basis
from dsbo_node.engine.start.data_pipeline import DataPipeline
from dsbo_node.engine.start.init_from import WarmStart, has_own_rows
from dsbo_node.engine.start.local_setup import build_local_setup
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.setup_release import SetupRelease
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.problem import defines
from dsbo_node.summaries.rows import SmallSplitCounts
from dsbo_node.summaries.setup import EarlierRunSummary, SetupSummary, require_same

_SCORED_SPLITS: tuple[Split, ...] = ("test", "holdout")


class SetupBuilder:
    """A builder makes the `Setup` of all agents that one process holds.

    It lives as long as its process, so that a recovery reads nothing again.

    Args:
        plan: The run.
        held: The positions of this process's agents in the plan's graph.
        release: How the set-up's statistics leave a site.
        warn: Where warnings go.
        is_real_node: Whether other processes receive what this one sends. Only then is a site
            refused for having too few rows.
        cache_folder: A private folder for what is slow to compute from the rows, if there is one.
    """

    def __init__(
        self,
        plan: Plan,
        held: range,
        release: SetupRelease,
        warn: Warn,
        *,
        is_real_node: bool,
        cache_folder: Path | None = None,
    ) -> None:
        self._plan = plan
        self._held = held
        self._release = release
        self._warn = warn
        self._is_real_node = is_real_node
        self._cache_folder = cache_folder
        self._first_graph: str | None = None
        self._read_files()

    def _read_files(self) -> None:
        run = self._plan.run
        self._release.reset()
        seed_torch(run.seed, run.device)
        self._problem = build_problem(run.problem)
        self._pipeline = DataPipeline(
            plan=self._plan,
            problem=self._problem,
            held=self._held,
            release=self._release,
            warn=self._warn,
            is_real_node=self._is_real_node,
            cache_folder=self._cache_folder,
        )
        self._agents = self._pipeline.agents
        self._warm_start = None
        if run.init_from:
            self._warm_start = WarmStart(run.init_from, self._agents, self._warn)
        self._local_setup: Setup | None = None

    def build(
        self, transport: Transport, metadata: SharedMetadata, first_members: Collection[str]
    ) -> Setup:
        """Agree with the other sites, and return the set-up.

        What `metadata` lacks is filled in, from the rows of `first_members`. Every start makes the
        same calls, since a node that has restarted needs the others' part.
        """
        if self._first_graph not in (None, metadata.graph):
            self._read_files()  # The run has begun again with other members, and another schema.
        self._first_graph = metadata.graph
        first_members = set(first_members)

        earlier_run = self._warm_start.find_earlier_run(transport) if self._warm_start else None
        earlier_splits = self._inherit_from(earlier_run, metadata)
        self._pipeline.split(transport.merge, metadata, first_members, earlier_splits)
        self._pipeline.encode_and_count(transport.merge, metadata, first_members)
        if not metadata.checked_sites:
            metadata.checked_sites = sorted(first_members)

        if self._local_setup is None:
            self._local_setup = self._build_local_setup(metadata)
        setup = self._join_other_sites(self._local_setup, metadata, transport)
        self._release.finish(setup, metadata, first_members, transport)

        if self._warm_start and earlier_run:
            setup = replace(setup, start=self._warm_start.load_start(setup, earlier_run, transport))
        if metadata.pinned_norms:
            setup.batch_norms.pin_to(metadata.pinned_norms)
        return setup

    def _inherit_from(
        self, earlier_run: EarlierRunSummary | None, metadata: SharedMetadata
    ) -> Mapping[str, EarlierSplits]:
        """Take over an earlier run's schema and basis, and return the splits to be followed."""
        if self._warm_start is None or earlier_run is None:
            return {}
        if earlier_run.inputs and not metadata.schema:
            metadata.schema = earlier_run.inputs.schema
        if earlier_run.inputs and not metadata.basis:
            basis = inherit_basis(self._plan.run, earlier_run.inputs.basis)
            metadata.basis = basis.to_json() if basis else None
        if not metadata.follows_earlier_splits:
            return {}
        if not metadata.earlier_sites:
            metadata.earlier_sites = earlier_run.recording_sites
        return self._warm_start.find_earlier_splits(metadata.earlier_sites or (), self._plan)

    def _build_local_setup(self, metadata: SharedMetadata) -> Setup:
        run = self._plan.run
        rule = self._pipeline.small_number_rule
        setup = build_local_setup(
            run=run,
            problem=self._problem,
            agents=self._agents,
            data=self._pipeline.take_rows(metadata),
            release=self._release,
            min_rows=rule.min_rows,
            warn=self._warn,
        )
        if run.init_from and not metadata.follows_earlier_splits:
            # Any row may have been fitted, so the splits promise nothing to a later run.
            data_infos = [replace(info, split_record=None) for info in setup.data_infos]
            setup = replace(setup, data_infos=data_infos)
        # Where one set is divided, a row that is new to a site may have been fitted at another.
        recording_sites = None
        if has_own_rows(run):
            recording_sites = sorted({*self._plan.all_nodes_ever, *(metadata.earlier_sites or ())})
        return replace(setup, refusal=rule.refusal, recording_sites=recording_sites)

    def _join_other_sites(
        self, local: Setup, metadata: SharedMetadata, transport: Transport
    ) -> Setup:
        """Check that all members have the same model, and describe all their splits' sizes."""
        site = self._agents[0].name
        shapes = local.shapes()
        if not metadata.shapes:
            metadata.shapes = shapes
        require_same(metadata.shapes, "in the run so far", shapes, f"at {site}")
        agreed = transport.merge(
            SetupSummary(
                site=site,
                settings=self._plan.shared_settings() | shapes,
                totals=local.split_totals,
                extremes=local.extremes,
                small_splits={
                    split: SmallSplitCounts.of(
                        getattr(local, split).counts.tolist(), local.min_rows
                    )
                    for split in _SCORED_SPLITS
                },
                sites_without_trusted_rows=_find_sites_without_trusted_rows(local),
            )
        )
        if untrusted := agreed.sites_without_trusted_rows:
            message = (
                f"no trusted rows at {join_limited(sorted(untrusted))}, so validation there uses "
                "labels that may be wrong too; give a `val` file, or name a column as data.trusted"
            )
            self._warn(RunWarning(WarningKind.NO_TRUSTED_ROWS, message))
        setup = replace(
            local,
            split_totals=agreed.totals,
            extremes=agreed.extremes,
            norms_are_settled=metadata.pinned_norms is not None,
        )
        # Where members change, the totals with and without a site would show its few rows.
        if self._plan.is_elastic or self._plan.former_rosters:
            return setup
        return _pool_small_splits(setup, agreed.small_splits)


def _pool_small_splits(setup: Setup, counts: Mapping[str, SmallSplitCounts]) -> Setup:
    """Let the sites' few test or held-out rows count, wherever a masked total hides them."""
    pooled = [each for each in _SCORED_SPLITS if counts[each].are_hidden_in_total(setup.min_rows)]
    totals, extremes = setup.split_totals, setup.extremes
    if "holdout" in pooled:
        totals = replace(totals, holdout=totals.holdout + counts["holdout"].rows_in_small)
    if "test" in pooled:
        extremes = replace(extremes, any_has_test=True)
    return replace(setup, split_totals=totals, extremes=extremes, fully_pooled_splits=pooled)


def _find_sites_without_trusted_rows(setup: Setup) -> tuple[str, ...]:
    """Return the held sites that have no trusted rows although the problem needs some."""
    if not (setup.run.problem.needs_trusted_rows or defines(setup.problem, "suspicion")):
        return ()
    held = zip(setup.agents, setup.data_infos, strict=True)
    return tuple(agent.name for agent, info in held if not info.trusted)
