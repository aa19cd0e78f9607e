"""This module writes all outputs when a run's rounds are over, with the summary last."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.coordination.view_manager import ViewManager
from dsbo_node.engine.hooks.base import TrainingResult
from dsbo_node.engine.intervals.estimation import estimate_weights
from dsbo_node.engine.intervals.weight_estimates import INTERVALS
from dsbo_node.engine.outputs.curve_summary import describe_blend
from dsbo_node.engine.outputs.metrics_log import MetricsLog
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.outputs.result_files import write_result_files, write_suspects
from dsbo_node.engine.outputs.score_files import write_own_scores, write_prediction_checks
from dsbo_node.engine.outputs.summary import describe_model, diagnose_model
from dsbo_node.engine.outputs.traffic import find_bottlenecks, gather_traffic, write_traffic
from dsbo_node.engine.outputs.unseen_losses import write_unseen_losses
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.trainer import Trainer
from dsbo_node.files.durable_storage import read_json, write_atomically
from dsbo_node.lifecycle.engine_events import EventSink, ResultsWritten
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder, Status
from dsbo_node.run_directory.run_outcome import record_ending, write_summary
from dsbo_node.run_directory.warning_log import WarningLog
from dsbo_node.summaries.progress import FinishedFlag, SharedWarnings


class OutputWriter:
    """An output writer removes the outputs that a resumed run outdates, and writes the new ones."""

    def __init__(
        self,
        plan: Plan,
        folders: ProcessFolders,
        held_names: Sequence[str],
        *,
        warnings: WarningLog,
        warn: Warn,
        emit: EventSink,
    ) -> None:
        self._plan = plan
        self._folders = folders
        self._held_names = held_names
        self._warnings = warnings
        self._warn = warn
        self._emit = emit
        # These are put back if the run stops short of the result that they describe.
        self._discarded_summaries: dict[RunFolder, bytes] = {}

    def discard_outdated(self, is_root: bool) -> None:
        """Remove the files that describe the run as ended. Its result stays until a newer one."""
        for name in self._held_names:
            self._folders.run.node(name).discard_statements()
        for folder in self._folders.list_shared(is_root):
            folder.discard_report()
            with suppress(FileNotFoundError):
                self._discarded_summaries[folder] = folder.summary.read_bytes()
                folder.summary.unlink()

    def write(
        self,
        status: Status,
        *,
        trainer: Trainer,
        views: ViewManager,
        metrics_log: MetricsLog,
        resumption: Resumption,
    ) -> None:
        """Write the outputs together with all members, unless better ones are there already."""
        runner = trainer.runner
        shared = self._folders.list_shared(runner.active_view.is_root)
        if resumption.keeps_result(runner.done):
            self._keep_newer_result(status, shared, resumption.result_round)
        elif not self._has_earlier_view_finished(runner, views.history, resumption):
            self._write_all(status, shared, trainer, views, metrics_log)

    def _keep_newer_result(
        self, status: Status, shared: list[RunFolder], result_round: int
    ) -> None:
        """End a run that was stopped while it repeated rounds, and has not caught up."""
        message = f"the result of round {result_round:,} is newer, and is kept"
        self._warn(RunWarning(WarningKind.NEWER_RESULT_KEPT, message))
        for folder in shared:
            if folder in self._discarded_summaries:
                write_atomically(folder.summary, self._discarded_summaries[folder])
            else:
                record_ending(folder, status, public_cause="")

    def _has_earlier_view_finished(
        self, runner: AlgorithmRunner, history: ViewHistory, resumption: Resumption
    ) -> bool:
        """Return whether other members have written all outputs of this round already.

        A member may be lost just after the end. The rest must not replace the whole group's result
        by their own. Only the root can see the summary that proves it, so it tells the others.
        """
        is_view_new = bool(history.views) and history.views[-1]["from"] > runner.done
        if not is_view_new or resumption.result_round != runner.done:
            return False
        summary = read_json(self._folders.run.summary) if runner.active_view.is_root else None
        is_finished = bool(summary and summary["status"] == "finished")
        return runner.transport.merge(FinishedFlag(is_finished)).is_finished

    def _write_all(
        self,
        status: Status,
        shared: list[RunFolder],
        trainer: Trainer,
        views: ViewManager,
        metrics_log: MetricsLog,
    ) -> None:
        runner, history, run_folder = trainer.runner, views.history, self._folders.run
        setup, transport = runner.setup, runner.transport
        with runner.off_the_clock():
            model = trainer.select_model()
            estimates = estimate_weights(runner.active_view, model.point, status)
            write_result_files(setup, model, estimates, runner.done, run_folder, shared)
            write_suspects(runner.active_view, model, run_folder)
            self._warnings.forget_outcome()
            write_own_scores(setup, model, run_folder, self._warn)
            # No member passes this agreement until all have written their results.
            traffic = gather_traffic(runner.costs, self._plan.all_nodes_ever, runner.active_view)
            lines = metrics_log.read()
            result = TrainingResult(
                # A round that was repeated keeps the line that it got first.
                metrics=lines.get(model.metrics["round"], model.metrics),
                metrics_by_round=lines,
                reason_to_stop=trainer.reason_to_stop,
            )
            entries_of_hooks: dict[str, Any] = {}
            for hook in trainer.hooks:
                entries_of_hooks |= hook.summarize(runner, result)
            write_prediction_checks(runner.active_view, model, run_folder, shared)
            of_baseline = write_unseen_losses(
                runner.active_view, model.point, runner.done, self._folders
            )
            of_blend = describe_blend(setup, model.point, transport.merge)
            earlier_warnings = self._pool_shared_warnings(transport)
        members = set(history.members)
        absent = tuple(name for name in self._plan.graph.names if name not in members)
        self._emit(ResultsWritten(runner.done, absent))

        shares_scores = runner.active_view.release.shares_exact_scores
        own_accuracies = views.score_own_models(runner) if shares_scores else {}
        new_warnings = diagnose_model(trainer, history, result) if status == "finished" else []
        entries = {
            "reason": result.reason_to_stop,
            "steps": runner.step_sizes,
            "agreements": transport.meter.state.agreements,
            "agreement_seconds": transport.meter.state.agreement_seconds,
            **find_bottlenecks(runner.active_view, runner.mixer.state.exchanges),
            "metrics": result.metrics,
            "members": history.members,
            "views": history.views,
            **describe_model(setup, model.point),
            **of_blend,
            INTERVALS: estimates.summarize(),
            **of_baseline,
            **entries_of_hooks,
            "warnings": [*map(str, new_warnings), *earlier_warnings],
        }
        for folder in shared:
            write_traffic(self._plan.graph, traffic, own_accuracies, folder)
            # The summary comes last, since it shows that a folder's outputs are complete.
            write_summary(folder, status, lines[runner.done], **entries)
        for warning in new_warnings:
            self._warn(warning)

    def _pool_shared_warnings(self, transport: Transport) -> list[str]:
        """Return all members' shared warnings. One that came late has missed the early ones."""
        messages = []
        for warning in self._warnings:
            if warning.is_shared:
                # A path in a message may hold bytes that are not UTF-8, which JSON cannot carry.
                messages.append(warning.message.encode(errors="backslashreplace").decode())
        return list(transport.merge(SharedWarnings(tuple(messages))).messages)
