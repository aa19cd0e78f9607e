"""These functions format a site's suspect rows, and the classes that it confuses, as CSV."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.engine.evaluation.suspects import Suspects
from dsbo_node.engine.start.setup import Setup
from dsbo_node.files.spreadsheet_csv import to_csv
from dsbo_node.run_directory.layout import CONFUSION, SUSPECTS

FLOAT64_DIGITS = 17


def format_suspect_tables(setup: Setup, held: int, suspects: Suspects) -> dict[str, str]:
    """Return the tables of one held agent, by their file names."""
    tables = {SUSPECTS: _format_ranking(setup, held, suspects)}
    if suspects.review and suspects.review.confusion is not None:
        classes = setup.input_spec["classes"] or ()
        header = ["true class", *(f"labelled {name}" for name in classes)]
        rows = zip(classes, suspects.review.confusion.tolist(), strict=True)
        tables[CONFUSION] = to_csv(header, ([name, *shares] for name, shares in rows))
    return tables


def _format_ranking(setup: Setup, held: int, suspects: Suspects) -> str:
    """List the rows from the most suspect one down."""
    info = setup.data_infos[held]
    classes = setup.input_spec["classes"]
    order = suspects.suspicion.argsort(descending=True, stable=True)
    positions = order.cpu().numpy()
    row_names = [info.unchecked[split] for split in suspects.splits]

    def as_in_file(targets: Tensor) -> list[Any]:
        if classes:
            return [classes[int(label)] for label in targets[order].tolist()]
        scaling = info.schema["target"] if info.schema else {"scale": 1, "shift": 0}
        return _unscale_targets(targets[order], scaling["scale"], scaling["shift"])

    columns: dict[str, Any] = {"rank": range(1, len(order) + 1)}
    if row_names[0].ids is not None:
        ids = [each for part in row_names for each in part.ids.to_pylist()]
        columns["id"] = [ids[position] for position in positions]
    columns["row"] = np.concatenate([part.numbers for part in row_names])[positions].tolist()
    columns["suspicion"] = suspects.suspicion[order].tolist()
    columns["label"] = as_in_file(suspects.labels)
    if suspects.predicted is not None:
        columns["predicted"] = as_in_file(suspects.predicted)
    if suspects.review:
        columns["probability_wrong"] = torch.sigmoid(suspects.suspicion[order]).tolist()
        columns["suggested"] = as_in_file(suspects.review.suggested)
    return to_csv(list(columns), zip(*columns.values(), strict=True))


def _unscale_targets(scaled: Tensor, scale: float, shift: float) -> list[float]:
    """Undo the targets' scaling, and give each value the fewest digits that scale to it again.

    A label then reads as it does in the site's file, without the noise of its scaled form.
    """
    stored = (scaled if scaled.is_floating_point() else scaled.double()).cpu().numpy()
    exact = stored.astype(np.float64) * scale + shift
    largest = np.abs(exact[np.isfinite(exact)]).max(initial=0) or 1.0
    fewest_decimals = -math.ceil(math.log10(largest))
    shortest = exact
    for decimals in reversed(range(fewest_decimals, fewest_decimals + FLOAT64_DIGITS)):
        rounded = exact.round(decimals) + 0.0  # Adding zero turns −0 into 0.
        is_same = ((rounded - shift) / scale).astype(stored.dtype) == stored
        shortest = np.where(is_same, rounded, shortest)
    values: list[float] = shortest.tolist()
    return values
