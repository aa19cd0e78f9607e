"""The order of a run: set up, restore or start, go round, and write the outputs."""

import math
from pathlib import Path
from typing import Any

import torch

from dsbo_node.data.rows import Agent
from dsbo_node.engine.attempt import Attempt
from dsbo_node.engine.checkpoints import Checkpoints, Snapshot
from dsbo_node.engine.evaluation import Point
from dsbo_node.engine.inheritance import Inheritance, bequest
from dsbo_node.engine.loading import Loader
from dsbo_node.engine.results import write_results
from dsbo_node.engine.traffic import bottlenecks, gather_traffic, write_traffic
from dsbo_node.engine.transport import Observer, Transport
from dsbo_node.engine.workspace import Workspace
from dsbo_node.errors import InputError, SettingError
from dsbo_node.folders import RESULT, RunFolder, Status
from dsbo_node.plan import Plan, difference
from dsbo_node.problems.catalog import build_problem

SECONDS_BETWEEN_CHECKPOINTS = 5.0  # unless checkpoint_every is given


class Engine:
    """Runs the `held` agents: one in a node, all in the simulator. Use it in `torch_settings`."""

    def __init__(
        self, plan: Plan, held: range, folder: RunFolder, private: Path, observer: Observer
    ) -> None:
        self._plan, self._run, self._folder, self._observer = plan, plan.run, folder, observer
        self._agents = [Agent(index, len(plan.graph), plan.graph.names[index]) for index in held]
        self._is_root = 0 in held
        self._checkpoints = Checkpoints(private)
        torch.default_generator.manual_seed(plan.run.seed)
        self._problem = build_problem(plan.run.problem)
        self._loader = Loader(plan.run, self._problem, self._agents)
        self._inheritance = (
            Inheritance(earlier, self._agents) if (earlier := plan.run.init_from) else None
        )
        self._work: Workspace | None = None

    def run(self, transport: Transport) -> Status:
        """Go on from the newest checkpoint that every agent holds. Safe to abandon at any point."""
        work = self.set_up(transport)
        saved = self._restore(work, transport)
        with torch.no_grad():
            attempt = Attempt(
                work, self._plan.graph, transport, saved or self._start(work, transport)
            )
            steps = attempt.algorithm.steps(attempt.state)
            self._observer.started(attempt.done, {"steps": steps})
            status = self._go_round(work, attempt, transport, fresh=saved is None)
        with torch.no_grad(), attempt.off_the_clock():
            write_results(work, attempt, self._folder)
            traffic = gather_traffic(transport)
        if self._is_root:
            write_traffic(self._plan.graph, traffic, self._folder)
            self._folder.write_summary(
                status,
                reason=attempt.reason_to_stop,
                steps=attempt.algorithm.steps(attempt.state),
                **bottlenecks(self._plan.graph, transport.conditions, attempt.message_bytes),
            )
        return status

    def set_up(self, transport: Transport) -> Workspace:
        earlier = self._inheritance.description(transport) if self._inheritance else {}
        self._loader.agree(transport.merge, earlier.get("schema"))
        if self._work is None:
            data, warn = self._loader.take(), self._observer.warn
            self._work = Workspace(self._run, self._problem, self._agents, data, warn)
        self._work.agree_on_rows(transport.merge)
        claim = [self._agents[0].name, self._plan.schedule() | self._work.shapes()]
        transport.merge(claim, _require_same)
        return self._work

    def _start(self, work: Workspace, transport: Transport) -> Point:
        inheritance = self._inheritance
        return Point(*(inheritance.starting_point(work, transport) if inheritance else work.start))

    def _restore(self, work: Workspace, transport: Transport) -> Snapshot | None:
        held = self._checkpoints.intact(self._observer.warn)
        if held and self._checkpoints.load(held[-1])["data"] != work.data_digest:
            raise InputError(
                f"cannot resume: the data of {self._agents[0].name} has changed since the "
                "checkpoint; put it back, or start a new run with init_from"
            )
        has_result = self._is_root and (self._folder.path / RESULT).exists()
        own: list[Any] = [held, bool(self._checkpoints.rounds()), has_result]
        common, any_checkpoint, any_result = transport.merge(own, _in_common)
        if any_result and not any_checkpoint:
            raise InputError(
                f"cannot resume {self._folder.path}: it has a result but no checkpoints; "
                "start a new run with init_from"
            )
        done = max(common, default=-1)
        if done > self._run.algorithm.rounds:
            raise SettingError(
                "algorithm.rounds", f"the run is at round {done}; give at least that"
            )
        if any_checkpoint and not common:
            aside = self._checkpoints.set_aside()
            self._observer.warn(
                "no checkpoint is intact at every node, so the run starts from round 0; "
                f"the others are kept in private/{aside.name}"
            )
        self._checkpoints.prune(done)
        if self._is_root:
            self._folder.rewind(done)
        return self._checkpoints.load(done) if common else None

    def _go_round(
        self, work: Workspace, attempt: Attempt, transport: Transport, fresh: bool
    ) -> Status:
        run = self._run
        if self._is_root and not attempt.complete:
            self._folder.summary.unlink(missing_ok=True)
        if fresh:
            self._evaluate(work, attempt, transport, attempt.seconds)
        saved_at = 0.0 if fresh else -math.inf
        while not attempt.complete:
            self._observer.reached(attempt.done)
            attempt.step()
            last = attempt.done == run.algorithm.rounds
            evaluate = last or attempt.done % run.eval_every == 0
            save = bool(run.checkpoint_every and attempt.done % run.checkpoint_every == 0)
            if not (evaluate or save):
                continue
            seconds, stopping = attempt.meet(self._observer.stop_requested)
            if evaluate or stopping:
                self._evaluate(work, attempt, transport, seconds)
            overdue = not run.checkpoint_every and seconds - saved_at >= SECONDS_BETWEEN_CHECKPOINTS
            if save or overdue or stopping or attempt.complete:
                self._commit(work, attempt, transport)
                saved_at = seconds
            if stopping and not attempt.complete:
                return "stopped"
        return "finished"

    def _evaluate(
        self, work: Workspace, attempt: Attempt, transport: Transport, seconds: float
    ) -> None:
        with attempt.off_the_clock():
            metrics = attempt.evaluate(seconds)
            metrics |= self._observer.measure(work, attempt.point.x, attempt.point.y)
            # Only regular evaluations count, so that an interruption cannot change the outcome.
            if self._run.stop and attempt.done % self._run.eval_every == 0:
                attempt.record.note(self._run.stop, metrics)
            if self._is_root:
                self._folder.append_metrics(metrics)
            self._observer.evaluated(metrics)
            barrier(transport)  # no clock restarts while another agent is still writing

    def _commit(self, work: Workspace, attempt: Attempt, transport: Transport) -> None:
        if self._is_root:
            self._folder.sync_metrics()  # a checkpoint must not outlive the lines before it
        self._checkpoints.save(
            attempt.done,
            attempt.snapshot() | bequest(work, attempt.point) | {"data": work.data_digest},
        )
        barrier(transport)
        self._checkpoints.prune(attempt.done)


def barrier(transport: Transport) -> None:
    transport.merge(None, lambda a, b: None)


def _in_common(a: list[Any], b: list[Any]) -> list[Any]:
    return [sorted({*a[0]} & {*b[0]}), a[1] or b[1], a[2] or b[2]]


def _require_same(a: list[Any], b: list[Any]) -> list[Any]:
    if change := difference(a[1], f"at {a[0]}", b[1], f"at {b[0]}"):
        raise InputError(f"{change}; they must be the same at every node")
    return a
