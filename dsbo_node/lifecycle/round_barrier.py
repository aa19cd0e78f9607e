"""A barrier makes all nodes write a checkpoint, or stop, after the same round.

Nodes are at different rounds at any moment, and one that halts may hold up a neighbour that is
ahead of it. So no node can choose the round alone. Agreeing after every round would solve that, but
would slow every round down. This protocol costs nothing until somebody needs a barrier.

The root sends a `BarrierPoll` down the spanning tree. Each node answers at once, even in the middle
of a round, with the first boundary between rounds that it has not passed, and it holds its engine
at that boundary until it hears more. A parent passes up the largest answer of its subtree. The root
sends the largest of all back down as the `BarrierDecision`, which releases the engines.

No node has passed that boundary. Every node can reach it, because the one that is furthest ahead
needs nothing from beyond it.
"""

from dsbo_node.lifecycle.actions import Action, EngineCommand, SendEngineCommand, SendMessage
from dsbo_node.lifecycle.peer_messages import (
    BarrierDecision,
    BarrierPoll,
    BarrierReply,
    PeerMessage,
)
from dsbo_node.lifecycle.tree_position import TreePosition


class RoundBarrier:
    """This class plays one node's part in the barriers of one epoch.

    Attributes:
        next_boundary: The first boundary that the engine has not passed, as a count of rounds.
        is_stop_proposed: Whether this node, as the root, has proposed a barrier to stop at.
    """

    def __init__(self, position: TreePosition) -> None:
        self._position = position
        self.next_boundary = 0
        self.is_stop_proposed = False
        self._is_engine_waiting = False
        self._awaited_children: set[str] | None = None  # This is None unless a poll is open.
        self._largest_reply = 0
        self._commands_by_round: dict[int, EngineCommand] = {}

    @property
    def is_polling(self) -> bool:
        """Whether this node has been polled, and has not heard the decision yet."""
        return self._awaited_children is not None

    @property
    def is_scheduled(self) -> bool:
        """Whether a barrier has been decided that the engine has still to pass."""
        return bool(self._commands_by_round)

    def propose(self, stop: bool) -> list[Action]:
        """Begin a poll. Only the root may do so, and only while no poll is open."""
        self.is_stop_proposed = stop
        return self._open_poll()

    def note_boundary(self, done: int) -> None:
        """Note that the engine has completed `done` rounds and waits for a command."""
        self.next_boundary = done
        self._is_engine_waiting = True

    def receive(self, peer: str, message: PeerMessage) -> list[Action]:
        """Handle a neighbour's message. One that does not follow the tree is ignored."""
        awaited = self._awaited_children
        match message:
            case BarrierPoll() if peer == self._position.parent:
                return self._open_poll()
            case BarrierReply(round=done) if awaited and peer in awaited:
                awaited.remove(peer)
                self._largest_reply = max(self._largest_reply, done)
                return self._reply_if_complete()
            case BarrierDecision() if peer == self._position.parent:
                return self._schedule(message)
        return []

    def release_engine(self) -> SendEngineCommand | None:
        """Return the command for an engine that is waiting, unless an open poll holds it."""
        if not self._is_engine_waiting or self.is_polling:
            return None
        command = self._commands_by_round.pop(self.next_boundary, EngineCommand.CONTINUE)
        self.next_boundary += 1
        self._is_engine_waiting = False
        return SendEngineCommand(command)

    def _open_poll(self) -> list[Action]:
        self._awaited_children = set(self._position.children)
        self._largest_reply = self.next_boundary
        return self._send_to_children(BarrierPoll()) + self._reply_if_complete()

    def _reply_if_complete(self) -> list[Action]:
        """Once all children have replied, reply to the parent, or decide if this is the root."""
        if self._awaited_children:
            return []
        if self._position.parent is not None:
            return [SendMessage(self._position.parent, BarrierReply(self._largest_reply))]
        return self._schedule(BarrierDecision(self._largest_reply, stop=self.is_stop_proposed))

    def _schedule(self, decision: BarrierDecision) -> list[Action]:
        self._awaited_children = None
        command = EngineCommand.STOP if decision.stop else EngineCommand.CHECKPOINT
        self._commands_by_round[decision.round] = command
        return self._send_to_children(decision)

    def _send_to_children(self, message: PeerMessage) -> list[Action]:
        return [SendMessage(child, message) for child in self._position.children]
