"""Compressors mix the agents' variables with fewer bytes than the transport alone would send."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import RunError
from dsbo_node.common.tensor_checks import is_finite
from dsbo_node.config.compression import Sparsification
from dsbo_node.data.counter_rng import RandomStreamId, hash_counters
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.mixers.codecs import Codec, Quantiser, TopK, kept_counts
from dsbo_node.graph.array_types import BoolArray, IntArray
from dsbo_node.graph.graph import Graph
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind

Widths = tuple[int, ...]

_QUANTISER_BITS = {"8-bit": 8, "4-bit": 4}
_TOP_K_INDEX_BYTES = 2


@dataclass
class CompressorState:
    """This is what checkpoints hold of a compressor."""

    # Each channel has a tensor of shape (2, arcs, size): our copy on each arc, and the neighbour's.
    copies: dict[str, Tensor] = field(default_factory=dict)

    def take_copies(
        self, earlier: dict[str, Tensor], arcs: int, old_places: IntArray, new_places: IntArray
    ) -> None:
        """Take over an earlier view's copies on some arcs. On the others they start at zero."""
        for channel, old in earlier.items():
            new = old.new_zeros(2, arcs, old.shape[2])
            new[:, new_places] = old[:, old_places]
            self.copies[channel] = new


class Compressor:
    """A compressor stands in for `Transport.mix`, and sends a `share` of its bytes.

    The mixer multiplies the gain that a method asks for by the compressor's `gain`.
    """

    def __init__(self, transport: Transport, *, share: float, gain: float) -> None:
        self._transport = transport
        self.share = share
        self.gain = gain
        self.state = CompressorState()

    def mix(
        self,
        channel: str,
        values: Tensor,
        *,
        widths: Widths,
        matrix: MixingMatrix,
        gain: float,
        pushed: BoolArray | None,
        exchange: int,
    ) -> Callable[[], Tensor]:
        """Send `values`, and return a function that waits for them mixed, as `Transport.mix` does.

        Each row of `values` is made of vectors with these `widths`. `exchange` counts the
        exchanges, and is the same at all agents.
        """
        raise NotImplementedError


def build_compressor(active_view: ActiveView) -> Compressor | None:
    """Build the compressor that the run file asks for, if it asks for one."""
    run = active_view.setup.run
    setting = run.compression
    if setting == "none":
        return None
    device = active_view.setup.start.x.device
    entry_bytes = active_view.setup.start.x.element_size()
    if not isinstance(setting, Sparsification):
        bits = _QUANTISER_BITS[setting]
        return DifferenceCompressor(
            active_view.transport,
            active_view.graph,
            build_codec=partial(Quantiser, bits=bits, device=device),
            share=bits / 8 / entry_bytes,
            gain=1.0,
        )
    if setting.name == "random-k":
        return RandomKCompressor(
            active_view.transport, share=setting.share, gain=setting.gain or 1.0, seed=run.seed
        )
    return DifferenceCompressor(
        active_view.transport,
        active_view.graph,
        build_codec=partial(TopK, share=setting.share, device=device),
        share=setting.share * (1 + _TOP_K_INDEX_BYTES / entry_bytes),
        # Most of a copy lags behind, so only a part of the difference between two is trusted.
        gain=setting.gain or setting.relative_mixing_rate,
    )


class DifferenceCompressor(Compressor):
    """This compressor sends only how a value a differs from a copy â that both ends of an arc hold.

        â ← â + compress(a − â);   mix(a) takes the differences â_j − â_i

    What compression loses is sent later, and both ends subtract the same numbers, so the agents'
    mean is kept. The copies must stay equal at both ends.
    """

    def __init__(
        self,
        transport: Transport,
        graph: Graph,
        *,
        build_codec: Callable[[Widths], Codec],
        share: float,
        gain: float,
    ) -> None:
        super().__init__(transport, share=share, gain=gain)
        self._names = graph.names
        self._is_directed = graph.schedule.is_directed
        self._codec_for = cache(build_codec)

    def mix(
        self,
        channel: str,
        values: Tensor,
        *,
        widths: Widths,
        matrix: MixingMatrix,
        gain: float,
        pushed: BoolArray | None,
        exchange: int,
    ) -> Callable[[], Tensor]:
        arcs = len(self._transport.meter.arcs)
        if channel not in self.state.copies:
            self.state.copies[channel] = values.new_zeros(2, arcs, values.shape[1])
        ours, theirs = self.state.copies[channel]
        # A copy advances only when its arc is used. If all are, a slice saves gathering them.
        sending = slice(None) if len(matrix.sending) == arcs else matrix.sending
        receiving = slice(None) if len(matrix.receiving) == arcs else matrix.receiving

        codec = self._codec_for(widths)
        payloads = codec.encode(values[matrix.senders] - ours[sending])
        receive = self._transport.swap(
            channel, payloads, matrix, content=TensorDisclosureKind.ALGORITHM_MESSAGE
        )
        ours[sending] += codec.decode(payloads, values.dtype)

        def finish() -> Tensor:
            received = codec.decode(receive(), values.dtype)
            self._require_finite(received, matrix)
            theirs[receiving] += received
            if self._is_directed:
                matrix.add_copies(values, ours[sending], theirs[receiving], gain, pushed)
            else:
                matrix.add_differences(values, theirs[receiving] - ours[sending], gain)
            return values

        return finish

    def _require_finite(self, received: Tensor, matrix: MixingMatrix) -> None:
        if not is_finite(received):
            first_bad_row = int(received.isfinite().all(1).int().argmin())
            name = self._names[matrix.sources[first_bad_row]]
            raise RunError(f"{name} sent values that are not finite; see its log", public=True)


class RandomKCompressor(Compressor):
    """This compressor mixes a random share of each vector's entries exactly, and leaves the rest.

    The seed picks the entries for all agents alike, so no indices travel and no copies are kept.
    Vectors of one width get the same entries, since α would multiply any difference in how y and z
    mix.
    """

    def __init__(self, transport: Transport, *, share: float, gain: float, seed: int) -> None:
        super().__init__(transport, share=share, gain=gain)
        self._seed = seed

    def mix(
        self,
        channel: str,
        values: Tensor,
        *,
        widths: Widths,
        matrix: MixingMatrix,
        gain: float,
        pushed: BoolArray | None,
        exchange: int,
    ) -> Callable[[], Tensor]:
        draws = hash_counters(self._seed, RandomStreamId.SPARSIFY, exchange, np.arange(max(widths)))
        starts = np.cumsum(widths) - widths
        counts = kept_counts(widths, self.share)
        lowest_draws = [
            start + np.argpartition(draws[:width], count - 1)[:count]
            for start, width, count in zip(starts, widths, counts, strict=True)
        ]
        # The order within a partition differs by machine, so the columns are sorted.
        picked = np.sort(np.concatenate(lowest_draws))
        columns = torch.from_numpy(picked).to(values.device)
        marks = None if pushed is None else pushed[picked]
        receive = self._transport.mix(
            channel,
            values[:, columns],
            matrix,
            gain,
            pushed=marks,
            content=TensorDisclosureKind.ALGORITHM_MESSAGE,
        )
        return lambda: values.index_copy_(1, columns, receive())
