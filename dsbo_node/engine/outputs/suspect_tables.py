"""A site's suspects, and the classes that it confuses, as CSV."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.engine.evaluation.suspects import Suspects
from dsbo_node.engine.start.setup import Setup
from dsbo_node.folders import CONFUSION, SUSPECTS
from dsbo_node.spreadsheet import to_csv

DOUBLE_DIGITS = 17


def suspect_tables(setup: Setup, held: int, found: Suspects) -> dict[str, str]:
    """By file name."""
    origin, classes = setup.origins[held], setup.description["classes"] or ()
    order = found.suspicion.argsort(descending=True, stable=True)
    names, positions = [origin.unchecked[split] for split in found.splits], order.cpu().numpy()

    def readable(targets: Tensor) -> list[Any]:
        if classes:
            return [classes[int(label)] for label in targets[order].tolist()]
        scaling = origin.schema["target"] if origin.schema else {"scale": 1, "shift": 0}
        return _in_target_units(targets[order], scaling["scale"], scaling["shift"])

    table: dict[str, Any] = {"rank": range(1, len(order) + 1)}
    if names[0].ids is not None:
        ids = [each for part in names for each in part.ids.to_pylist()]
        table["id"] = [ids[position] for position in positions]
    table["row"] = np.concatenate([part.numbers for part in names])[positions].tolist()
    table["suspicion"] = found.suspicion[order].tolist()
    table["label"] = readable(found.labels)
    if found.predicted is not None:
        table["predicted"] = readable(found.predicted)
    if found.review:
        table["probability_wrong"] = torch.sigmoid(found.suspicion[order]).tolist()
        table["suggested"] = readable(found.review.suggested)
    tables = {SUSPECTS: to_csv(list(table), zip(*table.values(), strict=True))}
    if found.review and found.review.confusion is not None:
        rows = zip(classes, found.review.confusion.tolist(), strict=True)
        tables[CONFUSION] = to_csv(
            ["true class", *(f"labelled {name}" for name in classes)],
            ([name, *shares] for name, shares in rows),
        )
    return tables


def _in_target_units(scaled: Tensor, scale: float, shift: float) -> list[float]:
    """Undo the targets' scaling, and give each value the fewest digits that scale to it again.

    A label then reads as it does in the site's file, without the noise of its scaled form.
    """
    stored = (scaled if scaled.is_floating_point() else scaled.double()).cpu().numpy()
    exact = stored.astype(np.float64) * scale + shift
    largest = np.abs(exact[np.isfinite(exact)]).max(initial=0) or 1.0
    fewest_decimals, shortest = -math.ceil(math.log10(largest)), exact
    for decimals in reversed(range(fewest_decimals, fewest_decimals + DOUBLE_DIGITS)):
        rounded = exact.round(decimals) + 0.0  # the sum turns −0 into 0
        is_same = ((rounded - shift) / scale).astype(stored.dtype) == stored
        shortest = np.where(is_same, rounded, shortest)
    values: list[float] = shortest.tolist()
    return values
