"""The `sim` backend."""

import gc
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import compress

from dsbo_node.engine.engine import Engine
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.errors import DsboError, SettingError
from dsbo_node.events import Sink, to_all
from dsbo_node.folders import LEDGER, RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.timetable import View
from dsbo_node.history import Metrics
from dsbo_node.lifecycle.actions import EndRun, EngineCommand, ReleaseEngine
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.inputs import (
    BoundaryReached,
    EngineDone,
    FailureReported,
    Input,
    ResumeRefused,
    StopRequested,
)
from dsbo_node.lifecycle.recovery import ResumeRefusal, plan_recovery
from dsbo_node.lifecycle.state_machine import Lifecycle
from dsbo_node.lifecycle.supervisor import STOPPING_NOTE
from dsbo_node.lifecycle.tree_position import TreePosition
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.problems.second_order import NoSecondDerivative
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from launcher.sim.availability import DeviceAvailability
from launcher.sim.pooled import CannotSolve, Pooled
from launcher.sim.transport import SimTransport
from launcher.terminal.interrupts import InterruptCounter
from launcher.terminal.progress import ProgressDisplay


class Simulation:
    """Runs every agent in this thread, under the lifecycle of a node without neighbours."""

    def __init__(
        self, plan: Plan, display: ProgressDisplay, sink: Sink, interrupts: InterruptCounter
    ) -> None:
        self._sink = sink
        self._plan, self._display, self._interrupts = plan, display, interrupts
        self._lifecycle = Lifecycle(TreePosition(plan.graph.names[0]), plan.run)
        self._began = time.monotonic()
        self._command = EngineCommand.CONTINUE
        self._ending = Ending("stopped")

    def run(self, folder: RunFolder) -> Ending:
        with _leaving_no_garbage():
            try:
                with self._interrupts.second_raises(), process_settings(self._plan.run):
                    self._run_engine(folder)
            except KeyboardInterrupt:
                self._notify(StopRequested(at_once=True))
            except DsboError as error:
                self._notify(FailureReported(Failure.from_exception(error, self._plan)))
        return self._ending

    def _run_engine(self, folder: RunFolder) -> None:
        plan, emit = self._plan, to_all(self._notify, self._sink)
        exact = true_hypergradient if plan.run.true_hypergradient else None
        engine = Engine(
            plan,
            range(len(plan.graph)),
            folder,
            emit,
            self._next_command,
            release=choose_release_policy(plan, folder.simulator / LEDGER),
            fleet=_Fleet(plan),
            more_metrics=exact,
        )
        resumption = plan_recovery([engine.inventory()])
        if isinstance(resumption, ResumeRefusal):
            self._notify(ResumeRefused(resumption))
        else:
            outcome = engine.run(SimTransport(plan.graph, plan.run.seed), resumption)
            assert outcome != "regroup"
            self._notify(EngineDone(outcome))

    def _next_command(self, done: int) -> EngineCommand:
        if self._interrupts.count and not self._lifecycle.is_stopping:
            self._display.note(STOPPING_NOTE)
            self._notify(StopRequested())
        self._notify(BoundaryReached(done))
        return self._command

    def _notify(self, event: Input) -> None:
        for action in self._lifecycle.handle(event, time.monotonic() - self._began):
            match action:
                case ReleaseEngine(command=command):
                    self._command = command
                case EndRun(ending=ending):
                    self._ending = ending


@contextmanager
def _leaving_no_garbage() -> Iterator[None]:
    """A run's rows hang in cycles, and Python would keep those of dozens of runs at once.

    With the older objects frozen, collecting looks only at the run's own, and is quick.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()


class _Fleet:
    """The engine's `SimulatedFleet`."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._availability = plan, DeviceAvailability(plan)

    def view_after(self, done: int, now: float, needed: Collection[str]) -> tuple[View, float]:
        timetable, names = self._plan.timetable, self._plan.graph.names
        view = timetable.view_after(done)
        awaited = set(needed).intersection(view.members)
        if awaited and self._plan.graph.fleet.comes_and_goes:
            there_at = self._availability.find_next_times(now)
            if math.isinf(soonest := float(there_at[[name in awaited for name in names]].min())):
                return View(()), now
            there = set(view.members).difference(compress(names, there_at > soonest))
            return timetable.among(there, view.cut, awaited), soonest
        return view if awaited else View(()), now

    def transport(self, graph: Graph, now: float) -> SimTransport:
        transport = SimTransport(graph, self._plan.run.seed)
        transport.meter.state.clock[:] = now
        return transport


def true_hypergradient(setup: Setup, point: Point, warn: Warn) -> Metrics:
    """The paper's Definition 1: ‖∇Φ‖ at the agents' mean x."""
    try:
        return {
            "true_hypergradient_norm": float(Pooled(setup).hypergradient(point.x, point.y).norm())
        }
    except NoSecondDerivative as error:
        raise SettingError("true_hypergradient", f"{error.cause}; turn it off") from None
    except CannotSolve as error:
        message = f"true_hypergradient_norm is left out where {error}"
        warn(RunWarning(WarningKind.NO_TRUE_HYPERGRADIENT, message))
        return {}
