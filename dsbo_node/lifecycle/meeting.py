"""Finds a round at which all nodes can act together, at no cost while nobody wants to.

Nodes are at different rounds, and one that halts may hold up a neighbour that is ahead. So the
root sends a `Poll` down the spanning tree. Each node answers at once, even in the middle of a
round, with the first boundary between rounds that it has not passed, and will not pass that one
until it hears more. The largest answer becomes the `Appointment`. No node has passed it, and all
can reach it, because the furthest needs nothing from beyond it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dsbo_node.graph.timetable import Timetable, View
from dsbo_node.lifecycle.vocabulary import (
    Appointment,
    Decision,
    Furthest,
    Order,
    Poll,
    Proceed,
    Send,
    Signal,
)


@dataclass(frozen=True)
class Place:
    """A node's neighbours, and its place in the spanning tree."""

    name: str
    neighbours: Sequence[str] = ()
    parent: str | None = None
    children: Sequence[str] = ()

    def within(self, view: View, timetable: Timetable) -> "Place":
        """In a tree over the view's edges. The neighbours stay all that the run file gives."""
        parents = timetable.tree(view.members[0], set(view.members), set(map(frozenset, view.cut)))
        children = [peer for peer in self.neighbours if parents.get(peer) == self.name]
        return Place(self.name, self.neighbours, parents.get(self.name), children)


class Meetings:
    """One node's part, for one epoch."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.next_boundary = 0
        self._engine_waits = False
        self._unanswered: set[str] | None = None  # children; None while there is no poll
        self._furthest = 0
        self._appointments: dict[int, Order] = {}
        self._is_for_stop = False

    @property
    def is_polling(self) -> bool:
        return self._unanswered is not None

    @property
    def has_appointment(self) -> bool:
        return bool(self._appointments)

    def call(self, stop: bool) -> list[Decision]:
        """At the root, while it is not polling."""
        self._is_for_stop = stop
        return self._poll()

    def arrive(self, done: int) -> None:
        self.next_boundary, self._engine_waits = done, True

    def hear(self, peer: str, signal: Signal) -> list[Decision]:
        match signal:
            case Poll() if peer == self._place.parent:
                return self._poll()
            case Furthest(round=done) if self._unanswered and peer in self._unanswered:
                self._unanswered.remove(peer)
                self._furthest = max(self._furthest, done)
                return self._answer()
            case Appointment() if peer == self._place.parent:
                return self._appoint(signal)
        return []

    def release(self) -> Proceed | None:
        """The order for an engine that waits, unless a poll holds it."""
        if not self._engine_waits or self.is_polling:
            return None
        order = self._appointments.pop(self.next_boundary, Order.GO_ON)
        self.next_boundary, self._engine_waits = self.next_boundary + 1, False
        return Proceed(order)

    def _poll(self) -> list[Decision]:
        self._unanswered, self._furthest = set(self._place.children), self.next_boundary
        return [*(Send(child, Poll()) for child in self._place.children), *self._answer()]

    def _answer(self) -> list[Decision]:
        if self._unanswered:
            return []
        if self._place.parent is not None:
            return [Send(self._place.parent, Furthest(self._furthest))]
        return self._appoint(Appointment(self._furthest, self._is_for_stop))

    def _appoint(self, appointment: Appointment) -> list[Decision]:
        self._unanswered = None
        self._appointments[appointment.round] = Order.STOP if appointment.stop else Order.CHECKPOINT
        return [Send(child, appointment) for child in self._place.children]
