"""Fuses an algorithm's tensors into one message, and keeps local variables out of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.compression import Compressor
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import WeightSchedule
from dsbo_node.problems.layout import VariableLayout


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


@dataclass
class MixerState:
    exchanges: int = 0


class FusedMixer:
    """The `Mixer` that algorithms get. Nothing that is local or not finite gets past it."""

    def __init__(
        self,
        transport: Transport,
        weights: WeightSchedule,
        x: VariableLayout,
        y: VariableLayout,
        compressor: Compressor | None,
    ) -> None:
        self._transport, self._weights, self._compressor = transport, weights, compressor
        self._x, self._y = x, y
        self.state = MixerState()
        self.done = 0  # set before each round, since rounds decide who is offline

    def send(
        self, channel: str, x: Sequence[Tensor] = (), y: Sequence[Tensor] = (), gain: float = 1.0
    ) -> _Mixing:
        sent = [
            (value, value if layout.shared == layout.size else value[..., : layout.shared])
            for values, layout in ((x, self._x), (y, self._y))
            for value in values
        ]
        message = torch.cat([shared.flatten(1) for _, shared in sent], dim=1)
        if not is_finite(message):
            raise NotFinite
        self.state.exchanges += 1
        matrix = self._weights.at(self.done, self.state.exchanges)
        if not self._compressor:
            return _Mixing(self._transport.mix(channel, message, matrix, gain), sent)
        widths = tuple(
            part.shape[-1] for _, part in sent for _ in range(math.prod(part.shape[1:-1]))
        )
        return _Mixing(self._compressor.mix(channel, message, widths, matrix, gain), sent)

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        if not is_finite(values):
            raise NotFinite
        return self._transport.agree(values, reduction)
