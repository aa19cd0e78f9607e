"""One epoch's inboxes: the event loop fills them and the engine's thread drains them."""

import queue
import time

from dsbo_node.net.frames import Piece

BASE_BUDGET_BYTES = 8 * 2**20
FRAME_OVERHEAD_BYTES = 1024  # so that a flood of tiny frames is bounded too


class Abandoned(BaseException):
    """A link changed, so the round is lost and all nodes return to a checkpoint.

    Not an Exception, so that it passes through a user's algorithm untouched.
    """


class Inbox:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Piece, int] | None] = queue.SimpleQueue()
        # Each counter has one writing thread, so they need no lock.
        self._added = self._taken = 0

    @property
    def held_bytes(self) -> int:
        return self._added - self._taken

    def put(self, piece: Piece, size: int) -> None:
        self._added += size + FRAME_OVERHEAD_BYTES
        self._queue.put((piece, size + FRAME_OVERHEAD_BYTES))

    def get(self, timeout: float) -> Piece:
        """Raises queue.Empty at the deadline."""
        item = self._queue.get(timeout=timeout)
        if item is None:
            raise Abandoned
        self._taken += item[1]
        return item[0]

    def close(self) -> None:
        self._queue.put(None)


class Epoch:
    """A stretch of the run in which no link changes."""

    def __init__(self, number: int, peers: list[int]) -> None:
        self.number = number
        self.inboxes = {peer: Inbox() for peer in peers}
        self.abandoned = False
        self.waiting_for: int | None = None
        self.busy_since = time.perf_counter()
        self._budget = BASE_BUDGET_BYTES

    def expect(self, size: int) -> None:
        """Neighbours send what we send, and are at most two messages ahead."""
        self._budget = max(self._budget, BASE_BUDGET_BYTES + 2 * size)

    def is_full(self, peer: int) -> bool:
        return not self.abandoned and self.inboxes[peer].held_bytes > self._budget

    def abandon(self) -> None:
        self.abandoned = True
        for inbox in self.inboxes.values():
            inbox.close()
