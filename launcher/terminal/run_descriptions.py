"""This module describes a run's plan and its progress in a few words."""

from dsbo_node.common.errors import join_limited
from dsbo_node.config.data import TableData
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.engine.evaluation.model_quality_warnings import find_leading_score
from dsbo_node.lifecycle.engine_events import ViewChanged
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from launcher.terminal.formatting import (
    escape_unprintable,
    format_count,
    format_metric_with_error,
    format_name,
    format_number,
)
from launcher.terminal.metric_names import find_local_model_score

MAX_LISTED_NODES = 4
MAX_LISTED_CLASSES = 20


def describe_work(plan: Plan) -> str:
    """Say what the sites are doing, as in "Scoring linear and curves, at 3 sites"."""
    if isinstance(plan.run, EvaluationRun):
        names = escape_unprintable(" and ".join(plan.run.model_names))
        return f"Scoring {names}, at {describe_sites(plan)}"
    return f"Training a {describe_goal(plan)}"


def describe_goal(plan: Plan) -> str:
    """Say what a run is for, as in "model of 'state', at 3 sites"."""
    return f"model of {describe_subject(plan)}, at {describe_sites(plan)}"


def describe_subject(plan: Plan) -> str:
    """Name what a run models: a table's target, a built-in data set, or a user's own problem."""
    data = plan.run.data
    if not data:
        return f"the problem {plan.run.problem.name.rpartition(':')[2]}"
    if not isinstance(data, TableData):
        return f"the {data.name} data"
    target = f"'{escape_unprintable(str(data.target))}'" if data.target else "the label"
    if data.task == "counts":
        return f"the count of {target}"
    return f"the time to {target}" if data.task == "survival" else target


def describe_sites(plan: Plan) -> str:
    """Give the number of a run's nodes, which are devices in a fleet and else sites."""
    return format_count(len(plan.graph), "device" if plan.graph.fleet.has_profiles else "site")


def describe_plan(plan: Plan) -> str:
    """Name a run's method, such as "dsgda-gt on l2-tuning (table), 3 agents (ring)"."""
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
    if plan.hubs.join_all_sites:
        return f"through {' and '.join(topology.hubs)}"
    if topology.sequence:
        text = f"{format_count(len(phases), 'graph')} in turn"
    elif topology.kind:
        text = topology.kind
    elif topology.directed:
        text = format_count(len(phases[0].edge), "edge")
    else:
        text = format_count(len(plan.graph.edges), "edge")
    return f"{text}, directed" if topology.directed else text


def describe_masking(plan: Plan) -> str:
    """Say what the other sites see of one site's numbers."""
    if len(plan.graph) < FEWEST_MASKED_SITES:
        return (
            f"Nothing is masked with fewer than {FEWEST_MASKED_SITES} sites, since each could "
            "subtract its own share from a total."
        )
    seen = "Names of columns and levels, and coarse ranges, are not."
    if plan.is_evaluation:
        return "A site's sums are masked, so the others see only the total of all sites."
    if plan.run.secure_aggregation:
        return (
            f"A site's sums and model are masked, so the others see only all sites' total. {seen}"
        )
    return (
        f"A site's sums are masked, so the others see only all sites' total. {seen} Neighbours "
        "also see its model in every round, which secure_aggregation would hide."
    )


def describe_view_change(change: ViewChanged) -> str:
    """Say how many members a run now has, and which nodes have left or joined."""
    parts = [format_count(change.members, "member")]
    if change.left:
        parts.append(f"without {join_limited(change.left, MAX_LISTED_NODES)}")
    if change.joined:
        parts.append(f"joined by {join_limited(change.joined, MAX_LISTED_NODES)}")
    return "; ".join(parts)


def describe_evaluation(metrics: Metrics, is_fleet: bool = False) -> str:
    """List the main score and the losses of one evaluation.

    In a fleet of devices, the main score is that of the devices' own models.
    """
    local_score = find_local_model_score(metrics) if is_fleet else None
    main_score = local_score or find_leading_score(metrics) or "holdout_loss"
    return "  ".join(
        f"{format_name(name)} {format_metric_with_error(name, metrics)}"
        for name in (main_score, "val_loss", "train_loss")
        if name in metrics
    )


def describe_step_sizes(step_sizes: dict[str, float]) -> str:
    """List step sizes by name, as in "eta_x 0.05, eta_y 0.001"."""
    return ", ".join(f"{name} {format_number(value)}" for name, value in step_sizes.items())


def describe_class_counts(rows_by_class: dict[str, int]) -> str:
    """List classes with their numbers of rows, as in "ill (120), well (1,480)"."""
    entries = (f"{name} ({count:,})" for name, count in rows_by_class.items())
    return join_limited(entries, MAX_LISTED_CLASSES)
