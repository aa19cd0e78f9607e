"""The mixer fuses an algorithm's tensors into one message, and keeps local variables out of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import MaxGossip, Pushed, Reduction, Sent, unwrap_pushed
from dsbo_node.common.errors import SettingError
from dsbo_node.common.tensor_checks import is_finite
from dsbo_node.engine.comm.mixing_matrix import MixingMatrices, MixingMatrix
from dsbo_node.engine.comm.transport import Transport, reduce_agents
from dsbo_node.engine.mixers.compression import Compressor
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind

# A message under way is a function that waits for it mixed, and the shapes of the tensors in it.
Message = tuple[Callable[[], Tensor], list[torch.Size]]


class NotFiniteError(BaseException):
    """A value that was about to be sent is infinite or NaN. The engine finds out which."""


@dataclass
class MixerState:
    """This is what checkpoints hold of the mixer."""

    exchanges: int = 0
    # Each channel counts its own turns through a changing graph's phases. With one count for all, a
    # channel that is used once in every period would only ever meet one phase.
    turns: dict[str, int] = field(default_factory=dict)


@dataclass
class _PendingExchange:
    """This is the `PendingMix` of one exchange, which takes its messages apart when they arrive."""

    messages: list[Message]
    variables: list[tuple[Tensor, Tensor]]  # Each pair is a tensor and its shared part.
    maxima: Sequence[MaxGossip]
    hops: int  # The maxima are sure to have spread by so many.
    mixed: list[Tensor] | None = None

    def wait(self) -> list[Tensor]:
        if self.mixed is not None:
            return self.mixed
        mixed = []
        for receive, shapes in self.messages:
            mixed += _unflatten(receive(), shapes)
        for index, (whole, shared) in enumerate(self.variables):
            if shared is not whole:
                local = whole[..., shared.shape[-1] :]
                mixed[index] = torch.cat([mixed[index], local], dim=-1)
        for gossip in reversed(self.maxima):
            gossip.values = mixed.pop().clone()
            gossip.hops_left = max(gossip.hops_left - self.hops, 0)
        self.mixed = mixed
        return mixed


class FusedMixer:
    """This `Mixer` makes one exchange for each mix, and sends nothing local or not finite.

    All tensors travel in one message. With a compressor, the variables travel in a compressed
    message, and the rest in a plain one.
    """

    def __init__(
        self,
        transport: Transport,
        matrices: MixingMatrices,
        *,
        x_layout: VariableLayout,
        y_layout: VariableLayout,
        compressor: Compressor | None,
    ) -> None:
        self._transport = transport
        self._matrices = matrices
        self._x_layout = x_layout
        self._y_layout = y_layout
        self._compressor = compressor
        self._agrees_alone = False
        self.state = MixerState()

    @contextmanager
    def agreeing_alone(self) -> Iterator[None]:
        """Let the held agents stand for all in a block's agreements, so that nothing is sent."""
        self._agrees_alone = True
        yield
        self._agrees_alone = False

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
    ) -> _PendingExchange:
        variables = [
            (tensor, tensor[..., : layout.shared] if layout.has_local else tensor)
            for tensors, layout in ((x, self._x_layout), (y, self._y_layout))
            for tensor in map(unwrap_pushed, tensors)
        ]
        shared_parts: list[Sent] = [
            Pushed(shared) if isinstance(given, Pushed) else shared
            for given, (_, shared) in zip((*x, *y), variables, strict=True)
        ]
        largest = [gossip.values for gossip in maxima]
        messages = self._exchange(channel, shared_parts, means, largest, gain, sitting_out)
        return _PendingExchange(messages, variables, maxima, hops=int(sitting_out is None))

    def _exchange(
        self,
        channel: str,
        variables: Sequence[Sent],
        means: Sequence[Sent],
        maxima: Sequence[Tensor],
        gain: float,
        sitting_out: BoolArray | None,
    ) -> list[Message]:
        """Send the shared parts of the variables, then the means, and then the maxima."""
        matrix = self._next_matrix(channel, sitting_out)
        messages: list[Message] = []
        plain = [*variables, *means, *maxima]
        if self._compressor:
            _refuse_pushed_means(means)
            gain *= self._compressor.gain
            plain = [*means, *maxima]
            if parts := list(map(unwrap_pushed, variables)):
                receive = self._compressor.mix(
                    channel,
                    flatten_message(parts),
                    widths=_vector_widths(parts),
                    matrix=matrix,
                    gain=gain,
                    pushed=_pushed_columns(matrix, variables),
                    exchange=self.state.exchanges,
                )
                messages.append((receive, [part.shape for part in parts]))
        if parts := list(map(unwrap_pushed, plain)):
            receive = self._transport.mix(
                channel,
                flatten_message(parts),
                matrix,
                gain,
                sum(part.shape[1] for part in maxima),
                _pushed_columns(matrix, plain),
                content=TensorDisclosureKind.ALGORITHM_MESSAGE,
            )
            messages.append((receive, [part.shape for part in parts]))
        return messages

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        if not is_finite(values):
            raise NotFiniteError
        if not self._agrees_alone:
            return self._agree_with_all(values, reduction)
        own = reduce_agents(values, reduction)
        return own * (self._matrices.all_links.agents / len(values)) if reduction == "sum" else own

    def _agree_with_all(self, values: Tensor, reduction: Reduction) -> Tensor:
        return self._transport.agree(
            values, reduction, content=TensorDisclosureKind.ALGORITHM_MESSAGE
        )

    def _next_matrix(self, channel: str, sitting_out: BoolArray | None) -> MixingMatrix:
        """Count one more exchange on this channel, and return its weights."""
        state = self.state
        state.exchanges += 1
        turn = 0
        if self._matrices.period > 1:
            turn = state.turns[channel] = state.turns.get(channel, -1) + 1
        return self._matrices.at(state.exchanges, turn, sitting_out)


def _refuse_pushed_means(means: Sequence[Sent]) -> None:
    if any(isinstance(mean, Pushed) for mean in means):
        raise SettingError(
            "compression",
            "push-sum's weight is not compressed, so it would mix further than the variables "
            "that it divides; remove compression",
            public=True,
        )


def _vector_widths(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """List the widths of the vectors in one agent's message, each of which is a last axis."""
    widths: list[int] = []
    for tensor in tensors:
        widths += [tensor.shape[-1]] * math.prod(tensor.shape[1:-1])
    return tuple(widths)


def _pushed_columns(matrix: MixingMatrix, given: Sequence[Sent]) -> BoolArray | None:
    """Mark the columns of a message that come from `Pushed` tensors, if the matrix needs that."""
    if matrix.is_balanced:
        return None
    is_pushed = [isinstance(each, Pushed) for each in given]
    return np.repeat(is_pushed, [unwrap_pushed(each)[0].numel() for each in given])


@np.errstate(all="ignore")
def flatten_message(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors into a message with one row for each agent, or raise `NotFiniteError`."""
    if tensors[0].is_cpu and len(tensors[0]) == 1:
        # A node holds one agent, and there NumPy dispatches much faster than torch.
        flat = np.concatenate([tensor.numpy(force=True).reshape(-1) for tensor in tensors])
        message = torch.from_numpy(flat[None])
        if math.isfinite(flat @ flat):  # This quick test also fails if only the squares overflow.
            return message
    else:
        message = torch.cat([tensor.flatten(1) for tensor in tensors], dim=1)
    if not is_finite(message):
        raise NotFiniteError
    return message


def _unflatten(message: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """Return views of the tensors that `flatten_message` joined into this message."""
    agents, width = message.shape
    offset = message.storage_offset()
    tensors = []
    for shape in shapes:
        # Slicing and reshaping would take two calls, on the hottest path that there is.
        tensors.append(message.as_strided(shape, (width, *_inner_strides(shape)), offset))
        offset += math.prod(shape) // agents
    return tensors


@cache
def _inner_strides(shape: torch.Size) -> tuple[int, ...]:
    """Return the strides of a contiguous tensor of this shape, without that of the agent axis."""
    return tuple(math.prod(shape[axis:]) for axis in range(2, len(shape) + 1))
