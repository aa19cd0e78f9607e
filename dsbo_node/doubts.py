"""Reasons not to believe a model, from its metrics."""

import math

from dsbo_node.config.stop import StopSettings
from dsbo_node.history import Metrics

UNFITTED_SPLITS = ("test", "holdout")
ERRORS = 2.0  # standard errors that a difference must pass
SMALLEST_GAP = 0.02  # between the validation score and the held-out one
SMALLEST_R2 = 0.01
BARELY_LOWER = 0.99  # times the first validation loss
STILL_FALLING, OF_THE_START = 0.03, 0.015  # shares of the validation loss


def leading_score(metrics: Metrics) -> str | None:
    """The name of the score to go by: on rows that nothing was fitted on, if there are any."""
    names = (f"{split}_{s}" for split in (*UNFITTED_SPLITS, "val") for s in ("accuracy", "r2"))
    return next((name for name in names if name in metrics), None)


def compute_error_margin(name: str, metrics: Metrics) -> float:
    """Return how far a metric may be off, by its standard error. Without one, that is 0."""
    return float(ERRORS * metrics.get(f"{name}_se", 0))


def has_reached_target(stop: StopSettings, metrics: Metrics, margin: float) -> bool:
    """Say whether an evaluation meets the target of `stop` with `margin` to spare."""
    name = stop.metric_in(metrics)
    return name in metrics and stop.is_reached_by(metrics[name] - stop.sign * margin)


def no_better_than_trivial(metrics: Metrics, could_weigh_classes: bool) -> str | None:
    name = leading_score(metrics)
    if not name or f"{name}_se" not in metrics:
        return None
    split, _, score = name.partition("_")
    if score == "r2":
        if metrics[name] > max(ERRORS * metrics[f"{name}_se"], SMALLEST_R2):
            return None
        return (
            f"the model is no better than always predicting the mean ({split} r2 "
            f"{metrics[name]:.3f}); check the features, or try more rounds or another model"
        )
    # Class weights trade accuracy for balanced accuracy, so either may show that it has learnt.
    for score in ("accuracy", "balanced_accuracy"):
        gain = metrics[f"{split}_{score}"] - metrics[f"{split}_trivial_{score}"]
        if gain > ERRORS * metrics[f"{split}_{score}_se"]:
            return None
    if metrics[f"{split}_trivial_balanced_accuracy"] == 1:  # these rows have only one class
        return None
    ranks_well = metrics.get(f"{split}_auc", 0) > 0.75
    fix = "check the labels and the features"
    if ranks_well and could_weigh_classes:
        fix = "try class_weights: balanced"
    return (
        f"the model is not clearly better than the trivial prediction: {split} accuracy is "
        f"{metrics[name]:.1%} on {metrics[f'{split}_rows']:,} rows, and always answering the "
        f"commonest class gives {metrics[f'{split}_trivial_accuracy']:.1%}; {fix}"
    )


def worse_than_chance(metrics: Metrics) -> bool:
    """Beyond doubt, on any split: as where a site's labels mean something else."""
    for split in (*UNFITTED_SPLITS, "val", "train"):
        chance = metrics.get(f"{split}_trivial_balanced_accuracy", 0)
        name = f"{split}_balanced_accuracy"
        if 0 < chance < 1 and metrics[name] + ERRORS * metrics[f"{name}_se"] < chance:
            return True
    return False


def overfitted_validation(metrics: Metrics) -> str | None:
    for split in UNFITTED_SPLITS:
        for score in ("accuracy", "r2"):
            fitted, unfitted = f"val_{score}", f"{split}_{score}"
            if not {f"{fitted}_se", f"{unfitted}_se"} <= metrics.keys():
                continue
            error = math.hypot(metrics[f"{fitted}_se"], metrics[f"{unfitted}_se"])
            # Test rows may be of another kind; held-out ones are drawn like the validation rows.
            if split == "test" and f"holdout_{score}" in metrics:
                continue
            if metrics[fitted] - metrics[unfitted] > max(ERRORS * error, SMALLEST_GAP):
                return (
                    f"the validation rows are overfitted: val {score} is {metrics[fitted]:.3f}, "
                    f"but {split} {score} {metrics[unfitted]:.3f}; judge, stop and select by "
                    "holdout_ metrics, and give more validation rows"
                )
    return None


def far_from_converged(first: float, late: float, last: float) -> str | None:
    """From the validation loss. Steps shrink so fast that the last third should change little."""
    if late - last <= max(STILL_FALLING * abs(last), OF_THE_START * abs(first)):
        return None
    return (
        f"the run is far from converged: in its last third the validation loss still fell from "
        f"{late:.3g} to {last:.3g}; start again with more rounds"
    )


def stalled(first: Metrics, last: Metrics) -> str | None:
    """For a run that did compute, and ends where it began."""
    before, after = (line.get("val_loss", 0) for line in (first, last))
    if not (last["oracle_calls"] and after > BARELY_LOWER * before > 0):
        return None
    return (
        "the validation loss has not fallen; check the features' scales, "
        "or try more rounds or other steps"
    )
