"""The engine puts the parts of a run together: it starts them, runs the rounds, and writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.engine.checkpoints.checkpoint_manager import CheckpointManager
from dsbo_node.engine.checkpoints.checkpointer import Checkpointer
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.coordination.round_boundary import RoundBoundary
from dsbo_node.engine.coordination.run_starter import RunStarter
from dsbo_node.engine.coordination.view_manager import ViewManager
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.hooks.catalog import build_training_hooks
from dsbo_node.engine.hooks.release_hooks import ReleasePolicyWithHooks
from dsbo_node.engine.hooks.uncheckpointed_state_check import UncheckpointedStateCheck
from dsbo_node.engine.membership.base import Membership
from dsbo_node.engine.outputs.metrics_log import MetricsLog
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.outputs.progress_reporter import ProgressReporter
from dsbo_node.engine.outputs.writer import OutputWriter
from dsbo_node.engine.start.format_records import write_format_records
from dsbo_node.engine.start.split_records import write_split_records
from dsbo_node.engine.trainer import Outcome, Trainer
from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.engine_events import EventSink, RunStarted, WarningIssued
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import FAILURE
from dsbo_node.run_directory.warning_log import WarningLog
from dsbo_node.summaries.inventory import FolderInventory


@dataclass(frozen=True)
class _EpochParts:
    """These parts are built afresh at each start, and are abandoned when its epoch ends."""

    trainer: Trainer
    boundary: RoundBoundary
    views: ViewManager
    metrics_log: MetricsLog


class Engine:
    """An engine runs the agents that one process holds: one on a node, and all in the simulator.

    It lives as long as its process, so that a recovery reads no rows again. Build and run it inside
    `process_settings`. A call of `run` may be abandoned at any point, since every file is replaced
    whole, and only by something newer.

    Args:
        membership: Says which agents the process holds, and who takes part in each round.
        release: Says in what form the agents' statistics may leave their sites.
        emit: Gets the events of the run.
        next_command: Is asked between any two rounds, with the number of rounds that are done.
        build_extra_hooks: Returns further hooks at each start. It gets the function that warns.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        membership: Membership,
        release: ReleasePolicyWithHooks,
        folders: ProcessFolders,
        emit: EventSink,
        next_command: Callable[[int], EngineCommand],
        build_extra_hooks: Callable[[Warn], Sequence[Hook]] = lambda warn: (),
    ) -> None:
        self._plan = plan
        self._membership = membership
        self._release = release
        self._folders = folders
        self._emit = emit
        self._next_command = next_command
        self._build_extra_hooks = build_extra_hooks
        held_names = plan.graph.names[membership.held.start : membership.held.stop]
        self._name = held_names[0]
        self._warnings = WarningLog(folders.private, folders.private_by_site)
        self._checkpoints = CheckpointManager(
            plan, self._name, folders.private, folders.results, self._warn
        )
        self._starter = RunStarter(
            plan, membership, release, self._checkpoints, self._warn, folders.private
        )
        self._outputs = OutputWriter(
            plan, folders, held_names, warnings=self._warnings, warn=self._warn, emit=emit
        )

    def inventory(self) -> FolderInventory:
        """Describe what the process has stored, from which the nodes agree on a `Resumption`."""
        return self._checkpoints.inventory()

    def run(self, transport: Transport, resumption: Resumption) -> Outcome:
        """Go on from `resumption` until the run ends, or the run file plans other members."""
        if resumption.achieved > self._plan.run.algorithm.rounds:
            raise SettingError(
                "algorithm.rounds",
                f"the run is at round {resumption.achieved}; give at least that",
                public=True,
            )
        with torch.no_grad():
            parts = self._build_parts(transport, resumption)
            self._prepare_folders(parts, resumption)
            self._announce_start(parts, resumption)
            outcome = parts.trainer.run_rounds(parts.boundary.cross)
            if outcome != "view_ended":
                self._outputs.write(
                    outcome,
                    trainer=parts.trainer,
                    views=parts.views,
                    metrics_log=parts.metrics_log,
                    resumption=resumption,
                )
        return outcome

    def _build_parts(self, transport: Transport, resumption: Resumption) -> _EpochParts:
        """Start the algorithm, and give it the state that the run goes on from.

        None of the parts keeps the loaded checkpoint, for which a large model has no room.
        """
        start = self._starter.start(transport, resumption)
        runner = start.runner
        metrics_log = MetricsLog(self._folders.list_shared(runner.active_view.is_root))
        views = ViewManager(self._plan, self._membership, transport, start, self._emit)
        checkpointer = Checkpointer(self._checkpoints, start.metadata, resumption, self._emit)
        hooks = [
            ProgressReporter(metrics_log, self._emit),
            *self._release.build_hooks(self._folders.run, self._warn),
            *build_training_hooks(runner),
            *self._build_extra_hooks(self._warn),
            UncheckpointedStateCheck(),
            views,
            checkpointer,
        ]
        # A checkpoint of other members cannot be restored as it is. `views` carries it over.
        trainer = Trainer(runner, hooks, saved=None if start.is_view_changed else start.saved)
        views.enter_first_view(trainer, start, resumption.term)
        boundary = RoundBoundary(
            trainer=trainer,
            checkpointer=checkpointer,
            views=views,
            resumption=resumption,
            next_command=self._next_command,
        )
        return _EpochParts(trainer, boundary, views, metrics_log)

    def _prepare_folders(self, parts: _EpochParts, resumption: Resumption) -> None:
        """Bring the process's files to the round that the run goes on from.

        The first step waits until every node has accepted its checkpoint. So a resume that any
        node refuses leaves all folders as they were.
        """
        runner, achieved = parts.trainer.runner, resumption.achieved
        is_root = runner.active_view.is_root
        with runner.off_the_clock():
            if achieved:
                self._checkpoints.finish_recovery(
                    runner.done, runner.done == achieved, runner.transport
                )
            if not runner.done:
                self._checkpoints.mark_start()
            parts.metrics_log.rewind(resumption, runner.active_view)
            if is_root and runner.done:
                eval_every = self._plan.run.eval_every
                if warning := parts.metrics_log.explain_lost_lines(runner.progress, eval_every):
                    self._warn(warning)
            if not parts.boundary.is_run_complete:
                self._outputs.discard_outdated(is_root)
            write_split_records(parts.views.held_setup, self._folders.run)
            write_format_records(parts.views.held_setup, self._folders.run)
            (self._folders.private / FAILURE).unlink(missing_ok=True)
            self._warnings.begin(is_resumed=bool(achieved))

    def _announce_start(self, parts: _EpochParts, resumption: Resumption) -> None:
        runner, achieved = parts.trainer.runner, resumption.achieved
        if runner.done < achieved:
            message = (
                f"the checkpoints of round {achieved:,} are not intact at every node, so the run "
                f"repeats the rounds after {runner.done:,}; nothing newer is replaced meanwhile"
            )
            self._warn(RunWarning(WarningKind.ROUNDS_REPEATED, message))
        members = parts.views.history.members if resumption.view else None
        self._emit(
            RunStarted(runner.done, achieved, runner.step_sizes, runner.setup.classes, members)
        )
        parts.views.announce_new_view(runner.done)

    def _warn(self, warning: RunWarning) -> None:
        if self._warnings.add(warning):
            self._emit(WarningIssued(warning))
