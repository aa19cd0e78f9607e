"""This module reads the shared upper variables (x) of a result, with labels for their entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsbo_node.data.basis.basis import KINDS, Basis
from dsbo_node.run_directory.result_header import open_tensor_file, read_result_header

MAX_VARIABLES = 4
# The entries of a variable without names are labelled by their positions, if it is this small.
MAX_NUMBERED_ENTRIES = 30
# These are the names under which an additive model's penalties are shown.
TERM_PENALTIES = "log penalty, change"
SITE_PENALTIES = "site log penalty, change"


@dataclass(frozen=True)
class UpperVariable:
    """This is one tensor of the tuned x. It has a label for each entry, or no labels at all."""

    name: str
    values: np.ndarray
    labels: list[str] | None


def read_upper_variables(model_file: Path) -> list[UpperVariable]:
    """Return the first few of the upper variables that all agents share."""
    header = read_result_header(model_file)
    with open_tensor_file(model_file, "numpy") as (reader, _):
        keys = reader.keys()
        x_keys = [key for key in keys if key.startswith("x.")]
        if not header.get("basis"):
            x_keys = x_keys[:MAX_VARIABLES]
        tensors = {key.removeprefix("x."): reader.get_tensor(key) for key in x_keys}
    variables = _pop_term_penalties(tensors, header["basis"]) if header.get("basis") else []
    # A network has keys such as "model.0.weight". Its x may be as long as a row by mere chance.
    is_network = any(key.startswith("model.") and key.count(".") > 1 for key in keys)
    features = None if is_network else header["features"]
    return variables + [
        UpperVariable(
            name=name,
            values=values.astype(np.float64),
            labels=_choose_labels(name, values, features, header.get("sources")),
        )
        for name, values in tensors.items()
    ]


def select_extreme_entries(
    labels: Sequence[str], values: np.ndarray, max_count: int
) -> list[tuple[str, float]]:
    """Return labels with their values in rising order, leaving out the middle if there are many."""
    order = np.argsort(values, kind="stable")
    if len(order) > max_count:
        order = np.concatenate([order[: max_count // 2], order[-max_count // 2 :]])
    return [(labels[index], float(values[index])) for index in order]


def _pop_term_penalties(
    tensors: dict[str, np.ndarray], stored_basis: dict[str, Any]
) -> list[UpperVariable]:
    """Take an additive model's penalties out of x, and return what tuning has added to each log.

    That is the value for a term's smoothest function. Rougher ones have a slope in x too.
    """
    terms = Basis.from_json(stored_basis).terms
    kinds = [KINDS.index(term.kind) for term in terms]
    variables = []
    for prefix, name in (("log_l2", TERM_PENALTIES), ("site_log_l2", SITE_PENALTIES)):
        if f"{prefix}_by_term" in tensors:
            by_kind, by_term = tensors.pop(f"{prefix}_by_kind"), tensors.pop(f"{prefix}_by_term")
            changes = (by_kind[0, kinds] + by_term[0]).astype(np.float64)
            variables.append(UpperVariable(name, changes, [term.name for term in terms]))
    return variables


def _choose_labels(
    name: str, values: np.ndarray, features: list[str] | None, sources: list[str] | None
) -> list[str] | None:
    if name == "source_logits" and sources:
        return sources
    if features and values.shape == (len(features),):
        return features
    if 0 < values.size <= MAX_NUMBERED_ENTRIES:
        return [str(position) for position in range(values.size)]
    return None
