"""These are three ways to descend, in one exchange, along directions that differ by agent.

Without a correction, each agent drifts a little towards its own optimum, by the size of the step.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, Pushed

Finish = Callable[[], list[Tensor]]


def find_safe_gain(
    context: Context, lowest: float, lowest_allowed: float = 0.0, *, compressed_share: float = 0.75
) -> float:
    """Return the share of a mix that lifts W's lowest eigenvalue to the one that is allowed.

    Args:
        lowest: That eigenvalue.
        lowest_allowed: Exact diffusion needs all eigenvalues clear of −1/3, so by default they all
            become non-negative.
        compressed_share: The share of that gain which leaves room for the noise of compression.
            With all of it, random-k makes `dsgda-local` unstable where sites hold different labels.
    """
    gain = min(1.0, (1 - lowest_allowed) / (1 - lowest))
    return gain * compressed_share if context.is_compressed else gain


class Descent(Protocol):
    """A descent moves and mixes several variables. The first is like x, and the others like y."""

    def start(self, values: Sequence[Tensor]) -> list[Tensor]:
        """Return the descent's memory, which belongs in the method's state."""

    def step(
        self,
        values: Sequence[Tensor],
        directions: Sequence[Tensor],
        steps: Sequence[float],
        memory: list[Tensor],
    ) -> Finish:
        """Send, and return a function that waits, renews `memory` and gives the new values."""


class PlainDescent:
    """This descent does not correct the drift: a ← mix(a − η g)."""

    def __init__(self, context: Context) -> None:
        self._mixer = context.mixer

    def start(self, values: Sequence[Tensor]) -> list[Tensor]:
        return []

    def step(
        self,
        values: Sequence[Tensor],
        directions: Sequence[Tensor],
        steps: Sequence[float],
        memory: list[Tensor],
    ) -> Finish:
        x, *y = _descend(values, directions, steps)
        return self._mixer.send("all", x=[x], y=y).wait


class ExactDiffusion:
    """This descent corrects the drift, and sends no more than a `PlainDescent` does.

    p = a − η g;   a ← mix(p + c);   c ← a − p
    """

    def __init__(self, context: Context) -> None:
        self._mixer = context.mixer
        self._gain = find_safe_gain(context, context.spectrum.smallest)

    def start(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [torch.zeros_like(value) for value in values]

    def step(
        self,
        values: Sequence[Tensor],
        directions: Sequence[Tensor],
        steps: Sequence[float],
        memory: list[Tensor],
    ) -> Finish:
        moved = _descend(values, directions, steps)
        x, *y = (p + c for p, c in zip(moved, memory, strict=True))
        mixing = self._mixer.send("all", x=[x], y=y, gain=self._gain)

        def finish() -> list[Tensor]:
            mixed = mixing.wait()
            memory[:] = [a - p for a, p in zip(mixed, moved, strict=True)]
            return mixed

        return finish


class GradientTracking:
    """This descent follows a tracker u of the agents' mean of g, and so sends twice as much.

    u = c + g;   a ← mix(a − η u);   c ← mix(u) − g
    """

    def __init__(self, context: Context) -> None:
        self._mixer = context.mixer

    def start(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [torch.zeros_like(value) for value in values]

    def step(
        self,
        values: Sequence[Tensor],
        directions: Sequence[Tensor],
        steps: Sequence[float],
        memory: list[Tensor],
    ) -> Finish:
        trackers = [c + g for c, g in zip(memory, directions, strict=True)]
        x, *y = _descend(values, trackers, steps)
        x_tracker, *y_trackers = map(Pushed, trackers)
        mixing = self._mixer.send("all", x=[x, x_tracker], y=[*y, *y_trackers])

        def finish() -> list[Tensor]:
            x, x_tracker, *rest = mixing.wait()
            mixed = [x_tracker, *rest[len(y) :]]
            memory[:] = [u - g for u, g in zip(mixed, directions, strict=True)]
            return [x, *rest[: len(y)]]

        return finish


DESCENTS: dict[str, Callable[[Context], Descent]] = {
    "none": PlainDescent,
    "exact-diffusion": ExactDiffusion,
    "tracking": GradientTracking,
}


def _descend(
    values: Sequence[Tensor], directions: Sequence[Tensor], steps: Sequence[float]
) -> list[Tensor]:
    triples = zip(values, directions, steps, strict=True)
    return [torch.sub(value, direction, alpha=step) for value, direction, step in triples]
