"""A stop that has been asked for, until the nodes have carried it out."""

from collections.abc import Sequence

from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.actions import Action, SendMessage, TellUser
from dsbo_node.lifecycle.link_monitor import LinkMonitor
from dsbo_node.lifecycle.peer_messages import StopNotice


class PendingStop:
    """This spreads a request to stop to a node's neighbours, and notices if it cannot be met.

    The request can be made at any node, but only the root can propose the barrier to stop at.
    """

    def __init__(self, links: LinkMonitor) -> None:
        self._links = links
        self.is_requested = False
        self._blocked_since: float | None = None

    def request(self) -> list[Action]:
        if self.is_requested:
            return []
        self.is_requested = True
        return [TellUser("stopping"), *self.notify_neighbours()]

    def notify_neighbours(self) -> list[Action]:
        """Tell every linked neighbour of the request, if there is one."""
        if not self.is_requested:
            return []
        return [SendMessage(peer, StopNotice()) for peer in self._links.linked]

    def check_deadline(self, now: float, missing: Sequence[str], is_loading: bool) -> str | None:
        """Return why the node must stop without a new checkpoint, if it has waited long enough."""
        if not self.is_requested or not (missing or is_loading):
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = now
        elif now - self._blocked_since > time_limits.STOP_GRACE:
            return f"{', '.join(missing)} is missing" if missing else "still loading"
        return None
