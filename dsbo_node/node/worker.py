"""The engine's thread. It runs the engine again after every recovery."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

import numpy as np
import structlog
from pydantic import TypeAdapter

from dsbo_node.engine.comm.transport import barrier
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.views.staging import NoValidationRows
from dsbo_node.errors import InputError
from dsbo_node.events import Committed, Event, ResultsWritten, Sink, Started, to_all
from dsbo_node.folders import RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.recovery import Inventory, Refusal, Resumption
from dsbo_node.lifecycle.succession import plan_among_all
from dsbo_node.lifecycle.vocabulary import (
    Done,
    Loaded,
    Order,
    OutputsWritten,
    Refused,
    Surveyed,
    Unfit,
    Written,
)
from dsbo_node.net.epoch import Abandoned
from dsbo_node.net.transport import LinkTransport
from dsbo_node.node.conductor import Conductor
from dsbo_node.plan import Plan
from dsbo_node.storage import read_json, write_json

log = structlog.get_logger()


@dataclass(frozen=True)
class FinishMarker:
    """Where the final outputs are known to be, for the end that `plan` sets."""

    path: Path
    plan: Plan

    def read(self) -> Written:
        with suppress(InputError):  # without it, the node only has to ask its neighbours
            stored = read_json(self.path) or {}
            if stored.get("schedule") == self.plan.shared_settings():
                written: Written = stored["written"]
                return written
        return "nowhere"

    def write(self, written: Written) -> None:
        write_json(self.path, {"schedule": self.plan.shared_settings(), "written": written})


class Worker:
    """Computes, and blocks on the mesh. Nothing here runs on the event loop."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        marker: FinishMarker,
        conductor: Conductor,
        sink: Sink,
        has_launcher: bool,
    ) -> None:
        self._plan, self._folder, self._marker = plan, folder, marker
        self._conductor, self._emit = conductor, to_all(self._note, sink)
        self._agent = plan.index(conductor.name)
        self._has_launcher, self._term = has_launcher, 0

    def run(self) -> None:
        conductor, held = self._conductor, range(self._agent, self._agent + 1)
        np.seterr(all="ignore")  # for this thread; the engine explains values that are not finite
        try:
            with process_settings(self._plan.run, self._agent):
                engine = Engine(self._plan, held, self._folder, self._emit, self._next_order)
                log.info("loaded")
                conductor.tell(Loaded())
                while True:
                    with conductor.activity.waiting_for("its links"):
                        self._epoch = conductor.mesh.usable_epoch()
                    with suppress(Abandoned):
                        return conductor.tell(Done(self._run_epoch(engine)))
        except BaseException as error:
            conductor.fail(error)

    def _run_epoch(self, engine: Engine) -> Literal["finished", "stopped"]:
        conductor, plan = self._conductor, self._plan
        transport, resumption = self._roll_call(engine) if plan.is_elastic else self._meet(engine)
        transport.patience, self._term = times.for_neighbour(plan.run.timeouts), resumption.term
        try:
            outcome = engine.run(transport, resumption)
        except NoValidationRows as error:
            if not plan.run.absence:
                raise
            conductor.tell(Unfit(error.reason), self._epoch)
            self._wait_for_next_epoch("more members")
        if outcome == "regroup":
            barrier(transport)  # so all know of the commit, and those that leave are not needed
            conductor.mesh.renew(self._epoch)
            self._wait_for_next_epoch("the next members")
        for written in ("here", "everywhere"):
            if outcome == "finished":
                self._marker.write(written)
                conductor.tell(OutputsWritten(written))
            barrier(transport)
        return outcome

    def _roll_call(self, engine: Engine) -> tuple[LinkTransport, Resumption]:
        self._conductor.tell(Surveyed(engine.inventory()), self._epoch)
        with self._conductor.activity.waiting_for("the roll call"):
            resumption = self._epoch.await_convocation()
        assert resumption.view
        return self._transport(self._plan.graph.among(resumption.view)), resumption

    def _meet(self, engine: Engine) -> tuple[LinkTransport, Resumption]:
        """All nodes compare their folders."""
        transport, adapter = self._transport(self._plan.graph), TypeAdapter(list[Inventory])
        transport.patience = times.for_everyone(self._plan.run.timeouts)
        own = adapter.dump_python([engine.inventory()], mode="json")
        inventories = adapter.validate_python(transport.merge(own, lambda a, b: [*a, *b]))
        found = plan_among_all(inventories, self._plan.timetable)
        if isinstance(found, Refusal):
            self._conductor.tell(Refused(found))
            self._wait_for_next_epoch(", ".join(found.culprits))  # the culprit's leaving begins it
        return transport, found

    def _transport(self, graph: Graph) -> LinkTransport:
        conductor, seed = self._conductor, self._plan.run.seed
        return LinkTransport(conductor.mesh, self._epoch, conductor.activity, graph, seed)

    def _wait_for_next_epoch(self, whom: str) -> NoReturn:
        with self._conductor.activity.waiting_for(whom):
            while True:
                self._epoch.next_order(None)

    def _next_order(self, done: int) -> Order:
        return self._conductor.next_order(self._epoch, done)

    def _note(self, event: Event) -> None:
        if isinstance(event, Started):
            # Only now, so that a resume that is refused leaves the folder as it was.
            own, is_root = (
                self._folder.node(self._conductor.name),
                self._conductor.lifecycle.is_root,
            )
            self._plan.record(own.settings)
            own.copy.record_term(self._term)
            if is_root:
                self._folder.record_term(self._term)
            if is_root and not self._has_launcher:
                self._plan.record(self._folder.settings)
            if self._marker.read() == "nowhere":
                self._marker.path.unlink(missing_ok=True)
            self._conductor.tell(event, self._epoch)
        elif isinstance(event, Committed | ResultsWritten):
            self._conductor.tell(event)
