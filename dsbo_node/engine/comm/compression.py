"""Mixing with fewer bytes. A message is made of vectors with given `widths`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from dsbo_node.config.compression import Sparsifying
from dsbo_node.data.hashing import Purpose, hashed
from dsbo_node.engine.comm.codecs import Codec, Quantiser, TopK, kept_counts
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import Mask, MixingMatrix
from dsbo_node.engine.numerics import is_finite
from dsbo_node.engine.views.stage import Stage
from dsbo_node.errors import RunError
from dsbo_node.graph.graph import Graph

Widths = tuple[int, ...]


@dataclass
class CompressorState:
    # By channel, (2, arcs, size): our public copy on each arc, and the neighbour's.
    copies: dict[str, Tensor] = field(default_factory=dict)


class Compressor:
    """`share` is of a plain message's bytes, and `gain` multiplies the one that is asked for."""

    def __init__(self, transport: Transport, share: float, gain: float) -> None:
        self._transport, self.share, self.gain = transport, share, gain
        self.state = CompressorState()

    def mix(
        self,
        channel: str,
        values: Tensor,
        widths: Widths,
        matrix: MixingMatrix,
        gain: float,
        pushed: Mask | None,
        exchange: int,
    ) -> Callable[[], Tensor]:
        """As `Transport.mix`. All agents give the same number of the `exchange`."""
        raise NotImplementedError


def compressor_of(stage: Stage) -> Compressor | None:
    run, transport, like = stage.setup.run, stage.transport, stage.setup.start.x
    codec: Callable[[Widths], Codec]
    match run.compression:
        case "none":
            return None
        case Sparsifying(name="random-k") as given:
            return RandomK(transport, given.share, given.gain or 1.0, run.seed)
        case Sparsifying() as given:
            codec = partial(TopK, share=given.share, device=like.device)
            # Most of a copy lags behind, so only a part of the difference between two is trusted.
            share, gain = given.share * (1 + 2 / like.element_size()), given.gain or given.pace
        case given:
            bits = {"8-bit": 8, "4-bit": 4}[given]
            codec = partial(Quantiser, bits=bits, device=like.device)
            share, gain = bits / 8 / like.element_size(), 1.0
    return PublicCopies(transport, share, gain, stage.graph, codec)


class PublicCopies(Compressor):
    """Both ends of an arc hold â, the sum of all that was sent on it, and only a − â travels:

        â ← â + compress(a − â);   mix(a) takes the differences â_j − â_i

    What compression loses is sent later, and both ends subtract the same numbers, so the mean is
    kept. The copies must stay equal at both ends.
    """

    def __init__(
        self,
        transport: Transport,
        share: float,
        gain: float,
        graph: Graph,
        codec: Callable[[Widths], Codec],
    ) -> None:
        super().__init__(transport, share, gain)
        self._names, self._codec = graph.names, cache(codec)
        self._is_directed = graph.schedule.is_directed

    def mix(
        self,
        channel: str,
        values: Tensor,
        widths: Widths,
        matrix: MixingMatrix,
        gain: float,
        pushed: Mask | None,
        exchange: int,
    ) -> Callable[[], Tensor]:
        copies, arcs = self.state.copies, len(self._transport.meter.arcs)
        if channel not in copies:
            copies[channel] = values.new_zeros(2, arcs, values.shape[1])
        (ours, theirs), codec = copies[channel], self._codec(widths)
        # A copy advances only when its arc is used.
        sending, receiving = (
            slice(None) if len(used) == arcs else used
            for used in (matrix.sending, matrix.receiving)
        )
        payloads = codec.encode(values[matrix.senders] - ours[sending])
        receive = self._transport.swap(channel, payloads, matrix)
        ours[sending] += codec.decode(payloads, values.dtype)

        def finish() -> Tensor:
            received = codec.decode(receive(), values.dtype)
            if not is_finite(received):
                name = self._names[matrix.sources[int(received.isfinite().all(1).int().argmin())]]
                raise RunError(f"{name} sent values that are not finite; see its log", public=True)
            theirs[receiving] += received
            if self._is_directed:
                matrix.add_copies(values, ours[sending], theirs[receiving], gain, pushed)
            else:
                matrix.add_differences(values, theirs[receiving] - ours[sending], gain)
            return values

        return finish


class RandomK(Compressor):
    """Mixes a share of each vector's entries exactly, and leaves the rest.

    The seed picks them for all agents alike, so no places travel and no copies are kept. Vectors of
    one width get the same entries, since α would multiply any difference in how y and z mix.
    """

    def __init__(self, transport: Transport, share: float, gain: float, seed: int) -> None:
        super().__init__(transport, share, gain)
        self._seed = seed

    def mix(
        self,
        channel: str,
        values: Tensor,
        widths: Widths,
        matrix: MixingMatrix,
        gain: float,
        pushed: Mask | None,
        exchange: int,
    ) -> Callable[[], Tensor]:
        draws = hashed(self._seed, Purpose.SPARSIFY, exchange, np.arange(max(widths)))
        starts, counts = np.cumsum(widths) - widths, kept_counts(widths, self.share)
        lowest = (
            start + np.argpartition(draws[:width], count - 1)[:count]
            for start, width, count in zip(starts, widths, counts, strict=True)
        )
        picked = np.sort(np.concatenate([*lowest]))  # the order of a partition differs by machine
        columns = torch.from_numpy(picked).to(values.device)
        marks = None if pushed is None else pushed[picked]
        receive = self._transport.mix(channel, values[:, columns], matrix, gain, pushed=marks)
        return lambda: values.index_copy_(1, columns, receive())
