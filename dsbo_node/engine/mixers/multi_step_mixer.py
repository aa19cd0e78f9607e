"""A mix may take several exchanges (`consensus_steps`), which brings the agents much closer.

Suppose that there is one symmetric W, whose eigenvalues other than 1 lie in [λₙ, λ₂]. K exchanges
then apply the polynomial of degree K that is 1 at 1 and smallest on that range, which is
Chebyshev's (Scaman et al., 2017):

    G = I + (W − I) / (1 − (λ₂ + λₙ) / 2);   a₁ = G a₀;   aₖ₊₁ = aₖ₋₁ + ωₖ₊₁ (G aₖ − aₖ₋₁)

About 1 / √gap such exchanges do the work of 1 / gap plain ones.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from torch import Tensor

from dsbo_node.algorithms.base import (
    MaxGossip,
    Mixer,
    PendingMix,
    Pushed,
    Reduction,
    Sent,
    unwrap_pushed,
)
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.graph.spectrum import DIGITS, Spectrum


class ChebyshevAcceleration:
    """This class holds the constants of the recurrence, and the `spectrum` of the mix it gives."""

    def __init__(self, spectrum_of_w: Spectrum, steps: int) -> None:
        centre = (spectrum_of_w.second + spectrum_of_w.smallest) / 2
        self.gain = 1 / (1 - centre)  # G = I + gain (W − I)
        radius = (spectrum_of_w.second - centre) * self.gain  # It bounds G's other eigenvalues.
        self.omegas = [1.0, 1 / (1 - radius**2 / 2)]
        while len(self.omegas) < steps:
            self.omegas.append(1 / (1 - radius**2 * self.omegas[-1] / 4))

        # On that range the polynomial stays within ±ripple, which is 1 / T_K(1 / radius). Its dips
        # below 0 would make long steps unstable. So the mix goes only a share of the way, and has
        # no eigenvalue below W's own, or below 0.
        ripple = math.prod(radius * omega / 2 for omega in self.omegas) * 2
        self.share = min(1.0, (1 - min(spectrum_of_w.smallest, 0)) / (1 + ripple))
        self.spectrum = Spectrum(
            second=round(1 - self.share * (1 - ripple), DIGITS),
            smallest=round(1 - self.share * (1 + ripple), DIGITS),
        )


@dataclass
class _PendingSteps:
    """This is the `PendingMix` whose remaining exchanges take place when it is waited for."""

    wait: Callable[[], list[Tensor]]


class MultiStepMixer:
    """This `Mixer` makes several exchanges of the `inner` mixer for each mix.

    The first exchange travels while the method computes, and the others while it waits. Without an
    `acceleration` the exchanges are simply repeated. That is always so for `means`, which then stay
    within the range of what the agents hold.
    """

    def __init__(
        self, inner: Mixer, steps: int, acceleration: ChebyshevAcceleration | None
    ) -> None:
        self._inner = inner
        self._steps = steps
        self._acceleration = acceleration

    def send(
        self,
        channel: str,
        x: Sequence[Sent] = (),
        y: Sequence[Sent] = (),
        gain: float = 1.0,
        *,
        means: Sequence[Sent] = (),
        maxima: Sequence[MaxGossip] = (),
        sitting_out: BoolArray | None = None,
    ) -> PendingMix:
        given = [*x, *y, *means]
        variables = len(x) + len(y)
        acceleration = self._acceleration if sitting_out is None else None  # It needs all edges.

        def exchange(tensors: Sequence[Tensor]) -> PendingMix:
            sent: list[Sent] = [
                Pushed(tensor) if isinstance(original, Pushed) else tensor
                for tensor, original in zip(tensors, given, strict=True)
            ]
            return self._inner.send(
                channel,
                x=sent[: len(x)],
                y=sent[len(x) : variables],
                gain=1.0 if acceleration else gain,
                means=sent[variables:],
                maxima=maxima,
                sitting_out=sitting_out,
            )

        first = exchange([unwrap_pushed(each) for each in given])

        def repeat() -> list[Tensor]:
            mixed = first.wait()
            for _ in range(self._steps - 1):
                mixed = exchange(mixed).wait()
            return mixed

        if acceleration is None:
            return _PendingSteps(cache(repeat))

        # The method may change its tensors before it waits, so the recurrence needs copies.
        start = [unwrap_pushed(each).clone() for each in given[:variables]]

        def accelerate() -> list[Tensor]:
            previous = current = start
            mixed = first.wait()
            for step, omega in enumerate(acceleration.omegas):
                if step > 0:
                    mixed = exchange(current + mixed[variables:]).wait()
                following = [
                    before.lerp(own.lerp(new, acceleration.gain), omega)
                    for before, own, new in zip(previous, current, mixed[:variables], strict=True)
                ]
                previous, current = current, following
            share = gain * acceleration.share
            final = [own.lerp(new, share) for own, new in zip(start, current, strict=True)]
            return final + mixed[variables:]

        return _PendingSteps(cache(accelerate))

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        return self._inner.agree(values, reduction)
