"""Scores and their standard errors, from sums that agents can add up without sharing rows.

Sums are named `SPLIT_NAME` for a plain mean, as [total, count], and `SPLIT:KIND` for a tally that
gives several scores.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dsbo_node.errors import SettingError

Sums = dict[str, list[float]]
Scores = dict[str, float]

AUC_BINS = 1024


def add(a: Sums, b: Sums) -> Sums:
    both = {
        key: [p + q for p, q in zip(a[key], b[key], strict=True)] for key in a.keys() & b.keys()
    }
    return a | b | both


def guesses(scores: Tensor) -> Tensor:
    """`scores` is (rows, outputs)."""
    return (scores[:, 0] > 0).long() if scores.shape[1] == 1 else scores.argmax(1)


def margins(scores: Tensor) -> Tensor:
    """Of the second of two classes."""
    return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]


def by_label(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """(labels, outputs) and (labels,), also where a row has several labels.

    Those have one logit each, or an axis of classes: the second as in torch, or else the last.
    """
    labels = targets.numel()
    if labels > len(targets) and scores.numel() > labels:
        if scores.shape[2:] == targets.shape[1:]:
            scores = scores.movedim(1, -1)
        elif scores.shape[:-1] != targets.shape:
            labels = 0
    if not labels or scores.numel() % labels:
        raise SettingError(
            "problem",
            f"`predict` gives shape {list(scores.shape)} for targets of {list(targets.shape)}; "
            "give one score for each label, or add an axis of classes after the rows",
        )
    return scores.reshape(labels, -1), targets.reshape(labels).long()


def tally(scores: Tensor, targets: Tensor, classifies: bool) -> Sums:
    """By kind. Both tensors have rows first."""
    if not classifies:
        return _tally_values(scores.reshape(len(targets), -1), targets.reshape(len(targets), -1))
    scores, targets = by_label(scores, targets)
    classes = max(scores.shape[1], 2)
    if targets.min() < 0 or targets.max() >= classes:
        raise SettingError(
            "problem",
            f"`predict` scores the classes 0 to {classes - 1}, but other labels occur; "
            "number classes from 0, or make a regression's targets floats",
        )
    return {"classes": _hits_and_counts(scores, targets, classes)}


def _hits_and_counts(scores: Tensor, targets: Tensor, classes: int) -> list[float]:
    right = targets[guesses(scores) == targets]
    return torch.cat([each.bincount(minlength=classes) for each in (right, targets)]).tolist()


def _tally_values(scores: Tensor, targets: Tensor) -> Sums:
    values = targets.double()
    errors = (scores - values).square()
    sums = [values**power for power in range(5)] + [errors * values**power for power in range(3)]
    found = {"values": [float(each.sum()) for each in (*sums, errors.square())]}
    if targets.shape[1] > 1:  # they may be yes/no labels, which only all rows together can tell
        others = int(((targets != 0) & (targets != 1)).sum())
        not_one_hot = int((targets.sum(1) != 1).sum())
        as_labels = _hits_and_counts(scores.reshape(-1, 1), (targets > 0).long().flatten(), 2)
        found["tags"] = [others, not_one_hot, *as_labels]
    return found


def histograms(margins: Tensor, positive: Tensor) -> list[float]:
    """For an AUC. Bins widen away from zero, to suit weak and confident models alike."""
    position = ((margins.double().nan_to_num() * 1000).asinh() / 24 + 0.5) * AUC_BINS
    bins = position.clamp(0, AUC_BINS - 1).long().cpu() + AUC_BINS * positive.cpu()
    return torch.bincount(bins, minlength=2 * AUC_BINS).tolist()


def tally_mean(values: Tensor, groups: int) -> list[float]:
    """Of one value for each row, where the rows of a group all have the group's mean."""
    wide = values.double()
    return [float(wide.sum()), float(wide.square().sum()), values.numel(), groups]


def finish(sums: Sums) -> Scores:
    """The metrics. Those that the rows leave undefined are left out."""
    tallies = {key: own for key, own in sums.items() if key.rpartition(":")[2] in _KINDS}
    for key in [key for key in tallies if key.endswith(":tags")]:
        (others, not_one_hot, *as_labels), split = tallies.pop(key), key.partition(":")[0]
        if not_one_hot and not others:
            tallies[f"{split}:classes"] = as_labels
            del tallies[f"{split}:values"]
    found: Scores = {}
    for key, own in tallies.items():
        split, _, kind = key.partition(":")
        found |= {f"{split}_{name}": value for name, value in _KINDS[kind](own).items()}
    means = {key: own for key, own in sums.items() if key.rpartition(":")[2] not in _KINDS}
    return found | {key: total / count for key, (total, count) in means.items() if count}


def _variance_of_share(hits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Agresti and Coull's, which unlike the usual one is not 0 when a few rows are all right."""
    share = (hits + 1) / (counts + 2)
    return np.asarray(share * (1 - share) / (counts + 2))


def _classes(sums: list[float]) -> Scores:
    hits, counts = np.array(sums, dtype=np.float64).reshape(2, -1)
    found = {"recall": hits[1] / counts[1]} if len(counts) == 2 and counts[1] else {}
    hits, counts = hits[counts > 0], counts[counts > 0]
    found |= {
        "accuracy": hits.sum() / counts.sum(),
        "accuracy_se": math.sqrt(_variance_of_share(hits.sum(), counts.sum())),
        "trivial_accuracy": counts.max() / counts.sum(),
        "balanced_accuracy": (hits / counts).mean(),
        "balanced_accuracy_se": math.sqrt(_variance_of_share(hits, counts).sum()) / len(counts),
        "trivial_balanced_accuracy": 1 / len(counts),
    }
    return {name: float(value) for name, value in found.items()}


def _auc(sums: list[float]) -> Scores:
    negative, positive = np.array(sums, dtype=np.float64).reshape(2, -1)
    if not (pairs := negative.sum() * positive.sum()) > 0:
        return {}
    return {"auc": float((positive * (negative.cumsum() - negative / 2)).sum() / pairs)}


def _ranking(sums: list[float]) -> Scores:
    if not (found := _auc(sums)):
        return {}
    negative, positive = np.array(sums, dtype=np.float64).reshape(2, AUC_BINS)[:, ::-1]
    precision = positive.cumsum() / np.maximum((negative + positive).cumsum(), 1)
    return found | {
        "average_precision": float(precision @ positive / positive.sum()),
        "trivial_average_precision": float(precision[-1]),
    }


def _values(sums: list[float]) -> Scores:
    """R² = 1 − Σ e / Σ d, for the squared errors e and the targets' squared deviations d."""
    count, t, t2, t3, t4, e, et, et2, e2 = sums
    if not (spread := t2 - t * t / count) > 0:
        return {}
    mean, ratio = t / count, e / spread
    # By the delta method, the ratio's error is that of Σ (e − ratio d), over Σ d.
    ed = et2 - 2 * mean * et + mean * mean * e
    d2 = t4 - mean * (4 * t3 - mean * (6 * t2 - 3 * mean * t))
    variance = max(e2 - 2 * ratio * ed + ratio * ratio * d2, 0)
    return {"r2": 1 - ratio, "r2_se": math.sqrt(variance) / spread}


def _loss(sums: list[float]) -> Scores:
    total, squares, rows, groups = sums
    found = {"loss": total / rows}
    if groups > 1:
        found["loss_se"] = math.sqrt(max(squares - total * total / rows, 0) / (groups - 1) / rows)
    return found


_KINDS: dict[str, Callable[[list[float]], Scores]] = {
    "classes": _classes,
    "ranking": _ranking,
    "auc": _auc,
    "values": _values,
    "tags": lambda _: {},  # `finish` settles what they are first
    "loss": _loss,
    "rows": lambda sums: {"rows": sums[0]},
    "withheld": lambda sums: {"rows_withheld": sums[0]},
}
