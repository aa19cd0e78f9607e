"""This module sends the engine's tensors and summaries as they are, from the engine's thread.

All nodes run the same program, so they make the same exchanges and agreements in the same order.
Each node numbers those as steps, from 1 in each epoch. A receiver therefore always knows which
message is due next from a neighbour, and how large it must be.
"""

import math
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.common.errors import RunError
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.engine.comm.timing_model import FRAME_BYTES, TimingModel
from dsbo_node.engine.comm.transport import Meter, reduce_agents
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.graph.graph import Graph
from dsbo_node.net.connection_epoch import ConnectionEpoch, ConnectionEpochEnded
from dsbo_node.net.engine_thread_status import EngineActivity
from dsbo_node.net.frames import (
    CHUNK_BYTES,
    GRPC_PREFIX_BYTES,
    ProtocolError,
    ReceivedChunk,
    encode_chunks,
    read_chunks,
    read_message,
)
from dsbo_node.net.mesh import Mesh, OutgoingFrames
from dsbo_node.net.traffic_shaper import TrafficShaper
from dsbo_node.problems.oracles.base import Work
from dsbo_node.problems.problem import Array
from dsbo_node.summaries.base import MalformedSummary, Summary, SummaryT, require_sendable
from dsbo_node.summaries.encoding import decode_summary, encode_summary
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind

# A node sends only this many chunks of a message ahead of those that it has mixed. That bounds the
# memory that each of its neighbours needs.
CHUNKS_AHEAD = 8
MAX_DOCUMENT_BYTES = 32 * 2**20
_REDUCTIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum}

_Value = TypeVar("_Value")


class LinkTransport:
    """This class mixes tensors with neighbours and agrees on values with all nodes, for one epoch.

    Peers go by their numbers in the graph here. A node uses its subclass `MaskedTransport`.

    Attributes:
        timeout: The seconds to wait for each chunk from a neighbour.
    """

    stays_in_process = False

    def __init__(
        self, mesh: Mesh, epoch: ConnectionEpoch, activity: EngineActivity, graph: Graph, seed: int
    ) -> None:
        agent = graph.number_of[mesh.name]
        arcs = graph.arcs_from(range(agent, agent + 1))
        self.timeout = 0.0
        self.meter = Meter(arcs)
        self.timing_model = TimingModel(graph, seed)
        self._mesh = mesh
        self._epoch = epoch
        self._activity = activity
        self._shaper = TrafficShaper(graph, self.timing_model, agent, self.meter)
        self._names = graph.names
        self._arc_to: dict[int, int] = {peer: arc for arc, peer in enumerate(arcs.target.tolist())}
        self._parent = graph.parents[agent]
        self._children = [peer for peer in self._arc_to if graph.parents[peer] == agent]
        # A neighbour that does not wait for us in every exchange can get this many exchanges ahead.
        # Its inbox must hold them all, or a barrier's poll behind them would never be read.
        self._max_lead = 1 if graph.schedule.is_static_undirected else graph.hops
        self._step = 0
        self._message_number = 0
        self._send_remaining_chunks: Callable[[], None] = lambda: None
        self._unfinished_exchanges: deque[Callable[[], Any]] = deque()

    def mix(
        self,
        channel: str,
        values: Tensor,
        matrix: MixingMatrix,
        gain: float,
        maxima: int = 0,
        pushed: BoolArray | None = None,
        *,
        content: TensorDisclosureKind,
    ) -> Callable[[], Tensor]:
        step = self._begin_step()
        ours = values.cpu().numpy()
        peers = matrix.sources
        send_next_chunk = self._send(
            matrix.targets, step, channel, array_to_bytes(ours), matrix.arcs_up, CHUNKS_AHEAD
        )

        def finish() -> Tensor:
            # This mixes in place and a chunk at a time, so that a large model is never held twice.
            flat = ours[0]
            sizes = _exactly(ours.nbytes)
            streams = [
                read_chunks(partial(self._next_chunk, peer), step, channel, sizes) for peer in peers
            ]
            # The last `maxima` entries are not mixed. Each takes the largest value that it meets.
            maxima_start = len(flat) - maxima
            largest = flat[maxima_start:].copy()
            width = CHUNK_BYTES // flat.itemsize
            for first in range(0, max(len(flat), 1), width):
                own = flat[first : first + width]
                send_next_chunk()
                theirs = [
                    self._next_values(peer, stream, like=own)
                    for peer, stream in zip(peers, streams, strict=True)
                ]
                maxima_seen = first + len(own) - maxima_start
                if maxima_seen > 0:
                    tail = largest[max(maxima_seen - len(own), 0) : maxima_seen]
                    np.max([tail, *(chunk[-len(tail) :] for chunk in theirs)], axis=0, out=tail)
                marks = None if pushed is None else pushed[first : first + width]
                matrix.add_differences(own, [chunk - own for chunk in theirs], gain, marks)
                if not math.isfinite(own @ own):  # This is the cheapest pass that any NaN spoils.
                    for peer, chunk in zip(peers, theirs, strict=True):
                        self._require_finite(chunk, peer)
            flat[maxima_start:] = largest
            return values if values.is_cpu else torch.from_numpy(ours).to(values.device)

        return self._enqueue_exchange(finish)

    def swap(
        self, channel: str, payloads: Tensor, matrix: MixingMatrix, *, content: TensorDisclosureKind
    ) -> Callable[[], Tensor]:
        step = self._begin_step()
        ours = payloads.cpu().numpy()
        self._reserve_inboxes(ours.shape[1])  # A node may receive although it sends to nobody.
        for peer, row in zip(matrix.targets, ours, strict=True):
            self._send([peer], step, channel, array_to_bytes(row), matrix.arcs_up)

        def finish() -> Tensor:
            theirs = np.empty((len(matrix.sources), ours.shape[1]), ours.dtype)
            for row, peer in zip(theirs, matrix.sources, strict=True):
                row[:] = self._receive_like(row, peer, step, channel)
            return torch.from_numpy(theirs).to(payloads.device)

        return self._enqueue_exchange(finish)

    def compute(self, steps: Work) -> None:
        self._shaper.stretch_steps(steps, self._activity)

    def agree(
        self, values: Tensor, reduction: Reduction, *, content: TensorDisclosureKind
    ) -> Tensor:
        ours = reduce_agents(values, reduction).cpu().numpy()

        def receive(peer: int, step: int) -> Array:
            return self._require_finite(self._receive_like(ours, peer, step, "agree"), peer)

        def combine(own: Array, peer: int, step: int) -> Array:
            return np.asarray(_REDUCTIONS[reduction](own, receive(peer, step)))

        agreed = self._all_reduce(ours, "agree", array_to_bytes, receive, combine)
        return torch.tensor(agreed, device=values.device)

    def merge(self, summary: SummaryT) -> SummaryT:
        """Join all nodes' summaries. They travel on a channel that is named after their type."""
        require_sendable(summary)
        channel = type(summary).__name__

        def receive(peer: int, step: int) -> SummaryT:
            payload = self._receive(peer, step, channel, range(MAX_DOCUMENT_BYTES))
            with self._blaming_for_malformed(peer, channel):
                return decode_summary(type(summary), bytes(payload))

        def combine(own: SummaryT, peer: int, step: int) -> SummaryT:
            theirs = receive(peer, step)
            with self._blaming_for_malformed(peer, channel):
                return own.join(theirs)

        return self._all_reduce(summary, channel, summary_to_bytes, receive, combine)

    @contextmanager
    def _blaming_for_malformed(self, peer: int, type_name: str) -> Iterator[None]:
        try:
            yield
        except MalformedSummary as fault:
            error = ProtocolError(f"a malformed {type_name} ({fault})")
            raise error.as_run_error(self._names[peer]) from None

    def _all_reduce(
        self,
        value: _Value,
        channel: str,
        to_bytes: Callable[[_Value], memoryview],
        receive: Callable[[int, int], _Value],
        combine: Callable[[_Value, int, int], _Value],
    ) -> _Value:
        """Combine all nodes' values up the spanning tree, and send the result back down.

        `receive(peer, step)` reads a peer's value, and `combine(value, peer, step)` reads one and
        combines it with the given value.
        """
        step = self._begin_step()
        self._finish_exchanges()
        began = time.perf_counter()
        for child in self._children:
            value = combine(value, child, step)
        if self._parent >= 0:
            self._send([self._parent], step, channel, to_bytes(value), self.timing_model.upward)
            value = receive(self._parent, step)
        if self._children:
            self._send(self._children, step, channel, to_bytes(value), self.timing_model.downward)
        self.meter.count_agreement(time.perf_counter() - began)
        return value

    def _enqueue_exchange(self, finish: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Return a function that waits for this exchange's result.

        Messages arrive in the order in which they were sent, so it first finishes earlier ones.
        """
        result: list[Tensor] = []
        self._unfinished_exchanges.append(lambda: result.append(finish()))

        def wait() -> Tensor:
            while not result:
                self._unfinished_exchanges.popleft()()
            return result[0]

        return wait

    def _finish_exchanges(self) -> None:
        while self._unfinished_exchanges:
            self._unfinished_exchanges.popleft()()

    def _begin_step(self) -> int:
        if self._epoch.has_ended:
            raise ConnectionEpochEnded
        self._send_remaining_chunks()  # The chunks of one message must be consecutive.
        self._step += 1
        self._message_number = self.meter.next_message()
        return self._step

    def _send(
        self,
        peers: list[int],
        step: int,
        channel: str,
        payload: memoryview,
        used_arcs: BoolArray,
        chunks_ahead: int | None = None,
    ) -> Callable[[], None]:
        """Send the first `chunks_ahead` chunks of a message, or all of them.

        `used_arcs` says which arcs of the whole graph carry a message now.

        Returns:
            A function that sends one more chunk.
        """
        frames = encode_chunks(self._epoch.number, step, channel, payload)
        bytes_sent = self.meter.state.sent
        self._reserve_inboxes(len(payload))
        send_times = self._shaper.schedule_message(
            len(payload) + FRAME_BYTES, used_arcs, self._message_number
        )

        def send_chunks(count: int | None) -> None:
            batch = list(islice(frames, count))
            if not batch:
                return
            size = sum(map(len, batch)) + GRPC_PREFIX_BYTES * len(batch)
            outgoing = []
            for peer in peers:
                arc = self._arc_to[peer]
                outgoing.append(OutgoingFrames(self._names[peer], batch, send_times[arc]))
                bytes_sent[arc] += size
            self._mesh.send(self._epoch, outgoing)

        send_chunks(chunks_ahead)
        self._send_remaining_chunks = partial(send_chunks, None)
        return partial(send_chunks, 1)

    def _reserve_inboxes(self, message_bytes: int) -> None:
        self._epoch.reserve(message_bytes * (self._max_lead + len(self._unfinished_exchanges)))

    def _receive_like(self, like: Array, peer: int, step: int, channel: str) -> Array:
        """Receive an array that has the shape and type of `like`."""
        payload = self._receive(peer, step, channel, _exactly(like.nbytes))
        return np.frombuffer(payload, like.dtype).reshape(like.shape)

    def _receive(self, peer: int, step: int, channel: str, sizes: range) -> memoryview:
        try:
            return read_message(partial(self._next_chunk, peer), step, channel, sizes)
        except ProtocolError as error:
            raise error.as_run_error(self._names[peer]) from None

    def _next_values(self, peer: int, stream: Iterator[memoryview], like: Array) -> Array:
        try:
            return np.frombuffer(next(stream), like.dtype)
        except ProtocolError as error:
            raise error.as_run_error(self._names[peer]) from None

    def _next_chunk(self, peer: int) -> ReceivedChunk:
        name = self._names[peer]
        began = time.perf_counter()
        try:
            with self._activity.waiting_for(name):
                return self._epoch.inboxes[name].get(self.timeout)
        except queue.Empty:
            raise RunError(
                f"{name} is linked but has sent nothing for {self.timeout:g} s; "
                "see its log, or raise timeouts.step",
                public=True,
            ) from None
        finally:
            self.meter.state.waited[self._arc_to[peer]] += time.perf_counter() - began

    def _require_finite(self, values: Array, peer: int) -> Array:
        if not np.isfinite(values).all():
            raise ProtocolError("values that are not finite").as_run_error(self._names[peer])
        return values


def _exactly(size: int) -> range:
    return range(size, size + 1)


def array_to_bytes(values: Array) -> memoryview:
    return values.ravel().view(np.uint8).data


def summary_to_bytes(summary: Summary) -> memoryview:
    document = encode_summary(summary)
    if len(document) >= MAX_DOCUMENT_BYTES:
        raise RunError(
            f"the sites' {type(summary).__name__} is larger than the "
            f"{MAX_DOCUMENT_BYTES // 2**20} MiB that a message may have; use fewer columns, "
            "levels or evaluations",
            public=True,
        )
    return memoryview(document)
