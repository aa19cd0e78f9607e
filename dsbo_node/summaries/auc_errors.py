"""These functions say how sure an AUC is, from the two classes' histograms of scores.

They take the model to be fixed. Rows that belong together count as fewer independent ones.
"""

import math

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]

Z_95 = 1.959964  # A normal estimate lies within so many standard errors 95 times in 100.
BISECTIONS = 30


def compute_influences(negative: Counts, positive: Counts) -> tuple[Counts, Counts]:
    """Return how far one more negative row, or positive one, in each bin would move the AUC."""
    share_of_positives_above = 1 - (positive.cumsum() - positive / 2) / positive.sum()
    share_of_negatives_below = (negative.cumsum() - negative / 2) / negative.sum()
    auc = positive @ share_of_negatives_below / positive.sum()
    return (
        (share_of_positives_above - auc) / negative.sum(),
        (share_of_negatives_below - auc) / positive.sum(),
    )


def compute_delong_variance(negative: Counts, positive: Counts) -> float:
    """Return the variance of DeLong, DeLong and Clarke-Pearson, where a bin's rows are ties."""
    variance = 0.0
    influences = compute_influences(negative, positive)
    for counts, influence in zip((negative, positive), influences, strict=True):
        rows = counts.sum()
        variance += counts @ np.square(influence) * rows / max(rows - 1, 1)
    return max(float(variance), 0.0)  # Noised counts may be negative.


def find_auc_interval(
    auc: float, variance: float, negatives: float, positives: float
) -> tuple[float, float]:
    """Return a 95% interval that holds also near 1 and with few rows.

    A sample whose AUC is too high also has too small a variance, so the AUC plus or minus two
    standard errors often misses. As in Wilson's interval for a share, each candidate is therefore
    judged by the variance that it would have itself. That is Newcombe's formula, scaled to the
    measured `variance` as far as enough rows are out of order to measure one.
    """

    def predict_variance(candidate: float) -> float:
        overlap = (1 - candidate) / (2 - candidate) + candidate / (1 + candidate)
        correlated_pairs = 1 + ((negatives + positives) / 2 - 1) * overlap
        return candidate * (1 - candidate) * correlated_pairs / (negatives * positives)

    evidence = min(negatives, positives) * auc * (1 - auc)
    scale = 1.0
    if evidence > 0:
        scale = (evidence * variance / predict_variance(auc) + 1) / (evidence + 1)

    def find_limit(outside: float) -> float:
        inside = auc
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            if abs(middle - auc) <= Z_95 * math.sqrt(scale * predict_variance(middle)):
                inside = middle
            else:
                outside = middle
        return outside

    return find_limit(0.0), find_limit(1.0)


def describe_auc_error(
    auc: float, negative: Counts, positive: Counts, design_effect: float = 1.0
) -> dict[str, float]:
    """Return the metrics `auc_se`, `auc_low` and `auc_high`.

    `design_effect` is the factor by which groups of rows raise the variance.
    """
    negatives, positives = (max(float(n.sum()) / design_effect, 1) for n in (negative, positive))
    variance = design_effect * compute_delong_variance(negative, positive)
    low, high = find_auc_interval(auc, variance, negatives, positives)
    standard_error = math.sqrt(variance)
    # A perfect ranking, or a class of one row, shows no spread, and yet is not sure.
    if auc in (0, 1) or min(negatives, positives) < 2:
        standard_error = (high - low) / (2 * Z_95)
    return {"auc_se": standard_error, "auc_low": low, "auc_high": high}
