"""The world of `world.py`, for runs whose members change. Networks split here too.

A run's state is the list of who took part in each round so far. The world knows the longest one
that all its members have committed, and no group may ever go on from anything else.
Once a folder has been restored from a backup, the run may fork. Then no folder's work is replaced.
"""

import itertools
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from dsbo_node.config.membership import AbsenceSettings
from dsbo_node.config.run import Run
from dsbo_node.config.topology import Topology
from dsbo_node.graph.membership_schedule import MembershipSchedule
from dsbo_node.lifecycle import inputs
from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, ResultsWritten, RunStarted
from dsbo_node.lifecycle.recovery import find_obsolete_rounds
from dsbo_node.lifecycle.tree_position import TreePosition
from dsbo_node.run_directory.layout import FolderProgress
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory, digest_views
from tests.lifecycle.world import ROUNDS, TIMEOUTS, TORN, Process, World

ABSENCE = AbsenceSettings(after=3, patience=30)
STOPS = ("stop", "stop_in_recovery")


class Checkpoint(NamedTuple):
    term: int
    past: tuple  # each round's view
    attempt: int


@cache
def lineage_of(saved):
    past, last = saved.past, saved.past[-1]
    views = [
        {"from": done + 1, "members": view.members, "cut": view.cut}
        for done, view in enumerate(past)
        if not done or view != past[done - 1]
    ]
    is_last = len(past) == ROUNDS
    return CheckpointLineage(
        saved.term, last.members, last.cut, saved.attempt, is_last, digest_views(views)
    )


@dataclass(eq=False)
class Disk:
    checkpoints: dict = field(default_factory=dict)
    written: str = "nowhere"
    # committed.json
    marker: int = 0
    committed_in: int = 0
    settled: int = 0
    term: int = 0
    since: int | None = None
    # The files that `gather` sees.
    result: tuple = ()  # the past that it comes from
    evaluated: int = -1
    metrics_term: int = 0
    has_summary: bool = False
    # The world's own record of the last checkpoint that the node has announced.
    announced: Checkpoint | None = None

    def inventory(self, name, top_result, has_taken_part):
        stamps = {done: saved and hash(saved) for done, saved in self.checkpoints.items()}
        return FolderInventory(
            name,
            stamps,
            max(len(self.result), top_result),
            self.marker,
            has_taken_part=has_taken_part,
            lineages={d: lineage_of(saved) for d, saved in self.checkpoints.items() if saved and d},
            term=self.term,
            first_term=self.since,
            commit_term=self.committed_in,
            settled_round=self.settled,
            own_result_round=len(self.result),
        )

    @property
    def progress(self):
        return FolderProgress(len(self.result), self.metrics_term, self.evaluated, self.has_summary)

    @property
    def work(self):
        """What it has announced, while it holds that intact."""
        is_intact = self.announced and self.announced in self.checkpoints.values()
        return self.announced.past if is_intact else ()


class Member(Process):
    def _run(self):
        world, disk, steps = self.world, self.disk, itertools.count()

        def meet(others, value=None):
            arrived = world.arrivals[self.epoch, next(steps)]
            arrived[self.name] = value
            yield lambda: all(name in arrived for name in others)
            return arrived

        def note_commit():
            yield from meet(view.members)
            disk.marker, disk.committed_in = self.done, plan.term
            world.note_mark(self.name, plan.term, past, view)
            if world.run.absence:
                yield from world.await_all_marks(meet, view)
                disk.settled = self.done

        yield
        has_taken_part = self.lifecycle.saved.has_started
        top = world.top_result if world.run.absence or self.name == "a" else 0
        self.tell(inputs.LocalCheckpointsListed(disk.inventory(self.name, top, has_taken_part)))
        yield lambda: self.commands
        plan = self.commands.popleft()
        view, self.done, previous = plan.view, plan.round, plan.round
        since = plan.term if disk.since is None else disk.since
        disk.term, disk.since = plan.term, since if plan.round else 0
        disk.settled = 0 if plan.round < disk.settled else disk.settled
        held = disk.checkpoints[plan.round] if self.name in plan.holders else None
        found = yield from meet(view.members, (plan, held))
        assert {each for each, _ in found.values()} == {plan}, "the members disagree"
        (saved,) = {saved for _, saved in found.values() if saved} or {(0, (), self.epoch)}
        _, past, attempt = saved
        world.check_start(self, plan, past)
        if not self.done:
            disk.checkpoints[0] = Checkpoint(0, (), 0)
        disk.evaluated, disk.metrics_term = self.done, plan.term
        disk.has_summary &= self.done == ROUNDS
        self.tell(RunStarted(self.done, plan.achieved, {}))
        while True:
            self.tell(inputs.BoundaryReached(self.done))
            yield lambda: self.commands
            command = self.commands.popleft()
            is_last = self.done == ROUNDS or command == EngineCommand.STOP
            regroups = not is_last and self.done > plan.round
            regroups = regroups and world.membership_schedule.changes_after(self.done)
            is_due = (
                command == EngineCommand.CHECKPOINT or self.done % world.run.checkpoint_every == 0
            )
            if (is_due or is_last or regroups) and self.done > previous:
                disk.checkpoints[self.done] = Checkpoint(plan.term, past, attempt)
                yield from note_commit()
                disk.announced = disk.checkpoints[self.done]
                yield
                for done in find_obsolete_rounds(list(disk.checkpoints), previous, self.done):
                    del disk.checkpoints[done]
                previous = self.done
                self.tell(CheckpointCommitted(self.done, 0.0))
            elif is_last and self.done == plan.round and world.commits_again(plan):
                yield from note_commit()
            if regroups:
                yield from meet(view.members)
                self.wants_new_epoch = True
                return
            if is_last:
                break
            if self.crashes():
                yield lambda: False
            yield from meet([n for n in self.lifecycle.position.neighbours if n in view.members])
            self.done, past = self.done + 1, (*past, view)
            disk.evaluated = self.done
        yield from meet(view.members)
        if not plan.keeps_result(self.done):
            world.note_result(self, past)
            yield from meet(view.members)
            self.tell(ResultsWritten(self.done))
        disk.has_summary = True
        if world.shares_folder and self.name == view.members[0] and self.done == ROUNDS:
            world.finished_at = min(world.finished_at, world.now)
        for written in ("here", "everywhere"):
            if self.done == ROUNDS:
                disk.written = written
                self.tell(inputs.OutputsWritten(written))
            yield from meet(view.members)
        world.ended_term = max(world.ended_term, plan.term)
        self.tell(inputs.EngineDone("finished" if self.done == ROUNDS else "stopped"))


class ChangingWorld(World):
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        names = "abcde"[: rng.choice([3, 3, 4, 4, 5])]
        tree = {(rng.choice(names[:i]), name) for i, name in enumerate(names) if i}
        others = {pair for pair in itertools.combinations(names, 2) if rng.random() < 0.5}
        self.edges, self.down = sorted(tree | others), set()
        absence = ABSENCE if seed % 5 else None
        self.is_planned = seed % 5 < 2
        self.membership_schedule = self._membership_schedule(names, absence)
        self.places = {
            name: TreePosition(name, self.membership_schedule.neighbours[name]) for name in names
        }
        self.run = Run.model_construct(
            timeouts=TIMEOUTS, checkpoint_every=rng.choice([1, 2, 3]), absence=absence
        )
        self.now, self.epochs, self.arrivals = 0.0, itertools.count(), defaultdict(dict)
        self.disks = {name: Disk() for name in names}
        self.all_disks, self.processes, self.later = [], [], []
        self.seen, self.supervisor, self.verdict = Counter(), None, None
        self.committed, self.writers, self.groups = (), defaultdict(set), {}
        self.every_disk, self.may_lose_rounds = list(self.disks.values()), False
        self.doomed, self.backups, self.refusals = [], {}, []
        self.shares_folder, self.top_result, self.finished_at = rng.random() < 0.3, 0, math.inf
        self.ended_term, self.first_failure = 0, math.inf

    def _membership_schedule(self, names, absence):
        while True:
            first = self.random.randint(1, ROUNDS)
            away = {"from": first, "to": self.random.randint(first, ROUNDS)}
            nodes = {name: {} for name in names}
            nodes[self.random.choice(names)] = {"away": away} if self.is_planned else {}
            membership_schedule = MembershipSchedule(
                Topology(nodes=nodes, kind="ring"), self.edges, ROUNDS
            )
            views = [set(membership_schedule.view_after(done).members) for done in range(ROUNDS)]
            if not absence or all(2 * len(members) > len(names) for members in views):
                return membership_schedule

    def start(self, name, disk):
        if all(process.name != name for process in self.processes):
            self.processes.append(Member(self, name, self.disks[name]))

    def say_that_the_run_is_new(self):
        for process in self.processes:
            process.tell(inputs.FreshStartConfirmed())

    def can_dial(self, a, b):
        is_refused = a.lifecycle.refuses(b.name) or b.lifecycle.refuses(a.name)
        self.seen["link refused"] |= is_refused
        return (a.name, b.name) not in self.down and not is_refused and super().can_dial(a, b)

    def tick(self, seconds):
        super().tick(seconds)
        if self.run.absence and self.finished_at <= self.now:
            for process in self.processes:
                process.tell(inputs.FinishedElsewhere("out"))

    # Two rules of the engine, apart so that a test can remove them.

    def await_all_marks(self, meet, view):
        yield from meet(view.members)

    def commits_again(self, plan):
        return self.run.absence and plan.round and not plan.newcomers

    def judge(self, process, ending):
        self.seen[ending.status] += 1
        assert ending.status != "failed" or ending.failure.cause, "a failure without a cause"
        assert ending.status != "finished" or self.has_result, "finished without a result"
        if self.run.absence and ending.exit_code == 1:
            self.first_failure = min(self.first_failure, self.now)
            assert self.now < self.finished_at + 10, "a node waited for a run that was over"
        if ending.exit_code == 2:
            assert self.may_lose_rounds or self.has_restored, "an intact run was refused"
            self.seen["fork named"] += "has forked" in ending.failure.cause
            self.refusals.append((process.name, ending))

    @property
    def has_result(self):
        return any(len(disk.result) == ROUNDS for disk in self.every_disk)

    @property
    def has_restored(self):
        return bool(self.seen["restored"])

    # Faults.

    def split(self, process):
        side = {name for name in self.places if self.random.random() < 0.4} | {process.name}
        self._isolate(side)

    def _isolate(self, side):
        self._break([(a, b) for a, b in self.edges if (a in side) != (b in side)])

    def break_one_link(self, _):
        self._break([self.random.choice(self.edges)])

    def _break(self, edges):
        self.down.update(edges)
        for process in self.processes:
            for peer, (_, frames) in process.links.items():
                if {(peer, process.name), (process.name, peer)} & set(edges):
                    frames.append((0, "closed"))

    def heal(self, _):
        self.down.clear()

    def lose_disk(self, process):
        if self.run.absence:
            self.put_disk(process.name, Disk())
            self.kill(process)
            self._note_damage()

    def empty_majority(self, _):
        """They lose their disks, and are cut off from those that hold the run."""
        self._step_until(lambda: self.committed)
        count, last = len(self.places) // 2 + 1, max(self.groups, default=0)
        if self.run.absence and len(self.processes) >= count:
            side = {process.name for process in self.random.sample(self.processes, count)}
            for name in sorted(side):
                self._restart_with(name, Disk())
                self._note_damage()
            self._isolate(side)
            self._step_until(lambda: max(self.groups, default=0) > last)

    def tear(self, process):
        if self.run.absence and process.disk.checkpoints:
            process.disk.checkpoints[max(process.disk.checkpoints)] = TORN
            self.kill(process)
            self._note_damage()

    def restore_backup(self, process):
        """The run goes on without a minority, who then meet this node's earlier self."""
        if self.run.absence:
            self._step_until(lambda: process.disk.settled)
            backup = replace(process.disk, checkpoints=dict(process.disk.checkpoints))
            behind = self._leave_a_minority_behind(process)
            self.seen["restored"] += 1
            self._restart_with(process.name, backup)
            self._bring_together(process.name, behind)

    def lose_disk_ahead(self, process):
        """The same, but the node has an empty folder by then."""
        if self.run.absence:
            self._step_until(lambda: process.disk.settled)
            behind = self._leave_a_minority_behind(process)
            self._restart_with(process.name, Disk())
            self._note_damage()
            self._bring_together(process.name, behind)

    def _leave_a_minority_behind(self, process):
        others, reached = [name for name in self.places if name != process.name], self.committed
        behind = set(self.random.sample(others, len(others) // 2))
        self._isolate(behind)
        self._step_until(lambda: process.disk.settled > len(reached) + 1)
        return behind

    def _bring_together(self, name, behind):
        disk, settled = self.disks[name], self.disks[name].settled
        self.heal(None)
        self._isolate(behind | {name})
        self._step_until(lambda: disk.settled > settled)
        self.heal(None)

    def stop_in_recovery(self, process):
        """The node dies in a round or a commit, and the others are stopped as they regroup.

        One of those may have been cut off until then, and so join just as they stop.
        """
        disk = process.disk
        self._step_until(lambda: self.groups)
        if self.random.random() < 0.5:
            term = disk.term
            self._isolate({self.random.choice([n for n in self.places if n != process.name])})
            self._step_until(lambda: disk.term > term)
        noted = disk.marker
        if self.random.random() < 0.5:
            self._step_until(lambda: any(each.marker > noted for each in self.disks.values()))
        else:
            self._step_until(lambda: disk.evaluated > noted)
        self.remove(process, -9)
        self.heal(None)
        term = max(self.groups, default=0)
        self._step_until(lambda: any(each.term > term for each in self.disks.values()))
        for each in list(self.processes):
            self.stop(each)

    def _step_until(self, condition):
        """Or until it is clear that this will not happen."""
        deadline = self.now + 2 * ABSENCE.after
        while not condition() and self.now <= deadline and not self.has_result:
            self.step()

    def _restart_with(self, name, disk):
        for process in [each for each in self.processes if each.name == name]:
            self.remove(process, -9)
        self.put_disk(name, disk)
        self.start(name, disk)

    def put_disk(self, name, disk):
        self.disks[name] = disk
        self.every_disk.append(disk)

    def _note_damage(self):
        self.seen["damage"] += 1
        # A node that leaves with the committed round cannot pass it on.
        staying = self.membership_schedule.view_after(len(self.committed)).members
        copies = (saved for name in staying for saved in self.disks[name].checkpoints.values())
        has_copy = any(saved and saved.past == self.committed for saved in copies)
        self.may_lose_rounds |= not has_copy or self.seen["damage"] > 1

    # What must hold.

    @property
    def is_on_one_line(self):
        return not (self.may_lose_rounds or self.has_restored)

    def check_start(self, process, plan, past):
        disk, epoch = process.disk, process.epoch
        members = set(plan.view.members)
        if self.run.absence:
            assert 2 * len(members) > len(self.places), "a minority goes on"
        else:
            assert plan.view == self.membership_schedule.view_after(plan.round), (
                "not the planned members"
            )
        is_only = self.groups.setdefault(plan.term, plan) == plan
        assert is_only or self.seen["damage"] or self.has_restored, "two groups"
        # A group may get here late, after its epoch has ended elsewhere. It can commit nothing.
        if plan.term == max(self.groups) and self.is_on_one_line:
            assert past[: len(self.committed)] == self.committed, "a committed view was undone"
        if self.run.absence and not self.may_lose_rounds and past[: len(disk.work)] != disk.work:
            # Nodes that are about to leave cannot pass their round on, so it is repeated.
            is_repeated = disk.work[: len(past)] == past and self.has_restored
            assert is_repeated and self.is_planned, "a node's work was replaced"
        if self.run.absence and not plan.round and not self.has_restored:
            for name in set(self.membership_schedule.view_after(0).members) - members:
                is_earlier = self.disks[name].work and self.disks[name].announced.attempt < epoch
                assert not is_earlier, "the run began again"
        self.seen["without the first node"] += "a" not in members
        self.seen["caught up"] += bool(plan.round and members.difference(plan.holders))
        self.seen["over fewer edges"] += bool(plan.view.cut)

    def note_mark(self, name, term, past, view):
        self.writers[term, past].add(name)
        if self.writers[term, past] == set(view.members):
            if self.is_on_one_line:
                assert past[: len(self.committed)] == self.committed, "two groups have advanced"
            self.committed = past

    def note_result(self, process, past):
        if self.run.absence and self.is_on_one_line and not self.seen["damage"]:
            assert past == self.committed[: len(past)], "a result of rounds that may be given up"
        process.disk.result = max(past, process.disk.result, key=len)
        if self.shares_folder and process.lifecycle.is_root:
            self.top_result = max(self.top_result, len(past))

    def check_gather(self):
        """It must pick the newest result, and with it the files of the group that ended last."""
        disks = list(self.disks.values())
        picked = max(disks, key=lambda disk: disk.progress.rank)
        assert all(len(d.result) <= len(picked.result) for d in disks), "gather took an old result"
        if not self.is_on_one_line or self.seen["damage"]:
            return
        if self.ended_term == max(disk.term for disk in disks) > 0:
            is_whole = picked.has_summary and picked.evaluated == len(picked.result)
            assert is_whole, "gather took rounds that were given up"
            self.seen["gathered past a folder with more lines"] += any(
                disk.evaluated > picked.evaluated for disk in disks
            )

    def has_majority(self):
        """Of nodes that are up and linked, and that no rule holds back."""
        up = {process.name for process in self.processes} - {self.looping}
        if not self.run.absence or any(process.ending for process in self.processes):
            return False
        for done in range(ROUNDS):
            expected = up.intersection(self.membership_schedule.view_after(done).members)
            group = self.membership_schedule.largest_connected_view(expected, self.down).members
            sure = [name for name in group if self.disks[name].since == 0]
            if 2 * len(group) <= len(self.places) or 2 * len(sure) < len(self.places):
                return False
        return not any(self.seen[each] for each in ("damage", "restored", "failed", *STOPS))
