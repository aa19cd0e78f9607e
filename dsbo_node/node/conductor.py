"""Joins the lifecycle to a node's two threads, and carries out what it decides."""

import asyncio
import threading
import time
from collections.abc import Callable

import structlog

from dsbo_node.errors import RunError
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import ending_after
from dsbo_node.lifecycle.machine import Lifecycle
from dsbo_node.lifecycle.meeting import Place
from dsbo_node.lifecycle.vocabulary import (
    Arrived,
    Convene,
    End,
    Failed,
    Input,
    NewEpoch,
    Note,
    Order,
    Proceed,
    Renew,
    Send,
    Written,
)
from dsbo_node.net.epoch import Abandoned, Activity, Epoch
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.signals import signal_frame
from dsbo_node.plan import Plan

log = structlog.get_logger()


def place_of(plan: Plan, agent: int) -> Place:
    names, parents = plan.graph.names, plan.graph.parents
    peers = plan.graph.arcs(range(agent, agent + 1)).target.tolist()
    return Place(
        names[agent],
        [names[peer] for peer in peers],
        names[parents[agent]] if agent else None,
        [names[peer] for peer in peers if parents[peer] == agent],
    )


class Conductor:
    """Owns the lifecycle, and the lock under which it hears one thing at a time."""

    def __init__(self, plan: Plan, agent: int, written: Written) -> None:
        self._plan, place = plan, place_of(plan, agent)
        self.name, timetable = place.name, plan.timetable if plan.is_elastic else None
        self.lifecycle = Lifecycle(place, plan.run, written, timetable)
        self.mesh = Mesh(place.name, list(place.neighbours), self.tell, not timetable)
        self.on_wait: Callable[[str], None] = lambda reason: None
        self._epoch = self.mesh.epoch  # the lifecycle's, which follows the mesh's under the lock
        self.activity = Activity()
        self._loop = asyncio.get_running_loop()
        self.ending: asyncio.Future[Ending] = self._loop.create_future()
        self._lock, self._clock = threading.Lock(), times.WakingClock(time.monotonic())

    @property
    def age(self) -> float:
        with self._lock:
            return self._clock.read(time.monotonic())

    def tell(self, heard: Input, epoch: Epoch | None = None) -> None:
        """From any thread. The engine names its `epoch` for what holds only in that one."""
        with self._lock:
            if epoch and epoch.abandoned:
                raise Abandoned
            if isinstance(heard, NewEpoch):
                self._epoch = self.mesh.epoch
            epoch = self._epoch
            for decision in self.lifecycle.handle(heard, self._clock.read(time.monotonic())):
                match decision:
                    case Proceed(order=order):
                        epoch.orders.put(order)
                    case Convene(resumption=resumption):
                        epoch.convocations.put(resumption)
                    case Renew():
                        self.mesh.renew(epoch)
                    case Send(peer=peer, signal=signal):
                        self.mesh.send(epoch, [(peer, [signal_frame(epoch.number, signal)], 0.0)])
                    case Note(text=text, is_warning=is_warning):
                        (log.warning if is_warning else log.info)(text)
                        if is_warning and self.lifecycle.wait:
                            self.on_wait(text)
                    case End(ending=ending):
                        self._loop.call_soon_threadsafe(self.ending.set_result, ending)
            epoch.is_held = self.lifecycle.holds_engine

    def next_order(self, epoch: Epoch, done: int) -> Order:
        """For the engine's thread, between two rounds."""
        self.tell(Arrived(done), epoch)
        limit = times.for_neighbour(self._plan.run.timeouts)
        with self.activity.waiting_for("a meeting"):
            if (order := epoch.next_order(limit)) is None:
                raise RunError(
                    f"a node has not answered for {limit:g} s; see `dsbo status`", public=True
                )
        return order

    def fail(self, error: BaseException) -> None:
        self.tell(Failed(ending_after(error, self._plan, self.name)))
