"""Fuses an algorithm's tensors into one message, and keeps local variables out of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Reduction
from dsbo_node.engine.compression import Compressor
from dsbo_node.engine.transport import Transport
from dsbo_node.problems.space import Space


class NotFinite(BaseException):
    """A value about to be sent is infinite or NaN. The engine finds out which."""


def is_finite(values: Tensor) -> bool:
    # A sum is the cheapest test, and errs only where finite values overflow it.
    return math.isfinite(values.sum().item()) or bool(values.isfinite().all())


@dataclass
class _Mixing:
    receive: Callable[[], Tensor]
    sent: list[tuple[Tensor, Tensor]]  # each tensor, and its shared part

    def wait(self) -> list[Tensor]:
        message, offset, mixed = self.receive(), 0, []
        agents, width = message.shape
        for whole, shared in self.sent:
            shape = shared.shape
            # One call where slicing and reshaping take two, on the hottest path that there is.
            strides = [width, *(math.prod(shape[axis:]) for axis in range(2, len(shape) + 1))]
            value = message.as_strided(shape, strides, offset)
            offset += math.prod(shape) // agents
            if shared is not whole:
                value = torch.cat([value, whole[..., shape[-1] :]], dim=-1)
            mixed.append(value)
        return mixed


class FusedMixer:
    def __init__(
        self, transport: Transport, x: Space, y: Space, compressor: Compressor | None
    ) -> None:
        self._transport, self._x, self._y, self._compressor = transport, x, y, compressor
        self.exchanges = 0
        self.done = 0  # rounds, which decide who is offline

    def send(
        self, channel: str, x: Sequence[Tensor] = (), y: Sequence[Tensor] = (), gain: float = 1.0
    ) -> _Mixing:
        sent = [
            (value, value if space.shared == space.size else value[..., : space.shared])
            for values, space in ((x, self._x), (y, self._y))
            for value in values
        ]
        message = torch.cat([shared.flatten(1) for _, shared in sent], dim=1)
        if not is_finite(message):
            raise NotFinite
        self.exchanges += 1
        up = self._transport.conditions.edges_up(self.done, self.exchanges)
        if not self._compressor:
            return _Mixing(self._transport.mix(channel, message, gain, up), sent)
        widths = tuple(
            part.shape[-1] for _, part in sent for _ in range(math.prod(part.shape[1:-1]))
        )
        return _Mixing(self._compressor.mix(channel, message, widths, gain, up), sent)

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        if not is_finite(values):
            raise NotFinite
        return self._transport.agree(values, reduction)
