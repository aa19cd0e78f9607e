"""Mixing through quantised differences against a public copy.

Both ends of an edge hold â, the sum of all that was sent on it, and only a − â travels:

    per 128 entries:  scale = bf16(max |a − â| / top);   q = round((a − â) / scale)
    â ← â + scale q;   mix(a) takes the differences â_j − â_i

What rounding loses is sent later, and both ends subtract the same numbers, so the mean is kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import MixingMatrix
from dsbo_node.errors import RunError
from dsbo_node.graph.graph import Graph

BLOCK = 128


class Codec:
    """For messages made of vectors with the given `widths`. No block spans two of them."""

    def __init__(self, widths: Sequence[int], bits: int, device: torch.device) -> None:
        self._bits, self._top = bits, 2 ** (bits - 1) - 1
        real = torch.cat([torch.arange(width + -width % BLOCK) < width for width in widths])
        self._places = real.nonzero()[:, 0].to(device)
        self._blocks, self._block_of = len(real) // BLOCK, self._places // BLOCK

    def encode(self, gaps: Tensor) -> Tensor:
        """Bytes: the scales, then the levels."""
        padded = gaps.new_zeros(len(gaps), self._blocks * BLOCK).index_copy_(1, self._places, gaps)
        scales = (padded.view(len(gaps), self._blocks, BLOCK).abs().amax(2) / self._top).bfloat16()
        steps = (gaps / self._spread(scales, gaps.dtype)).nan_to_num_().round_()
        levels = steps.clamp_(-self._top, self._top).add_(self._top).to(torch.uint8)
        if self._bits == 4:
            low, high = functional.pad(levels, (0, levels.shape[1] % 2)).chunk(2, dim=1)
            levels = low | high << 4
        return torch.cat([scales.view(torch.uint8), levels], dim=1)

    def scales(self, payloads: Tensor) -> Tensor:
        own = payloads[:, : 2 * self._blocks].clone(memory_format=torch.contiguous_format)
        return own.view(-1).view(torch.bfloat16).view(len(payloads), self._blocks)

    def decode(self, payloads: Tensor, dtype: torch.dtype) -> Tensor:
        levels = payloads[:, 2 * self._blocks :]
        if self._bits == 4:
            levels = torch.cat([levels & 15, levels >> 4], dim=1)[:, : len(self._places)]
        return levels.to(dtype).sub_(self._top).mul_(self._spread(self.scales(payloads), dtype))

    def _spread(self, scales: Tensor, dtype: torch.dtype) -> Tensor:
        return scales.to(dtype).gather(1, self._block_of.expand(len(scales), -1))


_codec = lru_cache(maxsize=16)(Codec)


@dataclass
class CompressorState:
    # By channel, (2, arcs, size): our public copy on each arc, and the neighbour's.
    copies: dict[str, Tensor] = field(default_factory=dict)


class Compressor:
    """Owns the public copies, which must stay equal at both ends of every edge."""

    def __init__(self, transport: Transport, graph: Graph, bits: int) -> None:
        self._transport, self._names, self._bits = transport, graph.names, bits
        self.state = CompressorState()

    def mix(
        self,
        channel: str,
        values: Tensor,
        widths: tuple[int, ...],
        matrix: MixingMatrix,
        gain: float,
    ) -> Callable[[], Tensor]:
        copies, arcs = self.state.copies, len(self._transport.meter.arcs)
        if channel not in copies:
            copies[channel] = values.new_zeros(2, arcs, values.shape[1])
        ours, theirs = copies[channel]
        # A copy advances only when its edge is used.
        used = slice(None) if len(matrix.used) == arcs else matrix.used
        codec = _codec(widths, self._bits, values.device)
        payloads = codec.encode(values[matrix.senders] - ours[used])
        receive = self._transport.swap(channel, payloads, matrix)
        ours[used] += codec.decode(payloads, values.dtype)

        def finish() -> Tensor:
            received = receive()
            if broken := (~codec.scales(received).isfinite().all(1)).nonzero()[:, 0].tolist():
                name = self._names[matrix.targets[broken[0]]]
                raise RunError(f"{name} sent values that are not finite; see its log")
            theirs[used] += codec.decode(received, values.dtype)
            matrix.add_differences(values, theirs[used] - ours[used], gain)
            return values

        return finish
