"""This thread runs a node's engine, from the top again in every epoch."""

import threading
from typing import Literal, NoReturn

import numpy as np
import structlog

from dsbo_node.common.progress import listen_to_progress
from dsbo_node.engine.comm.transport import barrier
from dsbo_node.engine.coordination.run_starter import InsufficientMembersError
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.job import Job, JobFactory
from dsbo_node.engine.membership.nodes import ElasticMembership, FixedMembership
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.graph.graph import Graph
from dsbo_node.lifecycle import inputs, time_limits
from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.engine_events import (
    CheckpointCommitted,
    Event,
    EventSink,
    ResultsWritten,
    RunStarted,
    combine_sinks,
)
from dsbo_node.lifecycle.recovery import ResumeRefusal, Resumption
from dsbo_node.lifecycle.view_decision import decide_with_all_nodes
from dsbo_node.net.connection_epoch import ConnectionEpochEnded
from dsbo_node.net.masked_transport import MaskedTransport
from dsbo_node.net.security import TlsCredentials
from dsbo_node.node.finished_run import FinishMarker
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.run_directory.layout import LEDGER, RunFolder
from dsbo_node.summaries.inventory import FolderInventories

log = structlog.get_logger()


class EngineThread(threading.Thread):
    """This class loads the site's data once, and then runs the engine in one epoch after another.

    Whatever the engine is doing when an epoch ends, its next send or wait raises
    `ConnectionEpochEnded`. The thread then waits for its links and starts again from a checkpoint,
    as a new process would.
    """

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        marker: FinishMarker,
        driver: LifecycleDriver,
        sink: EventSink,
        has_launcher: bool,
        build_job: JobFactory | None,
        credentials: TlsCredentials | None,
    ) -> None:
        # It is a daemon, so that a step that is stuck cannot keep the process alive.
        super().__init__(name="engine", daemon=True)
        self._plan = plan
        self._folder = folder
        self._marker = marker
        self._driver = driver
        self._emit = combine_sinks(self._on_event, sink)
        self._has_launcher = has_launcher
        self._build_job = build_job
        self._credentials = credentials
        self._epoch = driver.mesh.epoch
        self._term = 0
        self._has_started = False  # This says whether the current epoch has got as far as rounds.

    def run(self) -> None:
        driver = self._driver
        # This holds for one thread. The engine itself explains values that are not finite.
        np.seterr(all="ignore")
        try:
            with process_settings(self._plan.run), listen_to_progress(self._emit):
                engine = self._build_engine()
                log.info("loaded")
                driver.notify(inputs.DataLoaded())
                while True:
                    with driver.activity.waiting_for("its links"):
                        self._epoch = driver.mesh.wait_for_usable_epoch()
                    self._has_started = False
                    try:
                        driver.notify(inputs.EngineDone(self._run_epoch(engine)))
                        return
                    except ConnectionEpochEnded:
                        if self._has_started:
                            log.info("interrupted", epoch=self._epoch.number)
        except BaseException as error:
            driver.report_exception(error)

    def _build_engine(self) -> Job:
        plan, name = self._plan, self._driver.name
        folders = ProcessFolders.of_node(plan, self._folder, name)
        if self._build_job:
            agent = plan.index(name)
            held = range(agent, agent + 1)
            return self._build_job(plan, held=held, folders=folders, emit=self._emit)
        membership_class = ElasticMembership if plan.is_elastic else FixedMembership
        return Engine(
            plan,
            membership=membership_class(plan, name),
            release=choose_release_policy(plan, folders.private / LEDGER),
            folders=folders,
            emit=self._emit,
            next_command=self._wait_for_command,
        )

    def _run_epoch(self, engine: Job) -> Literal["finished", "stopped"]:
        """Run the engine to the end of the run, unless `ConnectionEpochEnded` is raised first."""
        if self._plan.is_elastic:
            transport, resumption = self._join_view(engine)
        else:
            transport, resumption = self._compare_folders(engine)
        transport.timeout = time_limits.neighbour_timeout(self._plan.run.timeouts)
        self._term = resumption.term
        try:
            outcome = engine.run(transport, resumption)
        except InsufficientMembersError as error:
            if not self._plan.run.absence:
                raise
            self._driver.notify(inputs.MembersInsufficient(error.reason), self._epoch)
            self._wait_for_next_epoch("more members")
        if outcome == "view_ended":
            # After this, all know of the last commit, so the members that leave are not needed.
            barrier(transport)
            self._driver.mesh.end_epoch(self._epoch)
            self._wait_for_next_epoch("the next members")
        # The first barrier tells each node that all have written their outputs. The second keeps
        # it from leaving until all have noted that.
        for status in ("here", "everywhere"):
            if outcome == "finished":
                self._marker.write(status)
                self._driver.notify(inputs.OutputsWritten(status))
            barrier(transport)
        return outcome

    def _join_view(self, engine: Job) -> tuple[MaskedTransport, Resumption]:
        """Take part in the epoch's view change, and wait until this node is a member."""
        self._driver.notify(inputs.LocalCheckpointsListed(engine.inventory()), self._epoch)
        with self._driver.activity.waiting_for("the view change"):
            resumption = self._epoch.wait_for_resumption()
        assert resumption.view
        return self._make_transport(self._plan.graph.subgraph(resumption.view)), resumption

    def _compare_folders(self, engine: Job) -> tuple[MaskedTransport, Resumption]:
        """Exchange inventories with all nodes, and decide from them where the run goes on from."""
        transport = self._make_transport(self._plan.graph)
        transport.timeout = time_limits.first_agreement_timeout(self._plan.run.timeouts)
        inventories = transport.merge(FolderInventories((engine.inventory(),))).inventories
        decision = decide_with_all_nodes(inventories, self._plan.membership_schedule)
        if isinstance(decision, ResumeRefusal):
            self._driver.notify(inputs.ResumeRefused(decision))
            # The next epoch begins when the refused nodes leave.
            self._wait_for_next_epoch(", ".join(decision.refused_nodes))
        return transport, decision

    def _make_transport(self, graph: Graph) -> MaskedTransport:
        driver = self._driver
        seed = self._plan.run.seed
        return MaskedTransport(
            driver.mesh, self._epoch, driver.activity, graph, seed, self._credentials
        )

    def _wait_for_next_epoch(self, awaited: str) -> NoReturn:
        """Block until the epoch ends. `dsbo status` shows what is `awaited` meanwhile."""
        with self._driver.activity.waiting_for(awaited):
            while True:
                self._epoch.wait_for_command(timeout=None)

    def _wait_for_command(self, done: int) -> EngineCommand:
        return self._driver.wait_for_command(self._epoch, done)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._record_start()
            self._driver.notify(event, self._epoch)
            self._has_started = True
        elif isinstance(event, CheckpointCommitted | ResultsWritten):
            self._driver.notify(event)

    def _record_start(self) -> None:
        """Store the settings and the term that the run goes on with.

        This waits until the nodes have started, so that a refused resume changes no file.
        """
        own = self._folder.node(self._driver.name)
        self._plan.record(own.settings)
        own.copy.record_term(self._term)
        if self._driver.lifecycle.is_root:
            self._folder.record_term(self._term)
            if not self._has_launcher:
                self._plan.record(self._folder.settings)
        if self._marker.read() == "nowhere":
            self._marker.path.unlink(missing_ok=True)
