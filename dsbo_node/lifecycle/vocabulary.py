"""What a node's lifecycle hears, and what it decides. Neighbours go by their names."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from dsbo_node.events import Event
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.recovery import Inventory, Refusal, Resumption

# Where the final outputs are known to be. A restarted node needs this if its neighbours have left.
Written = Literal["nowhere", "here", "everywhere"]


class Order(Enum):
    """What the engine does between two rounds."""

    GO_ON = auto()
    CHECKPOINT = auto()
    STOP = auto()  # with a checkpoint and a result


# Signals between neighbours. `Poll`, `Furthest` and `Appointment` find a round to meet at.


@dataclass(frozen=True)
class StopWanted:
    pass


@dataclass(frozen=True)
class Poll:
    pass


@dataclass(frozen=True)
class Furthest:
    round: int


@dataclass(frozen=True)
class Appointment:
    round: int
    stop: bool


@dataclass(frozen=True)
class Present:
    """A node's answer to the roll call, which all pass on; see roll_call.py."""

    name: str
    links: tuple[str, ...]
    inventory: Inventory | None  # None while it is loading


@dataclass(frozen=True)
class GaveUp:
    """`name` has been without its neighbour `peer` for `absence.after`."""

    name: str
    peer: str


Signal = StopWanted | Poll | Furthest | Appointment | Present | GaveUp


# From the process.


@dataclass(frozen=True)
class Tick:
    busy_for: float = 0.0  # seconds that the engine has computed without a pause


@dataclass(frozen=True)
class StopAsked:
    at_once: bool = False


@dataclass(frozen=True)
class RunIsNew:
    """The operator says that no node holds a round of this run yet."""


@dataclass(frozen=True)
class FinishedElsewhere:
    """The run directory that the nodes share holds the finished run."""

    folder: str


@dataclass(frozen=True)
class Failed:
    ending: Ending


# From the network.


@dataclass(frozen=True)
class LinkUp:
    peer: str


@dataclass(frozen=True)
class LinkDown:
    peer: str
    silent_for: float = 0.0  # seconds since its last sign of life


@dataclass(frozen=True)
class NewEpoch:
    """A link has changed somewhere, so the rounds since the last checkpoint are lost."""


@dataclass(frozen=True)
class NotLinked:
    """A handshake came to nothing."""

    peer: str
    cause: str
    kind: Literal["no answer", "other settings", "we are a duplicate"] = "no answer"


@dataclass(frozen=True)
class Heard:
    peer: str
    signal: Signal


@dataclass(frozen=True)
class Left:
    """A neighbour said goodbye."""

    peer: str
    ending: Ending


# From the engine, beside its events.


@dataclass(frozen=True)
class Loaded:
    pass


@dataclass(frozen=True)
class Surveyed:
    """The engine has looked into its folder, and waits for a `Convene`."""

    inventory: Inventory


@dataclass(frozen=True)
class Refused:
    refusal: Refusal


@dataclass(frozen=True)
class Unfit:
    """These members cannot run the problem, so they wait for others."""

    reason: str


@dataclass(frozen=True)
class Arrived:
    """The engine has `round` rounds behind it, and waits for a `Proceed`."""

    round: int


@dataclass(frozen=True)
class OutputsWritten:
    where: Written


@dataclass(frozen=True)
class Done:
    """All nodes have written their outputs, and know that the others have."""

    status: Literal["finished", "stopped"]


Input = (
    Tick | StopAsked | RunIsNew | FinishedElsewhere | Failed
    | LinkUp | LinkDown | NewEpoch | NotLinked | Heard | Left
    | Loaded | Surveyed | Refused | Unfit | Arrived | OutputsWritten | Done | Event
)  # fmt: skip


# Decisions.


@dataclass(frozen=True)
class Send:
    peer: str
    signal: Signal


@dataclass(frozen=True)
class Proceed:
    order: Order


@dataclass(frozen=True)
class Convene:
    """This node is a member, and its engine may start."""

    resumption: Resumption


@dataclass(frozen=True)
class Renew:
    """Begin a new epoch, though no link has changed."""


@dataclass(frozen=True)
class Note:
    """A reason for the log."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class End:
    ending: Ending


Decision = Send | Proceed | Convene | Renew | Note | End
