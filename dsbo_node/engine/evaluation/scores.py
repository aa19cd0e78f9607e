"""Accuracy, ROC AUC and R² from sums that agents can add up without sharing rows."""

import numpy as np
import torch
from torch import Tensor

from dsbo_node.errors import SettingError

Sums = dict[str, list[float]]

AUC_BINS = 1024


def add(a: Sums, b: Sums) -> Sums:
    both = {
        key: [p + q for p, q in zip(a[key], b[key], strict=True)] for key in a.keys() & b.keys()
    }
    return a | b | both


def guesses(scores: Tensor) -> Tensor:
    """`scores` is (rows, outputs)."""
    return (scores[:, 0] > 0).long() if scores.shape[1] == 1 else scores.argmax(1)


def tally(scores: Tensor, targets: Tensor, classifies: bool, with_auc: bool) -> Sums:
    rows = len(targets)
    if not classifies:
        values = targets.double().reshape(rows, -1)
        sums = ((scores - values).square(), values, values.square(), torch.ones_like(values))
        return {"r2": [float(each.sum()) for each in sums]}
    targets, highest = targets.reshape(rows), max(scores.shape[1] - 1, 1)
    if targets.min() < 0 or targets.max() > highest:
        raise SettingError(
            "problem",
            f"`predict` scores the classes 0 to {highest}, but other labels occur; "
            "number classes from 0, or make a regression's targets floats",
        )
    found: Sums = {"accuracy": [int((guesses(scores) == targets).sum()), rows]}
    if with_auc and scores.shape[1] <= 2:
        margins = scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]
        found["auc"] = histograms(margins, targets > 0)
    return found


def histograms(margins: Tensor, positive: Tensor) -> list[float]:
    """For an AUC. Bins widen away from zero, to suit weak and confident models alike."""
    position = ((margins.double().nan_to_num() * 1000).asinh() / 24 + 0.5) * AUC_BINS
    bins = position.clamp(0, AUC_BINS - 1).long().cpu() + AUC_BINS * positive.cpu()
    return torch.bincount(bins, minlength=2 * AUC_BINS).tolist()


def finish(name: str, sums: list[float]) -> float | None:
    """The metric from its sums, or None where the rows leave it undefined."""
    if len(sums) == 2:
        return sums[0] / sums[1]
    if name.endswith("r2"):
        errors, total, squares, count = sums
        spread = squares - total * total / count
        return 1 - errors / spread if spread > 0 else None
    negative, positive = np.array(sums, dtype=np.float64).reshape(2, AUC_BINS)
    pairs = negative.sum() * positive.sum()
    return float((positive * (negative.cumsum() - negative / 2)).sum() / pairs) if pairs else None
