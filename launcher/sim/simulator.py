"""This is the `sim` backend, which runs the engine for all agents in the launcher's process."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dsbo_node.common.errors import DsboError
from dsbo_node.common.progress import listen_to_progress
from dsbo_node.common.run_warnings import Warn
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.job import Job
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.lifecycle.actions import EndRun, EngineCommand, SendEngineCommand
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import EventSink, combine_sinks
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
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.run_directory.layout import LEDGER, RunFolder
from launcher.evaluation.job_choice import choose_job
from launcher.sim.membership import SimulatedMembership
from launcher.sim.transport import SimTransport
from launcher.sim.true_hypergradient import TrueHypergradientMetric
from launcher.terminal.interrupts import InterruptCounter
from launcher.terminal.progress import ProgressDisplay


class Simulation:
    """A simulation runs in the calling thread, under the lifecycle of a node without neighbours."""

    def __init__(
        self, plan: Plan, display: ProgressDisplay, sink: EventSink, interrupts: InterruptCounter
    ) -> None:
        self._sink = sink
        self._plan = plan
        self._display = display
        self._interrupts = interrupts
        self._lifecycle = Lifecycle(TreePosition(plan.graph.names[0]), plan.run)
        self._began = time.monotonic()
        self._command = EngineCommand.CONTINUE
        self._ending = Ending("stopped")

    def run(self, folder: RunFolder) -> Ending:
        with _collecting_garbage_afterwards():
            try:
                with (
                    self._interrupts.raise_on_second_signal(),
                    process_settings(self._plan.run),
                    listen_to_progress(self._sink),
                ):
                    self._run_engine(folder)
            except KeyboardInterrupt:
                self._notify(StopRequested(at_once=True))
            except DsboError as error:
                self._notify(FailureReported(Failure.from_exception(error, self._plan)))
        return self._ending

    def _run_engine(self, folder: RunFolder) -> None:
        plan = self._plan
        engine = self._build_engine(ProcessFolders.of_simulator(plan, folder))
        resumption = plan_recovery([engine.inventory()])
        if isinstance(resumption, ResumeRefusal):
            self._notify(ResumeRefused(resumption))
        else:
            outcome = engine.run(SimTransport(plan.graph, plan.run.seed), resumption)
            assert outcome != "view_ended", "the simulator changes its view between two rounds"
            self._notify(EngineDone(outcome))

    def _build_engine(self, folders: ProcessFolders) -> Job:
        plan = self._plan
        emit = combine_sinks(self._notify, self._sink)
        if build_job := choose_job(plan):
            return build_job(plan, held=range(len(plan.graph)), folders=folders, emit=emit)
        return Engine(
            plan,
            membership=SimulatedMembership(plan),
            release=choose_release_policy(plan, folders.private / LEDGER),
            folders=folders,
            emit=emit,
            next_command=self._next_command,
            build_extra_hooks=self._build_extra_hooks,
        )

    def _build_extra_hooks(self, warn: Warn) -> list[Hook]:
        return [TrueHypergradientMetric(warn)] if self._plan.run.true_hypergradient else []

    def _next_command(self, done: int) -> EngineCommand:
        """Pass a Ctrl-C on to the lifecycle, and return its command after `done` rounds."""
        if self._interrupts.count and not self._lifecycle.is_stopping:
            self._display.note(STOPPING_NOTE)
            self._notify(StopRequested())
        self._notify(BoundaryReached(done))
        return self._command

    def _notify(self, event: Input) -> None:
        for action in self._lifecycle.handle(event, time.monotonic() - self._began):
            match action:
                case SendEngineCommand(command=command):
                    self._command = command
                case EndRun(ending=ending):
                    self._ending = ending


@contextmanager
def _collecting_garbage_afterwards() -> Iterator[None]:
    """Free a run's rows when it ends. They are in reference cycles, and would otherwise pile up.

    The older objects are frozen meanwhile, so that collecting looks only at the run's own.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
