"""The lifecycles of neighbouring nodes send each other these messages.

`net/lifecycle_frames.py` puts them on the wire. Nodes go by their names.
"""

from dataclasses import dataclass

from dsbo_node.summaries.inventory import FolderInventory


@dataclass(frozen=True)
class StopNotice:
    """Somebody has asked for a stop. All nodes pass this on, so that it reaches the root."""


# These find a round at which all nodes can act together; see `round_barrier.py`.


@dataclass(frozen=True)
class BarrierPoll:
    """A parent asks how far its child's subtree has come."""


@dataclass(frozen=True)
class BarrierReply:
    """A child answers with the earliest boundary that no node of its subtree has passed."""

    round: int


@dataclass(frozen=True)
class BarrierDecision:
    """The root tells all nodes to write a checkpoint after `round`, and whether to `stop` there."""

    round: int
    stop: bool


# These find out who takes part, and all nodes pass them on; see `view_change.py`.


@dataclass(frozen=True)
class PresenceReport:
    """The node `name` is running, and is linked to the neighbours in `links`.

    Its `inventory` is None while it is still loading its data.
    """

    name: str
    links: tuple[str, ...]
    inventory: FolderInventory | None


@dataclass(frozen=True)
class AbsenceReport:
    """The node `name` has been without its neighbour `peer` for `absence.after`."""

    name: str
    peer: str


PeerMessage = (
    StopNotice | BarrierPoll | BarrierReply | BarrierDecision | PresenceReport | AbsenceReport
)
