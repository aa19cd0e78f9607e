"""These functions find reasons in a run's metrics not to believe its model.

Each `diagnose_` function returns a warning's message, or None if it finds nothing.
"""

import math

from dsbo_node.common.leading_scores import LEADING_SCORES, name_leading_scores
from dsbo_node.config.early_stopping import EarlyStoppingSettings
from dsbo_node.run_directory.metrics_file import Metrics

UNFITTED_SPLITS = ("test", "holdout")
STANDARD_ERRORS = 2.0  # A difference counts only if it exceeds so many.
MIN_OVERFITTING_GAP = 0.02  # This is between a validation score and the held-out one.
MIN_GAIN = 0.01  # This is of a leading score other than the accuracy, over the trivial one.
MIN_AUC_OF_GOOD_RANKING = 0.75
# A run has stalled if its last validation loss is above this share of its first.
STALLED_SHARE = 0.99
# In a run's last third, the validation loss may fall by this share of its last or its first value.
MAX_LATE_FALL_OF_LAST = 0.03
MAX_LATE_FALL_OF_FIRST = 0.015

# For each leading score, this has the prediction that ignores the features.
TRIVIAL_ANSWERS = {
    "accuracy": "always answering the commonest class",
    "r2": "always predicting the mean",
    "deviance_explained": "giving all rows the same rate",
    "concordance": "giving all rows the same risk",
}


def find_leading_score(metrics: Metrics) -> str | None:
    """Return the name of the score to go by, which is on unfitted rows if there are any."""
    for split in (*UNFITTED_SPLITS, "val"):
        for name in name_leading_scores(split):
            if name in metrics:
                return name
    return None


def compute_error_margin(name: str, metrics: Metrics) -> float:
    """Return how far a metric may be off, by its standard error. Without one, that is 0."""
    return float(STANDARD_ERRORS * metrics.get(f"{name}_se", 0))


def has_reached_target(stop: EarlyStoppingSettings, metrics: Metrics, margin: float) -> bool:
    """Return whether an evaluation meets the target of `stop` by at least `margin`."""
    name = stop.metric_in(metrics)
    return name in metrics and stop.is_reached_by(metrics[name] - stop.sign * margin)


def diagnose_trivial_model(metrics: Metrics, could_weigh_classes: bool) -> str | None:
    """Find a model that is not clearly better than always giving the same answer."""
    name = find_leading_score(metrics)
    if not name or f"{name}_se" not in metrics:
        return None
    split, _, score = name.partition("_")
    if score == "accuracy":
        return _diagnose_trivial_classifier(metrics, split, could_weigh_classes)
    gain = metrics[name] - metrics.get(f"{split}_trivial_{score}", 0)
    if gain > max(compute_error_margin(name, metrics), MIN_GAIN):
        return None
    return (
        f"the model is no better than {TRIVIAL_ANSWERS[score]} "
        f"({name.replace('_', ' ')} {metrics[name]:.3f}); "
        "check the features, or try more rounds or another model"
    )


def _diagnose_trivial_classifier(
    metrics: Metrics, split: str, could_weigh_classes: bool
) -> str | None:
    # Class weights trade accuracy for balanced accuracy, so either may show that it has learnt.
    for score in ("accuracy", "balanced_accuracy"):
        gain = metrics[f"{split}_{score}"] - metrics[f"{split}_trivial_{score}"]
        if gain > STANDARD_ERRORS * metrics[f"{split}_{score}_se"]:
            return None
    if metrics[f"{split}_trivial_balanced_accuracy"] == 1:  # These rows have only one class.
        return None
    fix = "check the labels and the features"
    if could_weigh_classes and metrics.get(f"{split}_auc", 0) > MIN_AUC_OF_GOOD_RANKING:
        fix = "try class_weights: balanced"
    return (
        f"the model is not clearly better than the trivial prediction: {split} accuracy is "
        f"{metrics[f'{split}_accuracy']:.1%} on {metrics[f'{split}_rows']:,} rows, and always "
        f"answering the commonest class gives {metrics[f'{split}_trivial_accuracy']:.1%}; {fix}"
    )


def is_worse_than_chance(metrics: Metrics) -> bool:
    """Return whether any split is clearly below chance, as where labels mean something else."""
    for split in (*UNFITTED_SPLITS, "val", "train"):
        chance = metrics.get(f"{split}_trivial_balanced_accuracy", 0)
        name = f"{split}_balanced_accuracy"
        if 0 < chance < 1 and metrics[name] + compute_error_margin(name, metrics) < chance:
            return True
        name = f"{split}_concordance"
        if name in metrics and metrics[name] + compute_error_margin(name, metrics) < 0.5:
            return True
    return False


def diagnose_overfitting(metrics: Metrics) -> str | None:
    """Find a validation score that is clearly above the same score on unfitted rows."""
    for split in UNFITTED_SPLITS:
        for score in LEADING_SCORES:
            fitted, unfitted = f"val_{score}", f"{split}_{score}"
            if f"{fitted}_se" not in metrics or f"{unfitted}_se" not in metrics:
                continue
            # Test rows may be of another kind; held-out ones are drawn like the validation rows.
            if split == "test" and f"holdout_{score}" in metrics:
                continue
            error = math.hypot(metrics[f"{fitted}_se"], metrics[f"{unfitted}_se"])
            gap = metrics[fitted] - metrics[unfitted]
            if gap > max(STANDARD_ERRORS * error, MIN_OVERFITTING_GAP):
                return (
                    f"the validation rows are overfitted: val {score} is {metrics[fitted]:.3f}, "
                    f"but {split} {score} {metrics[unfitted]:.3f}; judge, stop and select by "
                    "holdout_ metrics, and give more validation rows"
                )
    return None


def diagnose_slow_convergence(first: float, late: float, last: float) -> str | None:
    """Find a validation loss that still fell much from `late`, where the last third began.

    The step sizes shrink so fast that the last third of a run should change little.
    """
    if late - last <= max(MAX_LATE_FALL_OF_LAST * abs(last), MAX_LATE_FALL_OF_FIRST * abs(first)):
        return None
    return (
        f"the run is far from converged: in its last third the validation loss still fell from "
        f"{late:.3g} to {last:.3g}; start again with more rounds"
    )


def diagnose_stall(first: Metrics, last: Metrics) -> str | None:
    """Find a run that did compute, but whose validation loss ends where it began."""
    first_loss = first.get("val_loss", 0)
    has_stalled = first_loss > 0 and last.get("val_loss", 0) > STALLED_SHARE * first_loss
    if not (has_stalled and last["oracle_calls"]):
        return None
    return (
        "the validation loss has not fallen; check the features' scales, "
        "or try more rounds or other steps"
    )
