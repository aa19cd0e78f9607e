"""What goes into a line of metrics.jsonl beside the scores, and in which order."""

from collections.abc import Iterator, Sequence

import numpy as np

from dsbo_node.config.run import Run
from dsbo_node.engine.comm.costs import Costs, Numbers
from dsbo_node.history import LAST_FIT_LOSS
from dsbo_node.run_warnings import RunWarning, WarningKind

# If one of these is not finite, the run has diverged. Any other metric is only undefined.
VITAL = ("train_loss", "val_loss", "disagreement", "x_disagreement", "hypergradient_norm")
_LEADING = ("train_loss", "val_loss", "test_accuracy", "local_test_accuracy")


def counters(costs: Costs, held: Numbers, members: int) -> dict[str, list[float]]:
    """A sum and a weight each, from which an evaluation takes the mean over the members."""
    computed = costs.by_node[np.isin(costs.nodes, held), 0].sum()
    waited = costs.by_arc[np.isin(costs.ends[0], held), 1].sum()
    return {
        "bytes_sent": [float(costs.by_arc[:, 0].sum()) / members, len(held) / members],
        "compute_seconds": [float(computed), len(held)],
        "wait_seconds": [float(waited), len(held)],
    }


def without_validation_scores(scores: dict[str, float]) -> dict[str, float]:
    """Removes the scores that the last fit turns into training scores. The loss is renamed."""
    others = {name: value for name, value in scores.items() if not name.startswith("val_")}
    return others | {LAST_FIT_LOSS: scores["val_loss"]}


def in_order(scores: dict[str, float]) -> dict[str, float]:
    names = dict.fromkeys([*_LEADING, *sorted(scores)])
    return {name: scores[name] for name in names if name in scores}


def warnings_about(undefined: Sequence[str], run: Run) -> Iterator[RunWarning]:
    for name in undefined:
        if not run.privacy:
            yield RunWarning(
                WarningKind.UNDEFINED_METRIC,
                f"{name} is left out where it is not a finite number, as 0 / 0 is not",
            )
        elif run.stop and run.stop.metric == name:
            yield RunWarning(
                WarningKind.NOISY_STOP_METRIC,
                f"under privacy, noise swamps {name} in some evaluations, which `stop` skips; "
                "raise eval_every, or stop on a loss",
            )
