"""This module reads the shared upper variables (x) of a result, with labels for their entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dsbo_node.run_directory.result_header import open_tensor_file, read_result_header

MAX_VARIABLES = 4
# The entries of a variable without names are labelled by their positions, if it is this small.
MAX_NUMBERED_ENTRIES = 30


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
        x_keys = [key for key in keys if key.startswith("x.")][:MAX_VARIABLES]
        tensors = {key.removeprefix("x."): reader.get_tensor(key) for key in x_keys}
    # A network has keys such as "model.0.weight". Its x may be as long as a row by mere chance.
    is_network = any(key.startswith("model.") and key.count(".") > 1 for key in keys)
    features = None if is_network else header["features"]
    return [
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
