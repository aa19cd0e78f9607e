"""Mixing and agreement over a node's links, for one epoch. Runs in the engine's thread."""

import json
import math
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.link_times import FRAME_BYTES, LinkTimes
from dsbo_node.engine.comm.transport import Json, Meter, reduce_agents
from dsbo_node.engine.comm.weights import Mask, MixingMatrix
from dsbo_node.errors import RunError
from dsbo_node.graph.graph import Graph
from dsbo_node.net.epoch import Abandoned, Activity, Epoch
from dsbo_node.net.frames import (
    CHUNK_BYTES,
    GRPC_PREFIX_BYTES,
    BadFrame,
    Piece,
    assemble,
    chunks,
    encode,
)
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.shaper import Shaper
from dsbo_node.problems.oracle import Work
from dsbo_node.problems.problem import Array

# Of a message that is being mixed. Sending no further ahead bounds what every node must hold.
CHUNKS_AHEAD = 8
MAX_DOCUMENT_BYTES = 32 * 2**20
_COMBINE = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class LinkTransport:
    """Numbers every exchange and agreement of its epoch, so that it knows which frame is due."""

    def __init__(
        self, mesh: Mesh, epoch: Epoch, activity: Activity, graph: Graph, seed: int
    ) -> None:
        self._mesh, self._epoch, self._activity = mesh, epoch, activity
        agent = graph.number_of[mesh.name]
        self.patience = 0.0  # seconds to wait for a chunk
        arcs, self._names = graph.arcs(range(agent, agent + 1)), graph.names
        self.meter, self.link_times = Meter(arcs), LinkTimes(graph, seed)
        self._shaper = Shaper(graph, self.link_times, agent, self.meter)
        self._arc: dict[int, int] = {peer: arc for arc, peer in enumerate(arcs.target.tolist())}
        self._parent = graph.parents[agent]
        self._children = [peer for peer in self._arc if graph.parents[peer] == agent]
        # A neighbour that does not wait for us in every exchange can get so many ahead. Its inbox
        # must hold them, or a poll behind them would never be read.
        self._lead = graph.hops if graph.cycle else 1
        self._step = self._message = 0
        self._post_rest: Callable[[], None] = lambda: None
        self._unfinished: deque[Callable[[], Any]] = deque()

    def mix(
        self,
        channel: str,
        values: Tensor,
        matrix: MixingMatrix,
        gain: float,
        maxima: int = 0,
        pushed: Mask | None = None,
    ) -> Callable[[], Tensor]:
        step, ours, peers = self._next_step(), values.cpu().numpy(), matrix.sources
        send_more = self._send(
            matrix.targets, step, channel, _to_bytes(ours), matrix.arcs_up, CHUNKS_AHEAD
        )

        def finish() -> Tensor:
            # In place and a chunk at a time, so that a large model is never held twice.
            flat, size = ours[0], range(ours.nbytes, ours.nbytes + 1)
            streams = [
                chunks(partial(self._next_piece, peer), step, channel, size) for peer in peers
            ]
            largest, width = flat[len(flat) - maxima :].copy(), CHUNK_BYTES // flat.itemsize
            for first in range(0, max(len(flat), 1), width):
                own = flat[first : first + width]
                send_more()
                theirs = [self._next_chunk(*each, own) for each in zip(peers, streams, strict=True)]
                if (beyond := first + len(own) - (len(flat) - maxima)) > 0:
                    tail = largest[max(beyond - len(own), 0) : beyond]
                    np.max([tail, *(chunk[-len(tail) :] for chunk in theirs)], axis=0, out=tail)
                marks = None if pushed is None else pushed[first : first + width]
                matrix.add_differences(own, [chunk - own for chunk in theirs], gain, marks)
                if not math.isfinite(own @ own):  # the cheapest pass that any NaN spoils
                    for peer, chunk in zip(peers, theirs, strict=True):
                        self._require_finite(chunk, peer)
            flat[len(flat) - maxima :] = largest
            return values if values.is_cpu else torch.from_numpy(ours).to(values.device)

        return self._in_turn(finish)

    def swap(self, channel: str, payloads: Tensor, matrix: MixingMatrix) -> Callable[[], Tensor]:
        step, ours = self._next_step(), payloads.cpu().numpy()
        self._expect(ours.shape[1])  # also where nobody is sent to
        for peer, row in zip(matrix.targets, ours, strict=True):
            self._send([peer], step, channel, _to_bytes(row), matrix.arcs_up)

        def finish() -> Tensor:
            theirs = np.empty((len(matrix.sources), ours.shape[1]), ours.dtype)
            for row, peer in zip(theirs, matrix.sources, strict=True):
                row[:] = self._receive_like(row, peer, step, channel)
            return torch.from_numpy(theirs).to(payloads.device)

        return self._in_turn(finish)

    def compute(self, steps: Work) -> None:
        self._shaper.compute(float(np.sum(steps)), self._activity.busy_for)

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        ours = reduce_agents(values, reduction).cpu().numpy()

        def receive(peer: int, step: int) -> Array:
            return self._require_finite(self._receive_like(ours, peer, step, "agree"), peer)

        agreed = self._through_tree(ours, _COMBINE[reduction], _to_bytes, receive)
        return torch.tensor(agreed, device=values.device)

    def merge(self, document: Json, combine: Callable[[Json, Json], Json]) -> Json:
        def receive(peer: int, step: int) -> Any:
            try:
                return json.loads(
                    bytes(self._receive(peer, step, "agree", range(MAX_DOCUMENT_BYTES)))
                )
            except (ValueError, RecursionError):
                raise BadFrame("text that is not JSON").blaming(self._names[peer]) from None

        def to_bytes(value: Any) -> memoryview:
            return memoryview(json.dumps(value, separators=(",", ":")).encode())

        merged: Json = self._through_tree(document, combine, to_bytes, receive)
        return merged

    def _through_tree(
        self,
        value: Any,
        combine: Callable[[Any, Any], Any],
        to_bytes: Callable[[Any], memoryview],
        receive: Callable[[int, int], Any],
    ) -> Any:
        step = self._next_step()
        while self._unfinished:
            self._unfinished.popleft()()
        began = time.perf_counter()
        for child in self._children:
            value = combine(value, receive(child, step))
        if self._parent >= 0:
            self._send([self._parent], step, "agree", to_bytes(value), self.link_times.upward)
            value = receive(self._parent, step)
        if self._children:
            self._send(self._children, step, "agree", to_bytes(value), self.link_times.downward)
        self.meter.count_agreement(time.perf_counter() - began)
        return value

    def _in_turn(self, finish: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Messages arrive in the order sent, so waiting for one first finishes those before it."""
        result: list[Tensor] = []
        self._unfinished.append(lambda: result.append(finish()))

        def wait() -> Tensor:
            while not result:
                self._unfinished.popleft()()
            return result[0]

        return wait

    def _next_step(self) -> int:
        if self._epoch.abandoned:
            raise Abandoned
        self._post_rest()  # a message's chunks are consecutive
        self._step += 1
        self._message = self.meter.next_message()
        return self._step

    def _send(
        self,
        peers: list[int],
        step: int,
        channel: str,
        payload: memoryview,
        used: Mask,
        ahead: int | None = None,
    ) -> Callable[[], None]:
        """Posts `ahead` chunks, or all. The result posts one more.

        `used` says which arcs of the whole graph carry a message now.
        """
        frames, sent = encode(self._epoch.number, step, channel, payload), self.meter.state.sent
        self._expect(len(payload))
        due = self._shaper.due(len(payload) + FRAME_BYTES, used, self._message)

        def post(count: int | None) -> None:
            if batch := list(islice(frames, count)):
                self._mesh.send(
                    self._epoch, [(self._names[p], batch, due[self._arc[p]]) for p in peers]
                )
                size = sum(map(len, batch)) + GRPC_PREFIX_BYTES * len(batch)
                for peer in peers:
                    sent[self._arc[peer]] += size

        post(ahead)
        self._post_rest = partial(post, None)
        return partial(post, 1)

    def _expect(self, size: int) -> None:
        self._epoch.expect(size * (self._lead + len(self._unfinished)))

    def _receive_like(self, like: Array, peer: int, step: int, channel: str) -> Array:
        payload = self._receive(peer, step, channel, range(like.nbytes, like.nbytes + 1))
        return np.frombuffer(payload, like.dtype).reshape(like.shape)

    def _require_finite(self, values: Array, peer: int) -> Array:
        if not np.isfinite(values).all():
            raise BadFrame("values that are not finite").blaming(self._names[peer])
        return values

    def _next_chunk(self, peer: int, stream: Iterator[memoryview], like: Array) -> Array:
        try:
            return np.frombuffer(next(stream), like.dtype)
        except BadFrame as error:
            raise error.blaming(self._names[peer]) from None

    def _receive(self, peer: int, step: int, channel: str, sizes: range) -> memoryview:
        try:
            return assemble(partial(self._next_piece, peer), step, channel, sizes)
        except BadFrame as error:
            raise error.blaming(self._names[peer]) from None

    def _next_piece(self, peer: int) -> Piece:
        name, began = self._names[peer], time.perf_counter()
        try:
            with self._activity.waiting_for(name):
                return self._epoch.inboxes[name].get(self.patience)
        except queue.Empty:
            raise RunError(
                f"{name} is linked but has sent nothing for {self.patience:g} s; "
                "see its log, or raise timeouts.step",
                public=True,
            ) from None
        finally:
            self.meter.state.waited[self._arc[peer]] += time.perf_counter() - began


def _to_bytes(values: Array) -> memoryview:
    return values.ravel().view(np.uint8).data
