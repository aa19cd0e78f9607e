"""This module describes a run's plan and its progress, each in one line."""

from dsbo_node.common.errors import join_limited
from dsbo_node.engine.evaluation.model_quality_warnings import find_leading_score
from dsbo_node.lifecycle.engine_events import ViewChanged
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.terminal.formatting import format_count, format_metric, format_name
from launcher.terminal.metric_names import find_local_model_score

MAX_LISTED_NODES = 4
MAX_LISTED_CLASSES = 20


def describe_plan(plan: Plan) -> str:
    """Return a run's title, such as "dsgda-gt on l2-tuning (table), 3 agents (ring)"."""
    run = plan.run
    # A user's class is named as FILE:CLASS, and the class is enough for a title.
    algorithm = run.algorithm.name.rpartition(":")[2]
    problem = run.problem.name.rpartition(":")[2]
    data = f" ({run.data.name})" if run.data else ""
    agents = format_count(len(plan.graph), "agent")
    return f"{algorithm} on {problem}{data}, {agents} ({_describe_graph(plan)})"


def _describe_graph(plan: Plan) -> str:
    topology = plan.run.topology
    phases = plan.graph.schedule.phases
    if topology.sequence:
        text = f"{format_count(len(phases), 'graph')} in turn"
    elif topology.kind:
        text = topology.kind
    elif topology.directed:
        text = format_count(len(phases[0].edge), "edge")
    else:
        text = format_count(len(plan.graph.edges), "edge")
    return f"{text}, directed" if topology.directed else text


def describe_view_change(change: ViewChanged) -> str:
    """Say how many members a run now has, and which nodes have left or joined."""
    parts = [format_count(change.members, "member")]
    if change.left:
        parts.append(f"without {join_limited(change.left, MAX_LISTED_NODES)}")
    if change.joined:
        parts.append(f"joined by {join_limited(change.joined, MAX_LISTED_NODES)}")
    return "; ".join(parts)


def describe_evaluation(metrics: Metrics, is_fleet: bool = False) -> str:
    """List the losses, the main score and the disagreement of one evaluation.

    In a fleet of devices, the main score is that of the devices' own models.
    """
    local_score = find_local_model_score(metrics) if is_fleet else None
    main_score = local_score or find_leading_score(metrics) or "holdout_loss"
    return "  ".join(
        f"{format_name(name)} {format_metric(name, metrics[name])}"
        for name in ("train_loss", "val_loss", main_score, "disagreement")
        if name in metrics
    )


def describe_step_sizes(step_sizes: dict[str, float]) -> str:
    """List step sizes by name, as in "eta_x 0.05, eta_y 0.001"."""
    return ", ".join(f"{name} {value:.3g}" for name, value in step_sizes.items())


def describe_class_counts(rows_by_class: dict[str, int]) -> str:
    """List classes with their numbers of rows, as in "ill (120), well (1,480)"."""
    entries = (f"{name} ({count:,})" for name, count in rows_by_class.items())
    return join_limited(entries, MAX_LISTED_CLASSES)
