"""The order of a run: find the round to go on from, set up, go round, and write the outputs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.engine.archive import Archive
from dsbo_node.engine.comm.traffic import bottlenecks, gather_traffic, write_traffic
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.conclusions import conclude
from dsbo_node.engine.preparation import Preparation
from dsbo_node.engine.results import write_own_scores, write_results
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.setup import Point, Setup
from dsbo_node.engine.stray_state import StrayState
from dsbo_node.engine.warm_start import add_own_variables
from dsbo_node.errors import SettingError
from dsbo_node.events import Committed, Evaluated, Reached, ResultsWritten, Sink, Started, Warned
from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.history import History, Metrics
from dsbo_node.lifecycle.recovery import Refusal, Resumption
from dsbo_node.lifecycle.vocabulary import Order
from dsbo_node.plan import Plan
from dsbo_node.storage import write_atomically

Outcome = Literal["finished", "stopped"]
MoreMetrics = Callable[[Setup, Point], Metrics]


@dataclass(frozen=True)
class _Running:
    """What the steps of `Engine.run` pass on to each other."""

    setup: Setup
    runner: RoundRunner
    transport: Transport
    resumption: Resumption
    stray_state: StrayState


class Engine:
    """Runs the `held` agents: one in a node, all in the simulator. Use it in `process_settings`.

    It tells `emit` what happens, and asks `next_order` between any two rounds. It may be
    abandoned at any point, since every file is replaced whole, and only by something newer.
    """

    def __init__(
        self,
        plan: Plan,
        held: range,
        folder: RunFolder,
        emit: Sink,
        next_order: Callable[[int], Order],
        is_simulator: bool = False,
        more_metrics: MoreMetrics | None = None,
    ) -> None:
        self._plan, self._run, self._folder = plan, plan.run, folder
        self._emit, self._next_order, self._more_metrics = emit, next_order, more_metrics
        self._history = History(folder.metrics) if 0 in held else None  # only the root has one
        self._earlier_summary = b""  # it goes back if the run stops short of that result
        self._warnings: set[str] = set()
        name = plan.graph.names[held[0]]
        own = folder.node(name)
        results = [own.path / RESULT, *([folder.path / RESULT] if self._history else [])]
        private = folder.simulator if is_simulator else own.private
        self._archive = Archive(name, private, results, self._warn)
        self._preparation = Preparation(plan, held, self._warn)
        self._method = find_algorithm(plan.run.algorithm)

    def locate(self, transport: Transport) -> Resumption | Refusal:
        return self._archive.locate(transport)

    def run(self, transport: Transport, resumption: Resumption) -> Outcome:
        if resumption.achieved > self._run.algorithm.rounds:
            raise SettingError(
                "algorithm.rounds", f"the run is at round {resumption.achieved}; give at least that"
            )
        setup = self._preparation.agree(transport)
        with torch.no_grad():
            saved = self._archive.open(resumption, setup)
            runner = RoundRunner(
                setup,
                self._method,
                self._plan.graph,
                transport,
                self._warn,
                saved,
                resumption.horizon,
            )
            del saved  # the runner has what it needs, and a large model has no room for more
            running = _Running(setup, runner, transport, resumption, StrayState(runner.algorithm))
            self._begin(running)
            outcome = self._go_round(running)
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
            if self._history:
                self._rewind(self._history, running)
        if runner.done < achieved:
            self._warn(
                f"the checkpoints of round {achieved:,} are not intact at every node, so the run "
                f"repeats the rounds after {runner.done:,}; nothing newer is replaced meanwhile"
            )
        self._emit(Started(runner.done, achieved, runner.steps, running.setup.classes))
        if not runner.done:
            self._evaluate(running, is_regular=True)

    def _rewind(self, history: History, running: _Running) -> None:
        runner = running.runner
        rounds = history.rewind(running.resumption.achieved or -1)
        if runner.done:
            span = range(0, runner.progress.evaluated + 1, self._run.eval_every)
            missing = runner.progress.evaluations - sum(done <= runner.done for done in rounds)
            if missing > 0 or not rounds:
                example = next((f", such as round {r:,}" for r in span if r not in rounds), "")
                self._warn(
                    f"{self._folder.metrics} has lost earlier evaluations{example}; "
                    "the run goes on without them"
                )
        if not self._is_complete(running):
            with suppress(FileNotFoundError):
                self._earlier_summary = self._folder.summary.read_bytes()
                self._folder.summary.unlink()

    def _is_complete(self, running: _Running) -> bool:
        return running.runner.is_complete and running.runner.done >= running.resumption.achieved

    def _go_round(self, running: _Running) -> Outcome:
        runner, run, saved_round = running.runner, self._run, running.runner.done
        while True:
            order, is_complete = self._next_order(runner.done), self._is_complete(running)
            is_last = is_complete or order == Order.STOP
            if is_last and not runner.is_evaluated:
                self._evaluate(running, is_regular=False)
            is_due = bool(run.checkpoint_every and runner.done % run.checkpoint_every == 0)
            if runner.done > saved_round and (is_due or is_last or order == Order.CHECKPOINT):
                self._commit(running)
                saved_round = runner.done
            if is_last:
                return "finished" if is_complete else "stopped"
            self._emit(Reached(runner.done))
            runner.note_late_loss()
            runner.step()
            if runner.done % run.eval_every == 0:
                self._evaluate(running, is_regular=True)

    def _evaluate(self, running: _Running, is_regular: bool) -> None:
        runner, stop = running.runner, self._run.stop
        metrics = runner.evaluate(is_regular)
        with runner.off_the_clock():
            if self._more_metrics:
                metrics |= self._more_metrics(running.setup, runner.point)
            # Only regular evaluations count, so that an interruption cannot change the outcome.
            if stop and is_regular and stop.metric not in runner.undefined_metrics:
                runner.stop_tracker.note(stop, metrics)
            if self._history:
                self._history.add(metrics)
            self._emit(Evaluated(metrics))

    def _commit(self, running: _Running) -> None:
        runner, began = running.runner, time.perf_counter()
        if complaint := running.stray_state.complaint():
            self._warn(complaint)
        if self._history:
            self._history.sync()  # a checkpoint must not outlive the lines before it
        snapshot = runner.snapshot()
        add_own_variables(snapshot, running.setup, runner.point)
        self._archive.write(runner.done, snapshot)
        seconds = time.perf_counter() - began
        self._archive.commit(runner.done, runner.progress.horizon, running.transport)
        self._emit(Committed(runner.done, seconds))

    def _write_outputs(self, running: _Running, outcome: Outcome) -> None:
        runner, transport, graph = running.runner, running.transport, self._plan.graph
        if running.resumption.keeps_result(runner.done):
            self._warn(f"the result of round {running.resumption.result:,} is newer, and is kept")
            if self._earlier_summary:
                write_atomically(self._folder.summary, self._earlier_summary)
            elif self._history:
                self._folder.record_ending(outcome, "")
            return
        setup = running.setup
        with runner.off_the_clock():
            mean = runner.kept_point()
            write_results(setup, mean, runner.kept, runner.done, self._folder)
            write_own_scores(setup, mean, self._folder, self._warn)
            traffic = gather_traffic(transport)
        self._emit(ResultsWritten(runner.done))
        if self._history:
            write_traffic(graph, traffic, self._folder)
            lines = {line["round"]: line for line in self._history.read()}
            conclusions = conclude(setup, runner, mean, lines, outcome == "finished")
            self._folder.write_summary(
                outcome,
                lines[runner.done],
                reason=runner.reason_to_stop,
                steps=runner.steps,
                agreements=transport.meter.state.agreements,
                agreement_seconds=transport.meter.state.agreement_seconds,
                **bottlenecks(graph, transport.link_times, runner.message_bytes),
                **conclusions,
            )
            for warning in conclusions.get("warnings", ()):
                self._warn(warning)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._emit(Warned(message))
