"""These functions shape a line of metrics.jsonl: its costs, its order, and what it leaves out."""

import numpy as np

from dsbo_node.engine.comm.costs import Costs
from dsbo_node.graph.array_types import IntArray
from dsbo_node.run_directory.metrics_file import LAST_FIT_LOSS
from dsbo_node.summaries.evaluation import CostSums
from dsbo_node.summaries.scores import Mean, Scores

# If one of these is not finite, the run has diverged. Any other metric is then only undefined.
MUST_BE_FINITE = ("train_loss", "val_loss", "disagreement", "x_disagreement", "hypergradient_norm")
_LEADING = ("train_loss", "val_loss", "test_accuracy", "local_test_accuracy")


def sum_costs(costs: Costs, held: IntArray, members: int) -> CostSums:
    """Return the held agents' share of the members' mean costs."""
    computed = costs.by_node[np.isin(costs.nodes, held), 0].sum()
    waited = costs.by_arc[np.isin(costs.ends[0], held), 1].sum()
    sent = costs.by_arc[:, 0].sum()
    return CostSums(
        bytes_sent=Mean(total=float(sent) / members, weight=len(held) / members),
        compute_seconds=Mean(total=float(computed), weight=len(held)),
        wait_seconds=Mean(total=float(waited), weight=len(held)),
    )


def drop_validation_scores(scores: Scores) -> Scores:
    """Remove the scores that the last fit turns into training scores, and rename their loss."""
    others = {name: value for name, value in scores.items() if not name.startswith("val_")}
    return others | {LAST_FIT_LOSS: scores["val_loss"]}


def sort_scores(scores: Scores) -> Scores:
    """Put the leading scores first, and the others in alphabetical order."""
    names = dict.fromkeys([*_LEADING, *sorted(scores)])
    return {name: scores[name] for name in names if name in scores}
