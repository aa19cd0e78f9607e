"""This module finds out whether a better candidate may lie just outside a method's grid."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError

from launcher.compare.trial import Trial

Direction = Literal["smaller", "larger"]


def find_grid_edges(best: Trial, candidates: Sequence[Trial]) -> dict[str, Direction]:
    """Return each setting whose best value is the smallest or largest tried, with the way to go."""
    edges: dict[str, Direction] = {}
    for key, value in best.tuned_values.items():
        values = [candidate.tuned_values[key] for candidate in candidates]
        tried = {each for each in values if _is_number(each)}
        if len(tried) < 2 or not _is_number(value):
            continue
        name = key.removeprefix("params.")
        # Nothing lies below a step size or a weight of 0, although a user's class does not say so.
        if value == min(tried) and value != 0 and _accepts_value_beyond(best, key, sign=-1):
            edges[name] = "smaller"
        elif value == max(tried) and _accepts_value_beyond(best, key, sign=1):
            edges[name] = "larger"
    return edges


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _accepts_value_beyond(trial: Trial, key: str, sign: int) -> bool:
    """Tell whether the method accepts a value past the trial's. Some settings have limits."""
    if key.startswith("params."):  # A user's class declares no limits.
        return True
    algorithm = trial.plan.run.algorithm
    given = algorithm.model_dump(exclude_none=True)
    value = trial.tuned_values[key]
    next_integer = value + sign
    next_float = math.nextafter(value, sign * math.inf)
    for beyond in (next_integer, next_float):
        try:
            type(algorithm).model_validate(given | {key: beyond})
        except ValidationError:
            continue
        return True
    return False
