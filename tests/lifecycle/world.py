"""A small world for the real lifecycle, recovery rules and supervisor to live in.

Disks, links and the engine are models here, and a seeded scheduler picks what happens next. The
world keeps its own record of what was committed, and checks every decision against it.
"""

import itertools
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

from dsbo_node.config.run import Run
from dsbo_node.config.timeouts import Timeouts
from dsbo_node.lifecycle import actions, inputs
from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, ResultsWritten, RunStarted
from dsbo_node.lifecycle.launcher_messages import (
    AbortRun,
    Heartbeat,
    NodeEnded,
    NodeExited,
    SpawnNode,
    StopRun,
)
from dsbo_node.lifecycle.peer_messages import StopNotice
from dsbo_node.lifecycle.recovery import ResumeRefusal, find_obsolete_rounds, plan_recovery
from dsbo_node.lifecycle.state_machine import Lifecycle
from dsbo_node.lifecycle.supervisor import HostMessageReceived, Supervisor
from dsbo_node.lifecycle.tree_position import TreePosition
from dsbo_node.summaries.inventory import FolderInventory

ROUNDS = 6
LONGEST_LIFE = 400  # seconds after the last fault, far beyond every timeout
TIMEOUTS = Timeouts(start=20, reconnect=12, silence=3, step=1000)
INTACT, TORN = 1, None


@dataclass(eq=False)
class Disk:
    checkpoints: dict = field(default_factory=dict)
    result: int = 0
    written: str = "nowhere"
    marker: int = 0
    committed: int = 0  # the world's own record, which no node can read
    company: tuple = field(default=(), repr=False)  # the disks that it last took part with


class Process:
    def __init__(self, world, name, disk):
        self.world, self.name, self.disk, self.born = world, name, disk, world.now
        self.lifecycle = Lifecycle(
            world.places[name], world.run, disk.written, world.membership_schedule
        )
        self.links = {}  # by peer: its process, and the frames on their way to us
        self.epoch, self.commands, self.done = next(world.epochs), deque(), 0
        self.is_alive, self.is_loaded, self.ending = True, False, None
        self.engine, self.ready = self._load(), None
        self.wants_new_epoch = False

    def crashes(self):
        """In a crash loop, it dies in every round that it begins."""
        if self.name == self.world.looping:
            self.world.doomed.append(self)
        return self.name == self.world.looping

    def tell(self, event):
        for action in self.lifecycle.handle(event, self.world.now - self.born):
            match action:
                case actions.SendEngineCommand(command=command):
                    self.commands.append(command)
                case actions.StartEngine(resumption=resumption):
                    self.commands.append(resumption)
                case actions.BeginConnectionEpoch():
                    self.wants_new_epoch = True
                case actions.SendMessage(peer=peer, message=message):
                    self.send(peer, message)
                case actions.EndRun(ending=ending):
                    assert self.ending is None, "two verdicts"
                    self.ending = ending
                    self.world.judge(self, ending)

    def send(self, peer, content):
        other = self.links.get(peer, [None])[0]  # a lost link ends the epoch, with what it sends
        if other and other.links.get(self.name, [None])[0] is self:
            other.links[self.name][1].append((self.epoch, content))

    def advance(self, epoch):
        self.epoch, self.commands, self.wants_new_epoch = epoch, deque(), False
        for peer in self.links:
            self.send(peer, None)
        self.tell(inputs.ConnectionEpochBegan())
        if self.is_loaded:
            self.engine, self.ready = self._run(), None

    def receive(self, peer):
        epoch, content = self.links[peer][1].popleft()
        if content == "closed":
            del self.links[peer]
            self.tell(inputs.LinkDown(peer))
            return self.advance(next(self.world.epochs))
        if epoch > self.epoch:
            self.advance(epoch)
        if isinstance(content, inputs.GoodbyeReceived):
            self.tell(content)
        elif content and (epoch == self.epoch or content == StopNotice()):
            self.tell(inputs.MessageReceived(peer, content))
        return None

    def _load(self):
        yield
        self.is_loaded = True
        self.tell(inputs.DataLoaded())
        yield from self._run()

    def _run(self):
        """The order of `EngineThread` and `Engine`. It may die at each `yield`."""
        world, disk, steps = self.world, self.disk, itertools.count()
        neighbours = world.places[self.name].neighbours

        def meet(others, value=None):
            arrived = world.arrivals[self.epoch, next(steps)]
            arrived[self.name] = value
            yield lambda: all(name in arrived for name in others)
            return arrived

        yield lambda: len(self.links) == len(neighbours)
        has_taken_part = self.lifecycle.saved.has_started
        inventory = FolderInventory(
            self.name, dict(disk.checkpoints), disk.result, disk.marker, 0, has_taken_part
        )
        found = yield from meet(world.places, (inventory, disk))
        inventories, disks = zip(*(found[name] for name in world.places), strict=True)
        plan = plan_recovery(inventories)
        world.check_recovery(plan, inventories, disks)
        if isinstance(plan, ResumeRefusal):
            self.tell(inputs.ResumeRefused(plan))
            yield lambda: False
        world.disks, disk.company = dict(zip(world.places, disks, strict=True)), disks
        self.done = previous = plan.round
        if not self.done:
            disk.checkpoints[0] = INTACT
        self.tell(RunStarted(self.done, plan.achieved, {}))
        world.report(self, RunStarted(self.done, plan.achieved, {}))
        yield from meet(world.places)
        while True:
            self.tell(inputs.BoundaryReached(self.done))
            yield lambda: self.commands
            command = self.commands.popleft()
            every = world.run.checkpoint_every
            is_last = self.done == ROUNDS or command == EngineCommand.STOP
            is_due = (
                is_last or command == EngineCommand.CHECKPOINT or (every and self.done % every == 0)
            )
            if is_due and self.done > previous:
                disk.checkpoints[self.done] = INTACT
                rounds = yield from meet(world.places, self.done)
                assert set(rounds.values()) == {self.done}, "nodes saved different rounds"
                for each in disks:
                    each.committed = max(each.committed, self.done)
                yield
                disk.marker = max(disk.marker, self.done)
                yield
                for done in find_obsolete_rounds(list(disk.checkpoints), previous, self.done):
                    del disk.checkpoints[done]
                previous = self.done
                self.tell(CheckpointCommitted(self.done, 0.0))
            if is_last:
                break
            if self.crashes():
                yield lambda: False
            yield from meet(neighbours)
            self.done += 1
        if not plan.keeps_result(self.done):
            assert self.done >= disk.result, "a result was replaced by an older one"
            disk.result = self.done
            yield from meet(world.places)
            self.tell(ResultsWritten(self.done))
        for written in ("here", "everywhere"):
            if self.done == ROUNDS:
                disk.written = written
                self.tell(inputs.OutputsWritten(written))
            yield from meet(world.places)
        self.tell(inputs.EngineDone("finished" if self.done == ROUNDS else "stopped"))


class World:
    membership_schedule = looping = None

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        names = "abcd"[: rng.choice([1, 2, 2, 3, 3, 4])]
        parents = {name: rng.choice(names[:i]) if i else None for i, name in enumerate(names)}
        self.edges = {(parent, name) for name, parent in parents.items() if parent}
        self.edges = sorted(self.edges | ({(names[0], names[-1])} if len(names) > 2 else set()))
        self.places = {
            name: TreePosition(
                name,
                [b if a == name else a for a, b in self.edges if name in (a, b)],
                parents[name],
                [child for child in names if parents[child] == name],
            )
            for name in names
        }
        every = rng.choice([None, 1, 2, 2])
        self.run = Run.model_construct(timeouts=TIMEOUTS, checkpoint_every=every, max_restarts=3)
        self.now, self.epochs, self.arrivals = 0.0, itertools.count(), defaultdict(dict)
        self.disks = {name: Disk() for name in names}  # those that last took part
        self.all_disks, self.processes, self.later = list(self.disks.values()), [], []
        self.seen, self.supervisor, self.verdict = Counter(), None, None
        self.doomed = []

    # Scheduling.

    def launch(self, supervised):
        self.launched_at, self.verdict = self.now, None
        self.supervisor = Supervisor(self.run, {"host": list(self.places)}) if supervised else None
        for name in self.places:
            self.start(name, self.disks[name])

    def start(self, name, disk):
        if all(process.disk is not disk for process in self.processes):  # a folder has a lock
            self.processes.append(Process(self, name, disk))

    def step(self):
        """One thing that can happen does. Time passes when nothing can, and now and then."""
        moves = []
        for process in self.processes:
            if process.ending:
                moves.append((self.leave, process))
                continue
            if process.wants_new_epoch:
                moves.append((self.renew, process))
            if process.engine and (not process.ready or process.ready()):
                moves.append((self.compute, process))
            moves += [(process.receive, peer) for peer, link in process.links.items() if link[1]]
        live = [process for process in self.processes if not process.ending]
        for a in live:
            for b in live:
                if (a.name, b.name) in self.edges and b.name not in a.links:
                    is_first = b is next(each for each in live if each.name == b.name)
                    moves += [(self.dial, (a, b))] * (is_first and self.can_dial(a, b))
        if moves and self.random.random() > 0.01:
            action, argument = self.random.choice(moves)
            action(argument)
        else:
            self.tick(0.25 if moves else 2.0)

    def renew(self, process):
        process.advance(next(self.epochs))

    def compute(self, process):
        try:
            process.ready = next(process.engine)
        except StopIteration:
            process.engine = None
        while self.doomed:
            self.seen["crashes"] += 1
            self.remove(crashed := self.doomed.pop(), -9)
            if not self.supervisor:
                self.start(crashed.name, crashed.disk)
        for disk in self.all_disks:
            assert not disk.committed or disk.committed in disk.checkpoints, "a commit was deleted"

    def tick(self, seconds):
        self.now += seconds
        for process in list(self.processes):
            process.tell(inputs.Tick())
        due, self.later = (
            [each for each in self.later if (each[0] <= self.now) == is_due]
            for is_due in (True, False)
        )
        for _, name, disk in due:
            self.start(name, disk or self.disks[name])
        self.supervise(HostMessageReceived("a", Heartbeat()))
        self.supervise(inputs.Tick())

    def can_dial(self, a, b):
        held = b.links.get(a.name)
        is_taken = held and held[0] is not a and held[0].is_alive
        return not is_taken or a.lifecycle.saved.checkpoint is None

    def dial(self, pair):
        a, b = pair
        if held := b.links.get(a.name):
            if held[0] is not a and held[0].is_alive:
                self.seen["duplicate refused"] += 1
                return a.tell(
                    inputs.HandshakeFailed(b.name, "", inputs.HandshakeFailureKind.DUPLICATE_NODE)
                )
            del b.links[a.name]
            b.tell(inputs.LinkDown(a.name))
        epoch = next(self.epochs)
        a.links[b.name], b.links[a.name] = (b, deque()), (a, deque())
        for end, other in ((a, b), (b, a)):
            end.tell(inputs.LinkUp(other.name))
            end.advance(epoch)
        return None

    def leave(self, process):
        for peer in process.links:
            process.send(peer, inputs.GoodbyeReceived(process.name, process.ending.for_others()))
        self.report(process, NodeEnded(process.ending))
        self.remove(process, process.ending.exit_code)

    def remove(self, process, code):
        if process.is_alive:
            for peer in process.links:
                process.send(peer, "closed")
            process.is_alive = False
            self.processes.remove(process)
            self.report(process, NodeExited(code))

    def report(self, process, message):
        self.supervise(HostMessageReceived(process.name, message))

    def supervise(self, event):
        if not self.supervisor or self.verdict:
            return
        for action in self.supervisor.handle(event, self.now - self.launched_at):
            match action:
                case SpawnNode(name=name):
                    self.start(name, self.disks[name])
                case StopRun():
                    for process in list(self.processes):
                        process.tell(inputs.StopRequested())
                case AbortRun(failure=failure):
                    for process in list(self.processes):
                        process.tell(inputs.FailureReported(failure))
                case actions.EndRun(ending=ending):
                    self.verdict = ending
                    self.check_ending(ending, self.disks.values())
                    for process in self.processes:
                        process.is_alive = False
                    self.processes.clear()

    def run_out(self):
        deadline = self.now + LONGEST_LIFE
        for _ in range(100_000):
            if not (self.processes or self.later):
                assert self.verdict or not self.supervisor, "the launcher has no verdict"
                return
            assert self.now < deadline, "a process has no verdict"
            self.step()
        raise AssertionError("the run goes round in circles")

    # Faults.

    def kill(self, process, folder=None):
        self.remove(process, -9)
        if not self.supervisor:
            self.later += [(self.now + self.random.choice([0, 4]), process.name, folder)] * bool(
                folder
            )
            self.later.append((self.now + self.random.choice([0, 0, 6, 30]), process.name, None))

    def kill_for_good(self, process):
        self.remove(process, -9)

    def empty_folder(self, process):
        self.kill(process, self.new_disk(Disk()))

    def empty_majority(self, _):
        count = len(self.places) // 2 + 1
        if count < len(self.places):
            for process in self.random.sample(self.processes, min(count, len(self.processes))):
                self.empty_folder(process)

    def crash_loop(self, process):
        views = (
            map(self.membership_schedule.view_after, range(ROUNDS))
            if self.membership_schedule
            else ()
        )
        # Only another member can end the loop.
        if len(self.places) > 1 and all(len(view.members) > 1 for view in views):
            self.looping = self.looping or process.name

    def stale_folder(self, process):
        copy = self.new_disk(replace(process.disk, checkpoints=dict(process.disk.checkpoints)))
        for _ in range(self.random.randrange(60)):
            self.step()
        self.kill(process, copy)

    def duplicate(self, process):
        if not self.supervisor and len(self.places) > 1:
            self.start(process.name, self.new_disk(Disk()))

    def tear(self, process):
        for done in list(process.disk.checkpoints)[-self.random.randint(1, 3) :]:
            process.disk.checkpoints[done] = TORN
        self.kill(process)

    def cut(self, process):
        for peer, (_, frames) in list(process.links.items())[:1]:
            process.send(peer, "closed")
            frames.append((0, "closed"))

    def stop(self, process):
        self.supervise(inputs.StopRequested()) if self.supervisor else process.tell(
            inputs.StopRequested()
        )

    def stop_at_once(self, process):
        self.stop(process)
        self.supervise(inputs.StopRequested(True)) if self.supervisor else process.tell(
            inputs.StopRequested(True)
        )

    def slow_round(self, _):
        for _ in range(4):
            self.tick(2.0)

    def new_disk(self, disk):
        self.all_disks.append(disk)
        return disk

    # What must hold.

    def check_recovery(self, plan, inventories, disks):
        empty = {each.name for each in inventories if not each.checkpoints}
        if empty and any(disk.committed for disk in disks):
            assert isinstance(plan, ResumeRefusal), "an empty folder was let into a run"
            assert empty <= set(plan.refused_nodes), "the wrong node was blamed"
        if isinstance(plan, ResumeRefusal):
            assert list(disks) != list(self.disks.values()), "the right folders were refused"
            self.seen["folder refused"] += 1
            return
        committed = min(disk.committed for disk in disks)
        assert plan.achieved >= max(disk.marker for disk in disks), "a stale folder set all back"
        assert plan.achieved >= committed, "a committed round was forgotten"
        if all(each.checkpoints.get(committed) for each in inventories):
            assert plan.round >= committed, "an intact committed round was not used"
        assert not plan.round or all(each.checkpoints[plan.round] for each in inventories)
        self.seen["rounds repeated"] += plan.round < plan.achieved

    def judge(self, process, ending):
        self.seen[ending.status] += 1
        self.check_ending(ending, process.disk.company)

    def check_ending(self, ending, disks):
        assert ending.status != "failed" or ending.failure.cause, "a failure without a cause"
        if ending.status == "finished":
            assert {disk.result for disk in disks} == {ROUNDS}, "finished without results"
        if ending.saved.has_result:
            assert min(disk.result for disk in disks) >= ending.saved.checkpoint, "no such result"
