"""Numbers and runs as people read them."""

import math

from dsbo_node.doubts import leading_score
from dsbo_node.errors import some
from dsbo_node.events import ViewChanged
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan

# Metrics that fall towards 0, and so want a log axis.
SPREADS = (
    "disagreement",
    "x_disagreement",
    "consensus_error",
    "hypergradient_norm",
    "true_hypergradient_norm",
)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def duration(seconds: float) -> str:
    for limit, length, unit in ((0.9995, 1e-3, "ms"), (120, 1, "s"), (7200, 60, "min")):
        if seconds < limit:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds / 3600:,.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def metric(name: str, value: float) -> str:
    return f"{value:.2%}" if name.endswith(("accuracy", "recall")) else f"{value:.4g}"


def epsilon(spent: float) -> str:
    """Never rounded down."""
    return f"{math.ceil(1000 * spent) / 1000:g}"


def with_error(name: str, metrics: Metrics) -> str:
    if (error := metrics.get(f"{name}_se")) is None:
        return metric(name, metrics[name])
    shown = f"{100 * error:.2f}" if name.endswith("accuracy") else f"{error:.2g}"
    return f"{metric(name, metrics[name])} ± {shown}"


def own_models_score(metrics: Metrics) -> str | None:
    return next(
        (name for name in ("local_test_accuracy", "local_test_r2") if name in metrics), None
    )


def view(change: ViewChanged) -> str:
    moves = (("without", change.left), ("joined by", change.joined))
    said = (f"{word} {some(names, 4)}" for word, names in moves if names)
    return "; ".join([counted(change.members, "member"), *said])


def headline(metrics: Metrics, is_fleet: bool = False) -> str:
    score = (is_fleet and own_models_score(metrics)) or leading_score(metrics) or "holdout_loss"
    names = ["train_loss", "val_loss", score, "disagreement"]
    return "  ".join(
        f"{name.replace('_', ' ')} {metric(name, metrics[name])}"
        for name in names
        if name in metrics
    )


def steps(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in values.items())


def classes(rows: dict[str, int]) -> str:
    return some((f"{name} ({count:,})" for name, count in rows.items()), 20)


def title(plan: Plan) -> str:
    run = plan.run
    algorithm, problem = (part.name.rpartition(":")[2] for part in (run.algorithm, run.problem))
    data = f" ({run.data.name})" if run.data else ""
    topology, phases = run.topology, plan.graph.schedule.phases
    if topology.sequence:
        graph = f"{counted(len(phases), 'graph')} in turn"
    else:
        edges = len(phases[0].edge) if topology.directed else len(plan.graph.edges)
        graph = topology.kind or counted(edges, "edge")
    graph += ", directed" * topology.directed
    return f"{algorithm} on {problem}{data}, {counted(len(plan.graph), 'agent')} ({graph})"
