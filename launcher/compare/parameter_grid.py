"""Enumerates the candidates of a method whose settings list several values."""

import math
import random
from collections.abc import Iterator, Mapping
from typing import Any


class ParameterGrid:
    """A grid holds a method's settings by dotted key. A list gives the values to try."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = dict(_flatten_keys(settings))
        self._choices = {
            key: values for key, values in self.settings.items() if isinstance(values, list)
        }

    @property
    def size(self) -> int:
        """Return the number of combinations, which is 1 if nothing is tuned."""
        return math.prod(len(values) for values in self._choices.values())

    def sample_candidates(self, budget: int) -> list[dict[str, Any]]:
        """Return the tuned values of every combination, or of `budget` of them if there are more.

        The sample is seeded, so every shard and every later call gets the same one.
        """
        numbers = random.Random(0).sample(range(self.size), min(self.size, budget))
        return [self._get_combination(number) for number in sorted(numbers)]

    def _get_combination(self, number: int) -> dict[str, Any]:
        """Read the number as one digit for each tuned key, so that no large grid is ever listed."""
        combination = {}
        for key, values in self._choices.items():
            number, index = divmod(number, len(values))
            combination[key] = values[index]
        return combination


def _flatten_keys(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
