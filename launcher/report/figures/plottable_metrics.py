"""This module finds out which metrics and costs a set of runs has, and so what can be plotted."""

from collections.abc import Mapping, Sequence

from dsbo_node.engine.evaluation.model_quality_warnings import find_leading_score
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.terminal.metric_names import find_local_model_score

# Each label, such as a method's name, has one history of evaluations for each of its seeds.
HistoriesByLabel = Mapping[str, Sequence[Sequence[Metrics]]]

# These costs are whole numbers, unlike time. Each has the title of its axis.
COUNTED_COSTS = {
    "round": "rounds",
    "bytes_sent": "bytes sent by all",
    "oracle_calls": "oracle calls per agent",
}


def list_evaluations(histories: HistoriesByLabel) -> list[Metrics]:
    """Return the metrics of every evaluation of every seed of every label."""
    return [metrics for seeds in histories.values() for history in seeds for metrics in history]


def select_recorded_metrics(histories: HistoriesByLabel, names: Sequence[str]) -> list[str]:
    """Return those of the names that any evaluation has, in their order and without repeats."""
    recorded = {name for metrics in list_evaluations(histories) for name in metrics}
    return [name for name in dict.fromkeys(names) if name in recorded]


def choose_costs(histories: HistoriesByLabel) -> dict[str, str]:
    """Return the costs to plot against, each with its axis title. Simulated time is preferred."""
    if any(metrics.get("simulated_seconds") for metrics in list_evaluations(histories)):
        return {"simulated_seconds": "simulated seconds"} | COUNTED_COSTS
    return {"seconds": "seconds"} | COUNTED_COSTS


def choose_scores(histories: HistoriesByLabel, is_fleet: bool = False) -> list[str]:
    """Return the losses and the leading score. A fleet starts with its devices' own score."""
    last = list_evaluations(histories)[-1]
    local_score = find_local_model_score(last) if is_fleet else None
    candidates = (local_score, "train_loss", "val_loss", "holdout_loss", find_leading_score(last))
    return [name for name in candidates if name and name in last]
