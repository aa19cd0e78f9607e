"""This driver feeds a node's lifecycle from both threads, and carries out its actions."""

import asyncio
import threading
import time
from collections.abc import Callable

import structlog

from dsbo_node.common.errors import RunError
from dsbo_node.lifecycle import actions, inputs, time_limits
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.state_machine import Lifecycle
from dsbo_node.lifecycle.tree_position import TreePosition
from dsbo_node.net.connection_epoch import ConnectionEpoch, ConnectionEpochEnded
from dsbo_node.net.engine_thread_status import EngineActivity
from dsbo_node.net.lifecycle_frames import encode_peer_message
from dsbo_node.net.mesh import Mesh, OutgoingFrames
from dsbo_node.planning.plan import Plan

log = structlog.get_logger()


class LifecycleDriver:
    """A driver owns a node's lifecycle, and the lock under which that gets one input at a time.

    Attributes:
        ending: A future that says how the run has ended for this node.
        on_wait: This is called with each warning that says why the node's group cannot go on.
    """

    def __init__(self, plan: Plan, name: str, outputs: inputs.OutputStatus) -> None:
        position = _find_tree_position(plan, plan.index(name))
        membership_schedule = plan.membership_schedule if plan.is_elastic else None
        self.name = name
        self.lifecycle = Lifecycle(position, plan.run, outputs, membership_schedule)
        self.mesh = Mesh(
            name, list(position.neighbours), self.notify, needs_all_links=not membership_schedule
        )
        self.activity = EngineActivity()
        self.on_wait: Callable[[str], None] = lambda reason: None
        self._plan = plan
        self._loop = asyncio.get_running_loop()
        self.ending: asyncio.Future[Ending] = self._loop.create_future()
        self._lock = threading.Lock()
        self._clock = time_limits.AwakeClock(time.monotonic())
        # This is the epoch that the lifecycle has been told of. The mesh's may be newer already.
        self._epoch = self.mesh.epoch

    @property
    def age(self) -> float:
        """The seconds for which this node has been running."""
        with self._lock:
            return self._clock.read(time.monotonic())

    def notify(self, event: inputs.Input, epoch: ConnectionEpoch | None = None) -> None:
        """Give the lifecycle an input, and carry out its actions. Any thread may call this.

        The engine passes its `epoch` with an input that holds only in that epoch, and gets
        `ConnectionEpochEnded` if that is over.
        """
        with self._lock:
            if epoch and epoch.has_ended:
                raise ConnectionEpochEnded
            if isinstance(event, inputs.ConnectionEpochBegan):
                self._epoch = self.mesh.epoch
            for action in self.lifecycle.handle(event, self._clock.read(time.monotonic())):
                self._carry_out(action)
            self._epoch.is_engine_held = self.lifecycle.is_holding_engine

    def report_exception(self, error: BaseException) -> None:
        self.notify(inputs.FailureReported(Failure.from_exception(error, self._plan, self.name)))

    def wait_for_command(self, epoch: ConnectionEpoch, done: int) -> actions.EngineCommand:
        """Block the engine's thread after `done` rounds, until the lifecycle says what to do."""
        self.notify(inputs.BoundaryReached(done), epoch)
        timeout = time_limits.neighbour_timeout(self._plan.run.timeouts)
        with self.activity.waiting_for("a barrier"):
            command = epoch.wait_for_command(timeout)
        if command is None:
            raise RunError(
                f"a node has not answered for {timeout:g} s; see `dsbo status`", public=True
            )
        return command

    def _carry_out(self, action: actions.Action) -> None:
        epoch = self._epoch
        match action:
            case actions.SendEngineCommand(command=command):
                epoch.commands.put(command)
            case actions.StartEngine(resumption=resumption):
                epoch.resumptions.put(resumption)
            case actions.BeginConnectionEpoch():
                self.mesh.end_epoch(epoch)
            case actions.SendMessage(peer=peer, message=message):
                frame = encode_peer_message(epoch.number, message)
                self.mesh.send(epoch, [OutgoingFrames(peer, [frame])])
            case actions.TellUser(text=text, is_warning=False):
                log.info(text)
            case actions.TellUser(text=text):
                log.warning(text)
                if self.lifecycle.wait:
                    self.on_wait(text)
            case actions.EndRun(ending=ending):
                self._loop.call_soon_threadsafe(self.ending.set_result, ending)


def _find_tree_position(plan: Plan, agent: int) -> TreePosition:
    names = plan.graph.names
    parents = plan.graph.parents
    peers = plan.graph.arcs_from(range(agent, agent + 1)).target.tolist()
    return TreePosition(
        name=names[agent],
        neighbours=[names[peer] for peer in peers],
        parent=names[parents[agent]] if agent else None,
        children=[names[peer] for peer in peers if parents[peer] == agent],
    )
