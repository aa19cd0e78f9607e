"""Sets the members of a run up where it goes on, and again whenever they change."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.outputs.own_models import own_accuracies
from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.archive import Archive, is_last
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.engine.views.regrouping import Regrouping
from dsbo_node.engine.views.stage import Stage
from dsbo_node.engine.work import relative_work
from dsbo_node.errors import SettingError
from dsbo_node.folders import RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.timetable import View
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import Warn
from dsbo_node.summaries.membership import RunRecordOffer, StoredRunRecord
from dsbo_node.summaries.setup import require_same


class SimulatedFleet(Protocol):
    """The simulator changes its view between two rounds, where nodes begin a new epoch."""

    def view_after(self, done: int, now: float, needed: Collection[str]) -> tuple[View, float]:
        """And when it begins, which is later than `now` if none of `needed` is there until then.

        A view that has none of them has no members.
        """

    def transport(self, graph: Graph, now: float) -> Transport: ...


class NoValidationRows(SettingError):
    """The members have none, though absent nodes may."""

    def __init__(self, done: int) -> None:
        self.reason = f"none of the members of round {done + 1:,} has validation rows that count"
        super().__init__("topology", f"{self.reason}; keep a node there that has some")


class Staging:
    """Lives as long as its process. Its attendance and founding are those of the latest start."""

    def __init__(
        self,
        plan: Plan,
        held: range,
        archive: Archive,
        warn: Warn,
        fleet: SimulatedFleet | None,
        release: ReleasePolicy,
    ) -> None:
        self._plan, self._archive, self._warn, self._fleet = plan, archive, warn, fleet
        self._name, self._method = plan.graph.names[held[0]], find_algorithm(plan.run.algorithm)
        if plan.is_elastic:
            self._method.require_change_of_view()
        self._number_of = {name: number for number, name in enumerate(plan.everyone)}
        self._release = release
        self._budget_hook = release.budget_hook
        self._builder = SetupBuilder(plan, held, release.setup, warn, is_real_node=fleet is None)

    @property
    def attendance(self) -> Attendance:
        return self._regrouping.attendance

    @property
    def everyone(self) -> Setup:
        """The set-up of all agents that this process holds, also of those that are absent."""
        return self._everyone

    def start(self, transport: Transport, resumption: Resumption) -> RoundRunner:
        """A node's `transport` is among the members that `resumption` names."""
        plan, done, transport = (
            self._plan,
            resumption.round,
            self._release.wrap_transport(transport),
        )
        self._archive.promise(resumption.term, done)
        is_current = resumption.view is None or self._name in resumption.holders
        saved = self._archive.open(done) if is_current else None
        attendance, founding = self._recall(saved, transport)
        view, now = resumption.view or View(plan.graph.names), 0.0
        if self._fleet and plan.is_elastic:
            view, now = self._first_simulated_view(transport, saved, founding)
        graph = plan.graph.among(view if view.members else self._kept_while_empty(attendance))
        lacks_state = resumption.view and set(view.members).difference(resumption.holders)
        is_changed = bool(done and (view.fresh or lacks_state or not _is_on(attendance, graph)))
        if is_changed:
            self._method.require_change_of_view()
        if not is_current:
            saved = self._archive.open_last_before(attendance)
        if self._budget_hook is not None:
            is_member = self._name in attendance.members
            last_round = done if is_member else attendance.last_round_of(self._name) or 0
            # The simulator has one ledger for all its devices, which its checkpoint vouches for.
            last_round = 0 if self._fleet else min(last_round, done)
            self._budget_hook.require_whole_ledger(saved, self._name, last_round)

        self._founding = founding or SharedMetadata(graph.digest())
        self._prepare(transport, self._founding, graph.names)
        self._archive.require_same_inputs(self._everyone, saved)
        stage = self._stage(
            graph,
            self._release.wrap_transport(self._fleet.transport(graph, now))
            if self._fleet
            else transport,
        )
        if len(graph) < len(plan.graph) and not stage.setup.rows.validating_mass:
            raise NoValidationRows(done)
        runner = RoundRunner(
            stage, self._method, self._warn, None if is_changed else saved, resumption.horizon
        )
        self._founding.pinned_norms = self._everyone.batch_norms.pinned_statistics()
        self._regrouping = Regrouping(attendance, saved, plan.run.device)
        if is_changed:
            self._regrouping.from_checkpoint(runner, view, saved, is_current)
        else:
            attendance.note(done, view)
            attendance.active, attendance.graph = list(graph.names), graph.digest()
        attendance.term = max(attendance.term, resumption.term)
        runner.is_idle, self._viewed_at = not view.members, done
        if runner.is_idle and not done:
            runner.forget_the_start()
        elif self._fleet:
            runner.wait_until(now)
        self._limit_rounds(runner)
        return runner

    def _limit_rounds(self, runner: RoundRunner) -> None:
        if self._budget_hook is None:
            return
        with runner.off_the_clock():
            warning = self._budget_hook.limit_rounds(
                setup=runner.stage.setup,
                transport=runner.stage.transport,
                graph_digest=self.attendance.graph,
                views=self.attendance.views,
                done=runner.done,
                draws=runner.draws,
            )
        if warning:
            self._warn(warning)

    def report_spending(self, transport: Transport, folder: RunFolder) -> dict[str, Any] | None:
        if self._budget_hook is None:
            return None
        is_complete = bool(self._fleet) or len(self.attendance.members) >= len(self._plan.everyone)
        return self._budget_hook.report_spending(transport, folder, is_complete)

    def _prepare(
        self, transport: Transport, founding: SharedMetadata, founders: Sequence[str]
    ) -> None:
        self._everyone = everyone = self._builder.build(transport, founding, founders)
        self._work = relative_work(everyone, self._plan.graph.fleet)
        counts = everyone.masses * everyone.without_small_splits().val.counts
        self._validators = {
            a.name for a, count in zip(everyone.agents, counts, strict=True) if count
        }

    def _first_simulated_view(
        self, transport: Transport, saved: Snapshot | None, founding: SharedMetadata | None
    ) -> tuple[View, float]:
        assert self._fleet
        roster = self._plan.graph.names
        if not (saved and founding):
            return self._fleet.view_after(0, 0.0, roster)
        done, now = saved.get("progress").round, float(saved.get("meter").clock.max())
        attendance = Attendance.of(saved, self._plan.first_roster)
        is_recorded = self._plan.timetable.has_recorded_view_after(done)
        if is_last(saved, self._plan.run) and not is_recorded:
            return self._plan.timetable.among(attendance.members, attendance.edges_cut), now
        self._prepare(transport, founding, roster)
        return self._fleet.view_after(done, now, self._validators)

    def _recall(
        self, saved: Snapshot | None, transport: Transport
    ) -> tuple[Attendance, SharedMetadata | None]:
        """Take both from any member that holds the checkpoint. Round 0 has no founding yet."""
        settings = self._plan.shared_settings()
        own_record = None
        if saved:
            parts = {name: saved.parts[name] for name in ("attendance", "founding")}
            own_record = StoredRunRecord(site=self._name, settings=settings, stored_parts=parts)
        agreed = transport.merge(RunRecordOffer(own_record, attempt=secrets.randbits(31)))
        if agreed.record is None:
            attendance = Attendance.of(None, self._plan.graph.names)
            return replace(attendance, attempt=agreed.attempt), None
        record = agreed.record
        require_same(record.settings, f"at {record.site}", settings, f"at {self._name}")
        past = Snapshot(record.stored_parts)
        return Attendance.of(past, self._plan.first_roster), SharedMetadata.from_snapshot(past)

    def _kept_while_empty(self, attendance: Attendance) -> View:
        """Whose models a run without members shows."""
        timetable = self._plan.timetable
        kept = timetable.among(attendance.active, attendance.edges_cut)
        return kept if kept.members else View(timetable.roster)

    def _stage(self, graph: Graph, transport: Transport) -> Stage:
        setup = self._everyone.among(graph.names) if self._fleet else self._everyone
        numbers = np.array([self._number_of[name] for name in graph.names])
        return Stage(setup, graph, transport, self._release, numbers, self._work)

    def is_epoch_over(self, done: int) -> bool:
        """For a node: whether the run file plans other members from here on."""
        is_due = not self._fleet and self._plan.timetable.changes_after(done)
        return is_due and done != self._viewed_at

    def follow_fleet(self, runner: RoundRunner) -> bool:
        """For the simulator, before a round. Gives whether it has looked at the view."""
        done, attendance = runner.done, self.attendance
        if not (self._fleet and self._plan.is_elastic) or done == self._viewed_at:
            return False
        clock = float(runner.stage.transport.meter.state.clock.max())
        view, now = self._fleet.view_after(done, clock, self._validators)
        self._viewed_at, runner.is_idle = done, not view.members
        is_same = [*view.members] == attendance.active and [*map(list, view.cut)] == attendance.cut
        if runner.is_idle or (is_same and not view.fresh):
            attendance.note(done, view)
            runner.wait_until(now)
        else:
            graph = self._plan.graph.among(view)
            stage = self._stage(
                graph, self._release.wrap_transport(self._fleet.transport(graph, now))
            )
            self._regrouping.in_process(runner, stage, view)
            self._limit_rounds(runner)
        return True

    def save_into(self, snapshot: Snapshot, own: Point) -> None:
        if self._budget_hook is not None:
            self._budget_hook.save_into(snapshot)
        snapshot.put("founding", self._founding)
        self._regrouping.save_into(snapshot, own if self._fleet and self._plan.is_elastic else None)

    def own_accuracies(self, runner: RoundRunner) -> dict[str, float]:
        """Of the simulator's devices, also of those that have left.

        They are exact, and go into a shared file, so the release policy may forbid them.
        """
        if not self._fleet or not self._release.shares_exact_scores:
            return {}
        absent = own_accuracies(self._everyone, *self._regrouping.absent_models)
        return absent | own_accuracies(self._everyone, runner.stage.held_names, runner.point)


def _is_on(attendance: Attendance, graph: Graph) -> bool:
    """Whether the saved state is of this graph."""
    return attendance.active == list(graph.names) and attendance.graph == graph.digest()
