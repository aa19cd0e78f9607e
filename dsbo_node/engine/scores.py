"""Accuracy, ROC AUC and R² from sums that agents can add up without sharing rows."""

import numpy as np
import torch
from torch import Tensor

Sums = dict[str, list[float]]

AUC_BINS = 1024


def add(a: Sums, b: Sums) -> Sums:
    both = {
        key: [p + q for p, q in zip(a[key], b[key], strict=True)] for key in a.keys() & b.keys()
    }
    return a | b | both


def tally(scores: Tensor, targets: Tensor, with_auc: bool) -> Sums:
    """`scores` is (rows, outputs). Whole-number targets are classes."""
    rows, first = len(targets), scores[:, 0].double()
    if targets.is_floating_point():
        values = targets.double().reshape(rows, -1)
        errors = (scores - values).square().sum()
        return {
            "r2": [float(errors), float(values.sum()), float(values.square().sum()), values.numel()]
        }
    binary = scores.shape[1] == 1
    guesses = (first > 0).long() if binary else scores.argmax(1)
    sums: Sums = {"accuracy": [int((guesses == targets.reshape(rows)).sum()), rows]}
    if with_auc and scores.shape[1] <= 2:
        margins = first if binary else scores[:, 1] - first
        # Bins are narrow near zero and widen outward, to suit weak and confident models alike.
        position = ((margins.nan_to_num() * 1000).asinh() / 24 + 0.5) * AUC_BINS
        bins = position.clamp(0, AUC_BINS - 1).long() + AUC_BINS * (targets.reshape(rows) > 0)
        sums["auc"] = torch.bincount(bins.cpu(), minlength=2 * AUC_BINS).tolist()
    return sums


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
