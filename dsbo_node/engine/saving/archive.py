"""What a process has stored of a run: what it finds at a start, and what it adds at a commit."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsbo_node.config.run import Run
from dsbo_node.data.shards import Shards
from dsbo_node.engine.comm.transport import Transport, barrier
from dsbo_node.engine.evaluation.stopping import StopTracker
from dsbo_node.engine.saving.checkpoints import Checkpoints
from dsbo_node.engine.saving.inputs import Inputs
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.errors import InputError
from dsbo_node.lifecycle.recovery import Inventory, Lineage, digests_of
from dsbo_node.plan import Plan
from dsbo_node.privacy.disclosures import Disclosure, disclosing
from dsbo_node.run_warnings import Warn
from dsbo_node.storage import read_json, write_json
from dsbo_node.tensor_headers import result_round


class Archive:
    """Does the I/O for the decisions of `lifecycle.recovery`."""

    def __init__(
        self, plan: Plan, name: str, private: Path, results: list[Path], warn: Warn
    ) -> None:
        self._plan, self._name, self._results, self._warn = plan, name, results, warn
        self._checkpoints = Checkpoints.of_run(private, plan, results)
        self._inputs: tuple[Shards, Inputs] | None = None  # and which loading they are of
        self._newest: tuple[int, Snapshot] | None = None  # kept from `inventory` for `open`
        self._marker_path, self._marker = private / "committed.json", dict[str, int]()
        self._previous = self._settled = 0

    def inventory(self) -> Inventory:
        """It changes no file."""
        stamps: dict[int, int | None] = {}
        lineages = {}
        self._newest = None
        for done in self._checkpoints.rounds():
            stamps[done] = None
            if saved := self._checkpoints.try_load(done, self._warn):
                attendance = Attendance.of(saved, self._plan.first_roster)
                stamps[done], self._newest = _stamp(saved, attendance), (done, saved)
                if done and (
                    self._plan.is_elastic or self._plan.former_rosters or attendance.views
                ):
                    lineages[done] = Lineage(
                        attendance.term,
                        tuple(attendance.members),
                        attendance.edges_cut,
                        attendance.attempt,
                        is_last(saved, self._plan.run),
                        digests_of(attendance.views),
                    )
        self._marker = {}
        with suppress(InputError):  # the checkpoints tell nearly as much
            self._marker = read_json(self._marker_path) or {}
        horizon = self._marker.get("horizon", 0)
        if self._newest and self._newest[0]:
            horizon = self._newest[1].get("progress").horizon
        self._settled = self._marker.get("settled", self._infer_settled(lineages))
        return Inventory(
            self._name,
            stamps,
            max(map(result_round, self._results)),
            self._marker.get("round", 0),
            horizon,
            self._inputs is not None,
            lineages=lineages,
            term=max(self._marker.get("term", 0), *(each.term for each in lineages.values()), 0),
            since=self._marker.get("since", 0 if any(stamps) else None),
            committed_in=self._marker.get("committed_in", 0),
            settled=self._settled,
            own_result=result_round(self._results[0]),
        )

    def _infer_settled(self, lineages: Mapping[int, Lineage]) -> int:
        """Give the round that a result, or the same group's next commit, proves to be settled."""
        committed = self._marker.get("round", 0)
        if committed not in lineages:
            return 0
        if result_round(self._results[0]) == committed:
            return committed
        same_term = (d for d, each in lineages.items() if each.term == lineages[committed].term)
        return max((done for done in same_term if done < committed), default=0)

    def promise(self, term: int, done: int) -> None:
        """Store the term of a group that goes on from round `done`.

        Call it before any agreement that could lead another node to a checkpoint of this term.
        """
        if term <= self._marker.get("term", 0):
            return
        since = self._marker.get("since", 0 if any(self._checkpoints.rounds()) else term)
        if done < self._settled:  # damage has taken that round from all
            self._marker["settled"] = 0
        self._mark(term=term, since=since if done else 0)

    def _mark(self, **changes: int) -> None:
        self._marker |= changes
        write_json(self._marker_path, self._marker)

    def open(self, done: int) -> Snapshot | None:
        """The checkpoint to go on from, or None for round 0."""
        self._previous = done
        if self._newest and self._newest[0] == done:
            return self._newest[1] if done else None
        return self._checkpoints.load(done) if done else None

    def open_last_before(self, attendance: Attendance) -> Snapshot | None:
        """For a node that returns: the checkpoint that it left at, if it still has that."""
        done = attendance.last_round_of(self._name)
        if self._name in attendance.members or not done or done not in self._checkpoints.rounds():
            return None
        saved = self._checkpoints.try_load(done, self._warn)
        is_ours = saved and attendance.follows(Attendance.of(saved, self._plan.first_roster), done)
        return saved if is_ours else None

    def require_same_inputs(self, setup: Setup, used: Snapshot | None) -> None:
        """As the checkpoints here were computed from."""
        if not self._inputs or self._inputs[0] is not setup.train:
            self._inputs = setup.train, Inputs.of(setup)
        (newest, saved), self._newest = self._newest or (0, None), None
        # Where members change, the newest may be from a start that was given up, with other rows.
        if saved := used if self._plan.is_elastic or not newest else saved:
            before = saved.get("inputs", Inputs())
            self._inputs[1].require_same_as(before, setup, self._warn)

    def accept(self, done: int, is_newest: bool, transport: Transport) -> None:
        """Waits until every node has opened its checkpoint, and completes an interrupted commit."""
        with disclosing(Disclosure.PROGRESS):
            common = transport.merge(self._checkpoints.rounds(), lambda a, b: sorted({*a} & {*b}))
        if is_newest and (earlier := [each for each in common if each < done]):
            self._checkpoints.prune(earlier[-1], done)

    def mark_start(self) -> None:
        """Before any agreement that could lead another node to its first checkpoint."""
        self._checkpoints.save(0, Snapshot())

    def write(self, done: int, snapshot: Snapshot) -> None:
        assert self._inputs
        snapshot.put("inputs", self._inputs[1])
        self._checkpoints.save(done, snapshot)

    def commit(self, done: int, horizon: int, transport: Transport) -> None:
        """Once all nodes have written this round's checkpoint, older ones can go."""
        self.note_commit(done, horizon, transport)
        self._checkpoints.prune(self._previous, done)
        self._previous = done

    def note_commit(self, done: int, horizon: int, transport: Transport) -> None:
        """Wait until all members hold this round, and store that; see `lifecycle.succession`."""
        barrier(transport)
        # A later term may have gone on from an earlier round, and then it is the one that counts.
        if term := self._marker.get("term"):
            self._mark(round=done, horizon=horizon, committed_in=term)
        elif done > self._marker.get("round", 0):
            self._mark(round=done, horizon=horizon)
        if term and self._plan.run.absence:
            barrier(transport)
            self._mark(settled=done)


def is_last(saved: Snapshot, run: Run) -> bool:
    """Whether the run has no round left after this checkpoint."""
    done, tracker = saved.get("progress").round, saved.get("stop", StopTracker())
    return done >= run.algorithm.rounds or bool(tracker.reason_to_stop(run.stop, done))


def _stamp(saved: Snapshot, attendance: Attendance) -> int:
    """Tells apart two runs, or two tries at one round, whose settings differ in what may change."""
    if "progress" not in saved.parts:
        return 0
    shared = [
        saved.get("progress").horizon,
        vars(saved.get("stop")),
        attendance.views,
        attendance.term,
    ]
    return zlib.crc32(json.dumps(shared, sort_keys=True).encode())
