"""This module tracks a node's links to its neighbours, and says when to give up on one."""

from collections import Counter

from dsbo_node.common.errors import ErrorKind
from dsbo_node.config.run import Run
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.inputs import OutputStatus
from dsbo_node.lifecycle.tree_position import TreePosition

# A link may break this many times between two checkpoints before it counts as unusable.
MAX_LINK_LOSSES = 10


class LinkMonitor:
    """A monitor tracks which of a node's links are down, since when, and why, over all epochs.

    Attributes:
        down_since: For each neighbour that is not linked now, the time since which it has not been.
        ever_linked: The neighbours that have been linked to this process at some time.
    """

    def __init__(self, position: TreePosition, run: Run) -> None:
        self._name = position.name
        self._neighbours = position.neighbours
        self._run = run
        self.down_since = dict.fromkeys(position.neighbours, 0.0)
        self.ever_linked: set[str] = set()
        self._losses: Counter[str] = Counter()  # These count from the last checkpoint.
        # Since each neighbour was last linked: why a handshake failed, and why its process left.
        self._handshake_causes: dict[str, str] = {}
        self._exit_causes: dict[str, str] = {}

    @property
    def linked(self) -> list[str]:
        return [peer for peer in self._neighbours if peer not in self.down_since]

    def note_link_up(self, peer: str) -> None:
        self.down_since.pop(peer, None)
        self.ever_linked.add(peer)
        self._handshake_causes.pop(peer, None)
        self._exit_causes.pop(peer, None)

    def note_link_down(self, peer: str, since: float) -> None:
        self.down_since[peer] = since

    def note_failed_handshake(self, peer: str, cause: str) -> None:
        self._handshake_causes[peer] = cause

    def note_local_failure(self, peer: str, cause: str) -> None:
        """Note that a neighbour's process has failed alone, so that another may replace it."""
        self._exit_causes[peer] = cause
        self._losses[peer] = -1  # The link is about to close, which is not the network's fault.

    def count_loss(self, peer: str) -> None:
        self._losses[peer] += 1

    def note_checkpoint(self) -> None:
        self._losses.clear()

    def check_losses(self, peer: str) -> Ending | None:
        """Fail the run if this link breaks so often that no checkpoint is ever reached."""
        if self._losses[peer] < MAX_LINK_LOSSES:
            return None
        return self._fail(
            f"the link to {peer} broke {MAX_LINK_LOSSES} times before the run could reach its "
            f"next checkpoint; see whether {peer} keeps dying, or the network cuts connections"
        )

    def check_deadlines(self, now: float, outputs: OutputStatus) -> Ending | None:
        """End a run that needs all its nodes if a neighbour has been missing for too long.

        Once this node holds its final outputs, a missing neighbour has most likely finished and
        left, so the run ends as finished.
        """
        timeouts = self._run.timeouts
        for peer, since in self.down_since.items():
            waited = now - since
            was_linked = peer in self.ever_linked
            limit = timeouts.reconnect if was_linked else timeouts.start
            if outputs != "nowhere":
                if waited > (time_limits.FINISHED_GRACE if outputs == "everywhere" else limit):
                    return Ending("finished")
                continue
            if not was_linked and peer not in self._handshake_causes:
                waited -= time_limits.DIALLER_HEAD_START
            if waited > limit:
                state = "is frozen or unreachable" if was_linked else "did not appear"
                setting = "timeouts.reconnect" if was_linked else "timeouts.start"
                return self._fail(
                    f"{peer} {state} after {limit:g} s ({self._explain_absence(peer)}); "
                    f"start it, check its address, or raise {setting}"
                )
        return None

    def _explain_absence(self, peer: str) -> str:
        if peer in self._exit_causes:
            return f"it was refused: {self._exit_causes[peer]}"
        if peer in self._handshake_causes:
            return self._handshake_causes[peer]
        if peer in self.ever_linked:
            return "it has not dialled in again"
        if self._run.tls:  # gRPC does not tell a server of TLS handshakes that fail.
            return "it has not dialled in, or its TLS handshake failed, which its own log would say"
        return "it has not dialled in"

    def _fail(self, cause: str) -> Ending:
        return Ending.failed(Failure(ErrorKind.RUN, cause, origin=self._name))
