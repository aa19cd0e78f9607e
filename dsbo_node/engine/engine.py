"""The order of a run: find the round to go on from, set up, go round, and write the outputs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import torch

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.outputs.books import Books
from dsbo_node.engine.outputs.conclusions import conclude, warnings_about_model
from dsbo_node.engine.outputs.results import write_classification, write_own_scores, write_results
from dsbo_node.engine.outputs.traffic import bottlenecks, gather_traffic, write_traffic
from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.archive import Archive
from dsbo_node.engine.saving.buffers import ConstantBuffers
from dsbo_node.engine.saving.stray_state import StrayState
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.engine.start.split_records import write_split_records
from dsbo_node.engine.start.warm_start import add_own_variables
from dsbo_node.engine.views.staging import SimulatedFleet, Staging
from dsbo_node.errors import SettingError
from dsbo_node.events import (
    Committed,
    Evaluated,
    Reached,
    ResultsWritten,
    Sink,
    Started,
    ViewChanged,
    Warned,
)
from dsbo_node.folders import FAILURE, MOST_SCORED_AGENTS, RESULT, RunFolder, Status
from dsbo_node.history import History, Metrics
from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.plan import Plan
from dsbo_node.run_outcome import record_ending, write_summary
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.storage import read_json, write_atomically
from dsbo_node.summaries.inventory import FolderInventory
from dsbo_node.summaries.progress import FinishedFlag, SharedWarnings
from dsbo_node.warning_log import WarningLog

Outcome = Literal["finished", "stopped", "regroup"]
MoreMetrics = Callable[[Setup, Point, Warn], Metrics]


@dataclass(frozen=True)
class _Running:
    """What the steps of `Engine.run` pass on to each other."""

    runner: RoundRunner
    resumption: Resumption
    stray_state: StrayState
    buffers: ConstantBuffers
    books: Books
    shared: list[RunFolder]  # where this process writes what all sites may know

    @property
    def setup(self) -> Setup:
        return self.runner.stage.setup

    @property
    def transport(self) -> Transport:
        return self.runner.stage.transport

    @property
    def is_root(self) -> bool:
        return self.runner.stage.is_root


class Engine:
    """Runs the `held` agents: one in a node, all in the simulator. Use it in `process_settings`.

    It tells `emit` what happens, and asks `next_command` between any two rounds. It may be
    abandoned at any point, since every file is replaced whole, and only by something newer.
    """

    def __init__(
        self,
        plan: Plan,
        held: range,
        folder: RunFolder,
        emit: Sink,
        next_command: Callable[[int], EngineCommand],
        release: ReleasePolicy,
        fleet: SimulatedFleet | None = None,
        more_metrics: MoreMetrics | None = None,
    ) -> None:
        self._plan, self._run, self._folder = plan, plan.run, folder
        self._emit, self._next_command, self._more_metrics = emit, next_command, more_metrics
        self._held_names = plan.graph.names[held.start : held.stop]
        # They go back if the run stops short of their result.
        self._earlier_summaries: dict[RunFolder, bytes] = {}
        name = plan.graph.names[held[0]]
        own = folder.node(name)
        self._name, self._own_copy = name, [] if fleet else [own.copy]
        results = [own.path / RESULT]
        if 0 in held or plan.run.absence:  # with it, any node may come to write at the top
            results.append(folder.path / RESULT)
        private = folder.simulator if fleet else own.private
        sites = plan.graph.names if fleet and len(held) <= MOST_SCORED_AGENTS else ()
        self._warnings = WarningLog(private, {site: folder.node(site).private for site in sites})
        self._failure = private / FAILURE
        self._archive = Archive(plan, name, private, results, self._warn)
        self._staging = Staging(plan, held, self._archive, self._warn, fleet, release)

    def inventory(self) -> FolderInventory:
        return self._archive.inventory()

    def run(self, transport: Transport, resumption: Resumption) -> Outcome:
        """It gives "regroup" where the run file plans other members, after a checkpoint."""
        if resumption.achieved > self._run.algorithm.rounds:
            raise SettingError(
                "algorithm.rounds",
                f"the run is at round {resumption.achieved}; give at least that",
                public=True,
            )
        with torch.no_grad():
            runner = self._staging.start(transport, resumption)
            shared = [*self._own_copy, *[self._folder] * runner.stage.is_root]
            books = Books([History(each.metrics) for each in shared])
            stray_state, buffers = StrayState(runner.algorithm), ConstantBuffers(runner.stage.setup)
            running = _Running(runner, resumption, stray_state, buffers, books, shared)
            self._begin(running)
            outcome = self._go_round(running)
            if outcome != "regroup":
                self._write_outputs(running, outcome)
        return outcome

    def _begin(self, running: _Running) -> None:
        runner, achieved = running.runner, running.resumption.achieved
        # No file changes until every node has accepted its checkpoint.
        with runner.off_the_clock():
            if achieved:
                self._archive.accept(runner.done, runner.done == achieved, running.transport)
            if not runner.done:
                self._archive.mark_start()
            self._rewind(running)
            write_split_records(self._staging.everyone, self._folder)
            self._failure.unlink(missing_ok=True)
            self._warnings.begin(is_resumed=bool(achieved))
        if runner.done < achieved:
            message = (
                f"the checkpoints of round {achieved:,} are not intact at every node, so the run "
                f"repeats the rounds after {runner.done:,}; nothing newer is replaced meanwhile"
            )
            self._warn(RunWarning(WarningKind.ROUNDS_REPEATED, message))
        members = self._staging.attendance.members if running.resumption.view else None
        self._emit(Started(runner.done, achieved, runner.steps, running.setup.classes, members))
        self._tell_view(runner.done)
        if not runner.done:
            self._evaluate(running, is_regular=True)

    def _tell_view(self, done: int) -> None:
        attendance = self._staging.attendance
        if attendance.views and (view := attendance.views[-1])["from"] == done + 1:
            joined = list(dict.fromkeys([*view.get("joined", ()), *view.get("fresh", ())]))
            self._emit(ViewChanged(done, len(attendance.members), view.get("left", []), joined))

    def _rewind(self, running: _Running) -> None:
        runner, resumption = running.runner, running.resumption
        among = running.transport if resumption.view else None
        is_current = self._name in resumption.holders
        rounds = running.books.rewind(
            resumption.achieved or -1, among, is_current, runner.stage.sends_times
        )
        if running.is_root and runner.done:
            span = range(0, runner.progress.evaluated + 1, self._run.eval_every)
            missing = runner.progress.evaluations - sum(done <= runner.done for done in rounds)
            if missing > 0 or not rounds:
                example = next((f", such as round {r:,}" for r in span if r not in rounds), "")
                message = (
                    f"{self._folder.metrics} has lost earlier evaluations{example}; "
                    "the run goes on without them"
                )
                self._warn(RunWarning(WarningKind.EVALUATIONS_LOST, message))
        if self._is_complete(running):
            return
        for name in self._held_names:
            self._folder.node(name).discard_statements()
        for each in running.shared:
            each.discard_report()
            with suppress(FileNotFoundError):
                self._earlier_summaries[each] = each.summary.read_bytes()
                each.summary.unlink()

    def _is_complete(self, running: _Running) -> bool:
        return running.runner.is_complete and running.runner.done >= running.resumption.achieved

    def _go_round(self, running: _Running) -> Outcome:
        runner, run, saved_round = running.runner, self._run, running.runner.done
        while True:
            command, is_complete = self._next_command(runner.done), self._is_complete(running)
            is_last = is_complete or command == EngineCommand.STOP
            if is_last and not runner.is_evaluated:
                self._evaluate(running, is_regular=False)
            # A run that is over changes its view only to replay one that lost a member just then.
            may_change = not is_last or self._plan.timetable.has_recorded_view_after(runner.done)
            regroups = (
                may_change
                and command != EngineCommand.STOP
                and self._staging.is_epoch_over(runner.done)
            )
            every = run.rounds_between_checkpoints
            is_due = bool(every and runner.done % every == 0)
            is_due = is_due or is_last or regroups or command == EngineCommand.CHECKPOINT
            if is_due and runner.done > saved_round:
                self._commit(running)
                saved_round = runner.done
            elif is_last and runner.done == running.resumption.round:
                self._commit_again(running)
            if regroups:
                return "regroup"
            if may_change and self._staging.follow_fleet(runner):
                self._tell_view(runner.done)
            if is_last:
                if not runner.is_evaluated:
                    self._evaluate(running, is_regular=False)
                return "finished" if is_complete else "stopped"
            self._emit(Reached(runner.done))
            runner.note_late_loss()
            runner.step()
            if runner.done == 1:  # so that the usual mistake need not wait for a checkpoint
                running.stray_state.require_none()
            if runner.done % run.eval_every == 0:
                self._evaluate(running, is_regular=True)

    def _evaluate(self, running: _Running, is_regular: bool) -> None:
        runner, stop = running.runner, self._run.stop
        metrics, was_complete = runner.evaluate(is_regular), runner.is_complete
        with runner.off_the_clock():
            if self._more_metrics:
                metrics |= self._more_metrics(running.setup, runner.point, self._warn)
            # Only regular evaluations count, so that an interruption cannot change the outcome.
            # A metric may also be missing because the nodes that have its rows are absent.
            # Or because interruptions have used up the budget for evaluations.
            # Or because it is a validation score, and the last fit has begun.
            is_partial = (
                len(runner.stage.graph) < len(self._plan.graph) or "val_loss" not in metrics
            )
            if stop and is_regular:
                name = stop.metric_in(metrics)
                is_missing = name not in metrics and is_partial
                if not (is_missing or name in runner.undefined_metrics):
                    runner.stop_tracker.note(
                        stop, metrics, runner.stage.release.compute_noise_margin
                    )
        hook = runner.stage.release.budget_hook
        if hook and hook.repeats_last_evaluation and runner.is_complete and not was_complete:
            metrics = runner.evaluate()  # this one is known to be the last, and so has less noise
        with runner.off_the_clock():
            if self._plan.is_elastic or self._staging.attendance.views:
                metrics["members"] = len(self._staging.attendance.members)
            running.books.add(metrics)
            self._emit(Evaluated(metrics))

    def _commit(self, running: _Running) -> None:
        runner, began = running.runner, time.perf_counter()
        running.stray_state.require_none()
        running.buffers.require_unchanged()
        running.books.sync()  # a checkpoint must not outlive the lines before it
        snapshot = runner.snapshot()
        self._staging.save_into(snapshot, runner.point)
        add_own_variables(snapshot, running.setup, runner.point)
        self._archive.write(runner.done, snapshot)
        seconds = time.perf_counter() - began
        self._archive.commit(runner.done, runner.progress.horizon, running.transport)
        self._emit(Committed(runner.done, seconds))

    def _commit_again(self, running: _Running) -> None:
        """Settle the round that the members end at, whose commit may have been cut short."""
        resumption, horizon = running.resumption, running.runner.progress.horizon
        if self._run.absence and resumption.view and resumption.round and not resumption.newcomers:
            self._archive.note_commit(resumption.round, horizon, running.transport)

    def _write_outputs(self, running: _Running, outcome: Status) -> None:
        runner, transport, attendance = running.runner, running.transport, self._staging.attendance
        if running.resumption.keeps_result(runner.done):
            message = (
                f"the result of round {running.resumption.result_round:,} is newer, and is kept"
            )
            self._warn(RunWarning(WarningKind.NEWER_RESULT_KEPT, message))
            for each in running.shared:
                if each in self._earlier_summaries:
                    write_atomically(each.summary, self._earlier_summaries[each])
                else:
                    record_ending(each, outcome, "")
            return
        if self._was_finished_by_others(running):
            return
        setup = running.setup
        with runner.off_the_clock():
            mean = runner.kept_point()
            write_results(setup, mean, runner.kept, runner.done, self._folder, running.shared)
            self._warnings.forget_outcome()
            write_own_scores(setup, mean, runner.kept, self._folder, self._warn)
            traffic = gather_traffic(
                runner.costs, self._plan.everyone, transport, runner.stage.sends_times
            )
            spent = self._staging.report_spending(transport, self._folder)
            write_classification(runner.stage, mean, runner.kept, self._folder, running.shared)
            warnings = self._shared_warnings(transport)
        members = set(attendance.members)
        absent = tuple(name for name in self._plan.graph.names if name not in members)
        self._emit(ResultsWritten(runner.done, absent))
        accuracies, lines = self._staging.own_accuracies(runner), running.books.read()
        conclusions = conclude(runner, attendance, mean, lines)
        doubts = warnings_about_model(runner, attendance, lines) if outcome == "finished" else []
        for each in running.shared:
            write_traffic(self._plan.graph, traffic, accuracies, each)
            write_summary(
                each,
                outcome,
                lines[runner.done],
                reason=runner.reason_to_stop,
                privacy=spent,
                steps=runner.steps,
                agreements=transport.meter.state.agreements,
                agreement_seconds=transport.meter.state.agreement_seconds,
                **bottlenecks(runner.stage.graph, transport.link_times, runner.message_bytes),
                **conclusions,
                warnings=[*map(str, doubts), *warnings],
            )
        for warning in doubts:
            self._warn(warning)

    def _shared_warnings(self, transport: Transport) -> list[str]:
        """Pool them, because a member that came later has missed the earlier ones."""
        own = [warning.message for warning in self._warnings if warning.is_shared]
        # A path in a message may hold bytes that are not UTF-8, which JSON cannot carry.
        messages = tuple(message.encode(errors="backslashreplace").decode() for message in own)
        return list(transport.merge(SharedWarnings(messages)).messages)

    def _was_finished_by_others(self, running: _Running) -> bool:
        """Whether this round has all its outputs, from a view that has changed since."""
        views, done = self._staging.attendance.views, running.runner.done
        if not (views and views[-1]["from"] > done and running.resumption.result_round == done):
            return False
        summary = read_json(self._folder.summary) if running.is_root else None
        is_finished = bool(summary and summary["status"] == "finished")
        return running.transport.merge(FinishedFlag(is_finished)).is_finished

    def _warn(self, warning: RunWarning) -> None:
        if self._warnings.add(warning):
            self._emit(Warned(warning))
