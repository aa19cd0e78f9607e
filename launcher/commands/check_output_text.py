"""This module words the lines in which `dsbo check` describes a run's graph, data and traffic."""

import math
from collections.abc import Iterator

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.graph.graph import Graph
from dsbo_node.privacy.policy import PrivateReleasePolicy
from dsbo_node.summaries.disclosure import ReleaseKind
from launcher.terminal.formatting import LabelledLine, format_bytes, format_count
from launcher.terminal.run_descriptions import describe_class_counts

# Each node's neighbours are listed only for a graph within these limits.
MAX_LISTED_NODES = 16
MAX_LISTED_PHASES = 4


def describe_graph(graph: Graph) -> Iterator[LabelledLine]:
    schedule = graph.schedule
    text = f"{format_count(len(graph.edges), 'edge')}, degree {_format_range(graph.degrees)}"
    if not schedule.is_static_undirected:
        out_degrees = np.array(
            [np.bincount(phase.senders, minlength=len(graph)) for phase in schedule.phases]
        )
        weights = "doubly stochastic" if graph.is_balanced else "push-pull"
        text += f"; a node sends to {_format_range(out_degrees)} at a time, with {weights} weights"
    yield "graph", text
    if 1 < len(graph) <= MAX_LISTED_NODES and len(schedule.phases) <= MAX_LISTED_PHASES:
        for agent in range(len(graph)):
            yield "", _describe_receivers(graph, agent)


def describe_mixing(rho: float, consensus_steps: int) -> str:
    """Say how quickly the agents agree. `rho` is that of one mix of `consensus_steps` exchanges."""
    mixes = 1
    if 0 < rho < 1:
        mixes = math.ceil(math.log(0.1) / math.log(rho) - 1e-6)  # Rounding must not add a mix.
    text = f"ρ = {rho:.6g}"
    if consensus_steps > 1:
        text += f" for {consensus_steps} exchanges"
    exchanges = format_count(mixes * consensus_steps, "exchange")
    return f"{text}; a difference shrinks tenfold in {exchanges}"


def describe_traffic(bytes_per_round: int, busiest_bytes_per_round: float, rounds: int) -> str:
    return (
        f"{format_bytes(bytes_per_round)} per round ({bytes_per_round:,} bytes), "
        f"{format_bytes(busiest_bytes_per_round)} from the busiest node, "
        f"{format_bytes(bytes_per_round * rounds)} in all"
    )


def describe_problem(setup: Setup, release: ReleasePolicy) -> Iterator[LabelledLine]:
    """Describe the rows, any privacy noise, the classes and features, and x and y."""
    yield "rows", _describe_row_counts(setup)
    if isinstance(release, PrivateReleasePolicy):
        yield "privacy", _describe_privacy(release)
    if classes := setup.input_spec["classes"]:
        yield "classes", describe_class_counts(setup.classes) or join_limited(classes, 12)
    if features := setup.input_spec["features"]:
        suffix = ", sparse" if setup.train.is_sparse else ""
        yield "features", join_limited(features, 12) + suffix
    for level, layout in (("x", setup.x), ("y", setup.y)):
        variables = []
        for entry in layout.entries:
            suffix = " (local)" if entry.local else ""
            variables.append(f"{entry.name} {list(entry.shape)}{suffix}")
        yield level, f"{format_count(layout.size, 'value')}: {join_limited(variables)}"


def _describe_receivers(graph: Graph, agent: int) -> str:
    """Say whom the agent sends to, in one phase after another."""
    texts = []
    for phase in graph.schedule.phases:
        receivers = phase.receivers[phase.senders == agent]
        texts.append(join_limited(graph.names[peer] for peer in receivers) or "nobody")
    separator = " →" if graph.schedule.is_directed else ":"
    return f"{graph.names[agent]}{separator} {'; then '.join(texts)}"


def _describe_row_counts(setup: Setup) -> str:
    splits = {"training": setup.train, "validation": setup.val, "test": setup.test}
    if setup.split_totals.holdout:
        splits["held out"] = setup.holdout
    counts = [f"{_format_range(split.counts)} {name}" for name, split in splits.items()]
    return f"{', '.join(counts)} per agent"


def _describe_privacy(release: PrivateReleasePolicy) -> str:
    budgets = release.budgets.values()
    noise = max(budget.schedule["train"][ReleaseKind.STEP].noise for budget in budgets)
    return (
        f"rows' gradients are clipped to about {release.setup.scales.clipping_bound:.2g}; "
        f"the noise multiplier is at most {noise:.3g}"
    )


def _format_range(counts: np.ndarray) -> str:
    low = counts.min()
    high = counts.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
