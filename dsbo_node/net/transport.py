"""Mixing and agreement over a node's links, for one epoch. Runs in the engine's thread."""

import json
import math
import queue
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Reduction
from dsbo_node.engine.conditions import Conditions, Mask
from dsbo_node.engine.transport import Document, Meter, reduce_agents
from dsbo_node.errors import RunError
from dsbo_node.net.epoch import Abandoned, Epoch
from dsbo_node.net.frames import GRPC_PREFIX_BYTES, BadFrame, assemble, encode
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.shaper import Shaper
from dsbo_node.plan import Plan
from dsbo_node.problems.problem import Array

MAX_DOCUMENT_BYTES = 32 * 2**20
_COMBINE = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def refusal(peer: str, error: BadFrame) -> RunError:
    return RunError(f"{peer} sent {error}; check that it runs the same dsbo, run file and code")


class LinkTransport:
    def __init__(self, mesh: Mesh, epoch: Epoch, plan: Plan, agent: int) -> None:
        self._mesh, self._epoch, graph = mesh, epoch, plan.graph
        self.patience = 0.0  # seconds to wait for a chunk
        arcs = graph.arcs(range(agent, agent + 1))
        self.meter, self.conditions = Meter(arcs), Conditions(graph, plan.run.seed)
        self._shaper = Shaper(graph, self.conditions, agent, self.meter)
        self._arc: dict[int, int] = {peer: arc for arc, peer in enumerate(arcs.target.tolist())}
        self._weights: list[float] = graph.weights[arcs.edge].tolist()
        self._parent = graph.parents[agent]
        self._children = [peer for peer in self._arc if graph.parents[peer] == agent]
        self._step = self._message = 0
        self._unfinished: deque[Callable[[], Any]] = deque()

    def mix(
        self, channel: str, values: Tensor, gain: float, up: Mask | None
    ) -> Callable[[], Tensor]:
        step, array, peers = self._next_step(), values.cpu().numpy(), self._peers(up)
        self._send(
            dict.fromkeys(peers, self._frames(step, channel, _to_bytes(array))),
            self.conditions.arcs_up(up),
        )

        def finish() -> Tensor:
            # Not Σ w a_j: that form lets rounding move the agents' mean.
            received = [self._receive_like(array, peer, step, channel) for peer in peers]
            mixed, gap = array, np.empty_like(array)
            for peer, theirs in zip(peers, received, strict=True):
                np.subtract(theirs, array, out=gap)
                gap *= gain * self._weights[self._arc[peer]]
                mixed = np.add(mixed, gap, out=None if mixed is array else mixed)
            flat = mixed.ravel()
            if not math.isfinite(flat @ flat):  # the cheapest pass that any NaN spoils
                for peer, theirs in zip(peers, received, strict=True):
                    self._require_finite(theirs, peer)
            return torch.from_numpy(mixed).to(values.device)

        return self._in_turn(finish)

    def swap(self, channel: str, payloads: Tensor, up: Mask | None) -> Callable[[], Tensor]:
        step, ours, peers = self._next_step(), payloads.cpu().numpy(), self._peers(up)
        frames = (self._frames(step, channel, _to_bytes(row)) for row in ours)
        self._send(dict(zip(peers, frames, strict=True)), self.conditions.arcs_up(up))

        def finish() -> Tensor:
            theirs = np.empty_like(ours)
            for row, peer in zip(theirs, peers, strict=True):
                row[:] = self._receive_like(row, peer, step, channel)
            return torch.from_numpy(theirs).to(payloads.device)

        return self._in_turn(finish)

    def compute(self, steps: float) -> None:
        self._shaper.compute(steps, busy_for=time.perf_counter() - self._epoch.busy_since)

    def _peers(self, up: Mask | None) -> list[int]:
        arcs = self.meter.arcs
        return list(self._arc) if up is None else arcs.target[up[arcs.edge]].tolist()

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        ours = reduce_agents(values, reduction).cpu().numpy()

        def receive(peer: int, step: int) -> Array:
            return self._require_finite(self._receive_like(ours, peer, step, "agree"), peer)

        agreed = self._through_tree(ours, _COMBINE[reduction], _to_bytes, receive)
        return torch.tensor(agreed, device=values.device)

    def merge(
        self, document: Document, combine: Callable[[Document, Document], Document]
    ) -> Document:
        def receive(peer: int, step: int) -> Any:
            try:
                return json.loads(
                    bytes(self._receive(peer, step, "agree", range(MAX_DOCUMENT_BYTES)))
                )
            except (ValueError, RecursionError):
                raise refusal(self._mesh.peers[peer], BadFrame("text that is not JSON")) from None

        def to_bytes(value: Any) -> memoryview:
            return memoryview(json.dumps(value, separators=(",", ":")).encode())

        merged: Document = self._through_tree(document, combine, to_bytes, receive)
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
        for child in self._children:
            value = combine(value, receive(child, step))
        if self._parent >= 0:
            self._send(
                {self._parent: self._frames(step, "agree", to_bytes(value))}, self.conditions.upward
            )
            value = receive(self._parent, step)
        if self._children:
            frames = self._frames(step, "agree", to_bytes(value))
            self._send(dict.fromkeys(self._children, frames), self.conditions.downward)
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
        self._step += 1
        self._message = self.meter.next_message()
        return self._step

    def _frames(self, step: int, channel: str, payload: memoryview) -> list[bytes]:
        return encode(self._epoch.number, step, channel, payload)

    def _send(self, messages: dict[int, list[bytes]], used: Mask) -> None:
        """Messages of one size. `used` says which arcs of the whole graph carry one now."""
        size = sum(len(frame) + GRPC_PREFIX_BYTES for frame in next(iter(messages.values()), []))
        self._epoch.expect(size)
        due = self._shaper.due(size, used, self._message)
        self._mesh.send(
            self._epoch, [(peer, frames, due[self._arc[peer]]) for peer, frames in messages.items()]
        )
        for peer in messages:
            self.meter.sent[self._arc[peer]] += size

    def _receive_like(self, like: Array, peer: int, step: int, channel: str) -> Array:
        payload = self._receive(peer, step, channel, range(like.nbytes, like.nbytes + 1))
        return np.frombuffer(payload, like.dtype).reshape(like.shape)

    def _require_finite(self, values: Array, peer: int) -> Array:
        if not np.isfinite(values).all():
            raise refusal(self._mesh.peers[peer], BadFrame("values that are not finite"))
        return values

    def _receive(self, peer: int, step: int, channel: str, sizes: range) -> memoryview:
        inbox, name = self._epoch.inboxes[peer], self._mesh.peers[peer]
        self._epoch.waiting_for, began = peer, time.perf_counter()
        try:
            return assemble(lambda: inbox.get(self.patience), step, channel, sizes)
        except BadFrame as error:
            raise refusal(name, error) from None
        except queue.Empty:
            raise RunError(
                f"{name} is linked but has sent nothing for {self.patience:g} s; "
                "see its log, or raise timeouts.step"
            ) from None
        finally:
            self._epoch.waiting_for, self._epoch.busy_since = None, time.perf_counter()
            self.meter.waited[self._arc[peer]] += self._epoch.busy_since - began


def _to_bytes(values: Array) -> memoryview:
    return values.ravel().view(np.uint8).data
