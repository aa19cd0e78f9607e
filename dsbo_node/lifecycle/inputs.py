"""These inputs are all that can happen to a node's lifecycle. Neighbours go by their names."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import Event
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.peer_messages import PeerMessage
from dsbo_node.lifecycle.recovery import ResumeRefusal
from dsbo_node.summaries.inventory import FolderInventory

# This says where the final outputs are known to have been written. A node stores it, because it
# may be restarted after its neighbours have finished and left.
OutputStatus = Literal["nowhere", "here", "everywhere"]


# These inputs come from the process.


@dataclass(frozen=True)
class Tick:
    """Time has passed. The engine has been computing for `busy_for` seconds without a pause."""

    busy_for: float = 0.0


@dataclass(frozen=True)
class StopRequested:
    """The user or the launcher asks for a stop, either at a checkpoint or `at_once`."""

    at_once: bool = False


@dataclass(frozen=True)
class FreshStartConfirmed:
    """The operator says that no node holds a round of this run yet."""


@dataclass(frozen=True)
class FinishedElsewhere:
    """The run directory that the nodes share, `folder`, holds the finished run."""

    folder: str


@dataclass(frozen=True)
class FailureReported:
    """An error has occurred in this process, or the launcher has told of one elsewhere."""

    failure: Failure


# These inputs come from the network.


@dataclass(frozen=True)
class LinkUp:
    """A handshake with a neighbour has succeeded."""

    peer: str


@dataclass(frozen=True)
class LinkDown:
    """A link is lost. The neighbour's last sign of life came `silent_for` seconds ago."""

    peer: str
    silent_for: float = 0.0


@dataclass(frozen=True)
class ConnectionEpochBegan:
    """A link has changed somewhere, so the rounds since the last checkpoint are lost."""


class HandshakeFailureKind(Enum):
    """These are the reasons for a failed handshake that the lifecycle tells apart."""

    NOT_CONNECTED = auto()  # The neighbour cannot be reached, or one end did not admit the other.
    SETTINGS_DIFFER = auto()
    DUPLICATE_NODE = auto()  # The neighbour is linked to another process that has our name.


@dataclass(frozen=True)
class HandshakeFailed:
    """An attempt to link to a neighbour has failed. `cause` explains that to the user."""

    peer: str
    cause: str
    error: HandshakeFailureKind = HandshakeFailureKind.NOT_CONNECTED


@dataclass(frozen=True)
class MessageReceived:
    """A neighbour's lifecycle has sent a message."""

    peer: str
    message: PeerMessage


@dataclass(frozen=True)
class GoodbyeReceived:
    """The run has ended for a neighbour, which is about to close its link."""

    peer: str
    ending: Ending


# These inputs come from the engine, as do the events of `lifecycle/engine_events.py`.


@dataclass(frozen=True)
class DataLoaded:
    """The engine has read the site's data, and is ready to work with its neighbours."""


@dataclass(frozen=True)
class LocalCheckpointsListed:
    """The engine has looked into its folder, and waits for `StartEngine`."""

    inventory: FolderInventory


@dataclass(frozen=True)
class ResumeRefused:
    """The nodes have compared their folders, and cannot go on from them."""

    refusal: ResumeRefusal


@dataclass(frozen=True)
class MembersInsufficient:
    """The present members cannot run the problem, so they must wait for others."""

    reason: str


@dataclass(frozen=True)
class BoundaryReached:
    """The engine has completed `round` rounds, and waits for `SendEngineCommand`."""

    round: int


@dataclass(frozen=True)
class OutputsWritten:
    """More is known of where the final outputs have been written."""

    status: OutputStatus


@dataclass(frozen=True)
class EngineDone:
    """All nodes have written their outputs, and know that the others have."""

    status: Literal["finished", "stopped"]


ProcessInput = Tick | StopRequested | FreshStartConfirmed | FinishedElsewhere | FailureReported
NetworkInput = (
    LinkUp | LinkDown | ConnectionEpochBegan | HandshakeFailed | MessageReceived | GoodbyeReceived
)
EngineInput = (
    DataLoaded
    | LocalCheckpointsListed
    | ResumeRefused
    | MembersInsufficient
    | BoundaryReached
    | OutputsWritten
    | EngineDone
    | Event
)
Input = ProcessInput | NetworkInput | EngineInput
