"""This module gives each class its weight in the loss."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.section import Positive, with_one_message

ClassWeights = Annotated[
    Literal["balanced"] | dict[str, Positive] | None,
    with_one_message("expected balanced, or weights above 0 by class, as in {sick: 5}"),
]


def compute_class_weights(
    classes: Sequence[str], rows_by_class: Sequence[int], class_weights: ClassWeights
) -> tuple[float, ...]:
    """Return a weight for each class, scaled so that their mean over all training rows is 1."""
    if not class_weights:
        return ()
    counts = np.array(rows_by_class)
    if isinstance(class_weights, Mapping):
        weights = _look_up_weights(class_weights, classes)
    else:
        weights = 1 / np.maximum(counts, 1)
    return tuple((weights * counts.sum() / (weights @ counts)).tolist())


def _look_up_weights(given: Mapping[str, float], classes: Sequence[str]) -> NDArray[np.float64]:
    """Return the given weights in the order of `classes`, with 1 for a class that has none."""
    weights = np.ones(len(classes))
    folded_classes = [name.casefold() for name in classes]
    for name, weight in given.items():
        if name.casefold() not in folded_classes:
            key = f"problem.params.class_weights.{name}"
            raise SettingError(key, f"no such class; {suggest_choice(name, classes)}")
        weights[folded_classes.index(name.casefold())] = weight
    return weights
