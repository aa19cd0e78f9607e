"""An epoch has the queues that the event loop fills and the engine's thread drains."""

import queue

from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.net.frames import ReceivedChunk

BASE_INBOX_BYTES = 8 * 2**20
FRAME_OVERHEAD_BYTES = 1024  # Each frame counts this much more, so that tiny ones are bounded too.


class ConnectionEpochEnded(BaseException):
    """A link has changed, so the current round is lost and all nodes return to a checkpoint.

    It is not an `Exception`, so that it passes through a user's algorithm untouched.
    """


class Inbox:
    """This class holds the chunks from one neighbour that the engine has not taken yet."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[ReceivedChunk, int] | None] = queue.SimpleQueue()
        # Only one thread writes each of these counters, so they need no lock.
        self._bytes_added = 0
        self._bytes_taken = 0

    @property
    def held_bytes(self) -> int:
        return self._bytes_added - self._bytes_taken

    def put(self, chunk: ReceivedChunk, frame_bytes: int) -> None:
        size = frame_bytes + FRAME_OVERHEAD_BYTES
        self._bytes_added += size
        self._queue.put((chunk, size))

    def get(self, timeout: float) -> ReceivedChunk:
        """Wait for the next chunk.

        This raises `queue.Empty` at the timeout, or `ConnectionEpochEnded`.
        """
        item = self._queue.get(timeout=timeout)
        if item is None:
            raise ConnectionEpochEnded
        chunk, size = item
        self._bytes_taken += size
        return chunk

    def close(self) -> None:
        self._queue.put(None)


class ConnectionEpoch:
    """An epoch is a stretch of the run in which no link changes. It holds all the engine awaits.

    When the epoch ends, each of those waits raises `ConnectionEpochEnded`.

    Attributes:
        inboxes: The chunks that have arrived, by neighbour.
        commands: What the lifecycle tells the engine between rounds.
        resumptions: Where the lifecycle lets the engine start, if the members may change.
        is_engine_held: Whether the engine waits for a barrier's decision. That message may lie
            behind chunks that nobody is taking, so the inboxes have no limit meanwhile.
    """

    def __init__(self, number: int, peers: list[str]) -> None:
        self.number = number
        self.inboxes = {peer: Inbox() for peer in peers}
        self.commands: queue.SimpleQueue[EngineCommand | None] = queue.SimpleQueue()
        self.resumptions: queue.SimpleQueue[Resumption | None] = queue.SimpleQueue()
        self.has_ended = False
        self.is_engine_held = False
        self._inbox_limit = BASE_INBOX_BYTES

    def reserve(self, size: int) -> None:
        """Make room in the inboxes, given that this node has `size` bytes under way.

        Its neighbours send as much, and may be ahead by as much again.
        """
        self._inbox_limit = max(self._inbox_limit, BASE_INBOX_BYTES + 2 * size)

    def is_inbox_full(self, peer: str) -> bool:
        if self.has_ended or self.is_engine_held:
            return False
        return self.inboxes[peer].held_bytes > self._inbox_limit

    def wait_for_command(self, timeout: float | None) -> EngineCommand | None:
        """Return the lifecycle's next command, or None at the timeout."""
        try:
            command = self.commands.get(timeout=timeout)
        except queue.Empty:
            return None
        if command is None:
            raise ConnectionEpochEnded
        return command

    def wait_for_resumption(self) -> Resumption:
        """Wait until this node is a member. If it is not, this waits until the epoch ends."""
        resumption = self.resumptions.get()
        if resumption is None:
            raise ConnectionEpochEnded
        return resumption

    def end(self) -> None:
        self.has_ended = True
        self.commands.put(None)
        self.resumptions.put(None)
        for inbox in self.inboxes.values():
            inbox.close()
