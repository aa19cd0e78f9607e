"""Fuses an algorithm's tensors into one message, and keeps local variables out of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Pushed, Reduction, Ride, Sent, unwrapped
from dsbo_node.engine.comm.compression import Compressor
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import Mask, MixingMatrix, WeightSchedule
from dsbo_node.engine.numerics import is_finite
from dsbo_node.errors import SettingError
from dsbo_node.problems.layout import VariableLayout


class NotFinite(BaseException):
    """A value about to be sent is infinite or NaN. The engine finds out which."""


@cache
def _inner_strides(shape: torch.Size) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis:]) for axis in range(2, len(shape) + 1))


def _pieces(message: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """Views of the tensors that were flattened and joined into `message`."""
    (agents, width), offset, pieces = message.shape, message.storage_offset(), []
    for shape in shapes:
        # One call where slicing and reshaping take two, on the hottest path that there is.
        pieces.append(message.as_strided(shape, (width, *_inner_strides(shape)), offset))
        offset += math.prod(shape) // agents
    return pieces


@dataclass
class _Mixing:
    messages: list[tuple[Callable[[], Tensor], list[torch.Size]]]
    variables: list[tuple[Tensor, Tensor]]  # each tensor, and its shared part
    rides: Sequence[Ride]
    mixed: list[Tensor] | None = None

    def wait(self) -> list[Tensor]:
        if self.mixed is None:
            mixed = [
                each for receive, shapes in self.messages for each in _pieces(receive(), shapes)
            ]
            for index, (whole, shared) in enumerate(self.variables):
                if shared is not whole:
                    mixed[index] = torch.cat([mixed[index], whole[..., shared.shape[-1] :]], dim=-1)
            for ride in reversed(self.rides):
                ride.values, ride.hops_left = mixed.pop().clone(), max(ride.hops_left - 1, 0)
            self.mixed = mixed
        return self.mixed


@dataclass
class MixerState:
    exchanges: int = 0
    # Each channel goes through a changing graph's phases by itself. With one count for all, a
    # channel that is used once in every turn would only ever meet one phase.
    turns: dict[str, int] = field(default_factory=dict)


class FusedMixer:
    """One exchange for each mix. Nothing that is local or not finite gets past it."""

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

    def send(
        self,
        channel: str,
        x: Sequence[Sent] = (),
        y: Sequence[Sent] = (),
        gain: float = 1.0,
        *,
        means: Sequence[Sent] = (),
        rides: Sequence[Ride] = (),
    ) -> _Mixing:
        if self._compressor and any(isinstance(mean, Pushed) for mean in means):
            raise SettingError(
                "compression",
                "push-sum's weight is not compressed, so it would mix further than the variables "
                "that it divides; remove compression",
                public=True,
            )
        variables = [
            (value, value[..., : layout.shared] if layout.has_local else value)
            for values, layout in ((x, self._x), (y, self._y))
            for value in map(unwrapped, values)
        ]
        matrix, messages = self._next_matrix(channel), []
        parts = [part for _, part in variables]
        parts += [*map(unwrapped, means), *(ride.values for ride in rides)]
        given, packed = [*x, *y, *means, *rides], len(variables) if self._compressor else 0
        gain *= self._compressor.gain if self._compressor else 1

        def pushed(span: slice) -> Mask | None:
            return None if matrix.is_balanced else _pushed_columns(given[span], parts[span])

        if self._compressor and (shared := parts[:packed]):
            widths = tuple(
                part.shape[-1] for part in shared for _ in range(math.prod(part.shape[1:-1]))
            )
            receive = self._compressor.mix(
                channel,
                _joined(shared),
                widths,
                matrix,
                gain,
                pushed(slice(packed)),
                self.state.exchanges,
            )
            messages.append((receive, [part.shape for part in shared]))
        if plain := parts[packed:]:
            maxima = sum(ride.values.shape[1] for ride in rides)
            receive = self._transport.mix(
                channel, _joined(plain), matrix, gain, maxima, pushed(slice(packed, None))
            )
            messages.append((receive, [part.shape for part in plain]))
        return _Mixing(messages, variables, rides)

    def _next_matrix(self, channel: str) -> MixingMatrix:
        state, turn = self.state, 0
        state.exchanges += 1
        if self._weights.period > 1:
            turn = state.turns[channel] = state.turns.get(channel, -1) + 1
        return self._weights.at(state.exchanges, turn)

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        if not is_finite(values):
            raise NotFinite
        return self._transport.agree(values, reduction)


def _pushed_columns(given: Sequence[Sent | Ride], parts: Sequence[Tensor]) -> Mask:
    marks = [isinstance(each, Pushed) for each in given]
    return np.repeat(marks, [part[0].numel() for part in parts])


@np.errstate(all="ignore")
def _joined(tensors: Sequence[Tensor]) -> Tensor:
    if tensors[0].is_cpu and len(tensors[0]) == 1:  # in a node, NumPy dispatches much faster
        flat = np.concatenate([tensor.numpy(force=True).reshape(-1) for tensor in tensors])
        message, is_sound = torch.from_numpy(flat[None]), math.isfinite(flat @ flat)
    else:
        message, is_sound = torch.cat([tensor.flatten(1) for tensor in tensors], dim=1), False
    if not (is_sound or is_finite(message)):
        raise NotFinite
    return message
