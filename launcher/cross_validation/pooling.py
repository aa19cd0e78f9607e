"""This module joins the folds' scores.

A pooled score is the mean of the folds' scores, weighted by their rows. For an accuracy that equals
the score of all predictions together. For an AUC it is better than that score, which would rank the
outputs of different models against each other.

Its variance is estimated in two ways, and the larger counts. The folds' own standard errors see the
chance in the choice of test rows. The spread between the folds also sees the differences between
sites or periods. It rests on only a few numbers, so where the result depends on it, the interval is
at least as wide as Student's.

Both take the folds to be independent. But each fold learns from the rows that the others test, and
for a weak model that doubles the variance. So it is doubled here, much as Nadeau and Bengio's
correction does. For a strong and stable model this errs on the wide side.
"""

import math
from collections.abc import Sequence

import numpy as np

from dsbo_node.run_directory.metrics_file import Metrics
from dsbo_node.summaries.auc_errors import Z_95

_ERROR_SUFFIXES = ("_se", "_low", "_high")
_AT_LEAST_ZERO = (
    "accuracy",
    "auc",
    "recall",
    "precision",
    "concordance",
    "rmse",
    "mae",
    "deviance",
)
_AT_MOST_ONE = ("accuracy", "auc", "recall", "precision", "concordance", "r2", "explained")


def pool_metrics(folds: Sequence[Metrics], *, are_random: bool) -> Metrics:
    """Add up the folds' counts, and average each score over the folds that have it.

    Folds that `are_random` are drawn row by row, so their own errors measure how they differ. That
    does not hold for sites, periods or groups.
    """
    pooled: Metrics = {"test_rows": 0}
    for name in dict.fromkeys(name for fold in folds for name in fold):
        scored = [fold for fold in folds if fold.get(name) is not None]
        if name.endswith(_ERROR_SUFFIXES):
            continue
        if all(isinstance(fold[name], int) for fold in scored):
            pooled[name] = sum(fold[name] for fold in scored)
        else:
            pooled |= _average_score(name, scored, are_random)
    return pooled


def _average_score(name: str, folds: Sequence[Metrics], are_random: bool) -> Metrics:
    """Return the score with its standard error and 95% interval, if two folds have it."""
    from scipy.special import stdtrit  # Nodes import this module, and need not wait for SciPy.

    values, errors, rows = np.array(
        [(fold[name], fold.get(f"{name}_se") or 0, fold["test_rows"]) for fold in folds]
    ).T
    weights = rows / rows.sum()
    mean = float(weights @ values)
    if "trivial" in name or len(folds) < 2:
        return {name: mean}
    # Each fold has pulled the mean towards itself by its weight, which the divisor undoes.
    spread = math.hypot(*weights * (values - mean) / np.sqrt(1 - weights))
    error = math.sqrt(2) * max(math.hypot(*weights * errors), spread)
    half_width = Z_95 * error
    if not (are_random and errors.any()):
        half_width = max(half_width, float(stdtrit(len(folds) - 1, 0.975)) * spread)
    lowest = 0.0 if name.endswith(_AT_LEAST_ZERO) else -math.inf
    highest = 1.0 if name.endswith(_AT_MOST_ONE) else math.inf
    return {
        name: mean,
        f"{name}_se": error,
        f"{name}_low": max(mean - half_width, lowest),
        f"{name}_high": min(mean + half_width, highest),
    }
