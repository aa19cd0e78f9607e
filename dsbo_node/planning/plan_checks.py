"""These checks refuse a run for what shows only once its graph has been built."""

from collections.abc import Iterable

from dsbo_node.common.errors import (
    SettingError,
)
from dsbo_node.config.algorithms import AlgorithmSettings
from dsbo_node.config.compatibility import Combination, find_conflict
from dsbo_node.config.compression import Sparsification
from dsbo_node.config.run import Run
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import MembershipSchedule
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES


def require_compatible(
    run: Run, graph: Graph, is_elastic: bool, method: AlgorithmSettings | None
) -> None:
    """Check all the run's features against each other, and against the method if given."""
    compression = run.compression
    combination = Combination(
        features=run.used_features | _list_mixing_features(run, graph, is_elastic),
        method=method,
        problem=run.problem,
        compression=compression.name if isinstance(compression, Sparsification) else compression,
        has_lossy_links=graph.fleet.is_lossy,
    )
    if conflict := find_conflict(combination):
        raise conflict.as_error()


def _list_mixing_features(run: Run, graph: Graph, is_elastic: bool) -> set[RunCapability]:
    """Return the features that say how the agents mix."""
    features = set()
    if graph.schedule.is_directed:
        features.add(RunCapability.DIRECTED_GRAPH)
    if not graph.schedule.is_static_undirected:
        features.add(RunCapability.DIRECTED_OR_CHANGING_GRAPH)
    if not graph.is_balanced:
        features.add(RunCapability.UNBALANCED_WEIGHTS)
    if run.compression != "none":
        features.add(RunCapability.COMPRESSION)
    if isinstance(run.compression, Sparsification):
        features.add(RunCapability.SPARSIFICATION)
    if is_elastic:
        features.add(RunCapability.MEMBERSHIP_CHANGES)
    if graph.fleet.is_lossy:
        features.add(RunCapability.LOSSY_LINKS)
    if graph.fleet.has_availability_patterns:
        features.add(RunCapability.AVAILABILITY_PATTERNS)
    if run.algorithm.consensus_steps > 1:
        features.add(RunCapability.SEVERAL_CONSENSUS_STEPS)
    return features


def require_cuts_are_edges(run: Run, named_edges: Iterable[tuple[str, str]]) -> None:
    """Refuse a recorded view that cuts an edge that the graph does not have."""
    views = run.topology.views
    if not views:
        return
    edges = {frozenset(pair) for pair in named_edges}
    for number, view in enumerate(views):
        for a, b in view.cut:
            if frozenset((a, b)) not in edges:
                key = f"topology.views.{number}.cut"
                raise SettingError(key, f"[{a}, {b}] is no edge; remove it", public=True)


def require_sites_to_hide_among(schedule: MembershipSchedule) -> None:
    """Refuse `secure_aggregation` if the run file plans a round with too few members."""
    for done in schedule.rounds_done_at_changes:
        if (members := len(schedule.view_after(done).members)) < FEWEST_MASKED_SITES:
            raise SettingError(
                "secure_aggregation",
                f"it needs {FEWEST_MASKED_SITES} sites, since each of two can subtract its own "
                f"share from a total, and round {done + 1:,} has {members}; add a site, or "
                "turn this off",
                public=True,
            )
