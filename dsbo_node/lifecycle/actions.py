"""This module defines everything that a lifecycle can ask its process to do."""

from dataclasses import dataclass
from enum import Enum, auto

from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.peer_messages import PeerMessage
from dsbo_node.lifecycle.recovery import Resumption


class EngineCommand(Enum):
    """A command says what the engine is to do at a boundary between two rounds."""

    CONTINUE = auto()
    CHECKPOINT = auto()  # Write a checkpoint, and then continue.
    STOP = auto()  # Write a checkpoint and a result, and end there.


@dataclass(frozen=True)
class SendMessage:
    """Send a message to a neighbour's lifecycle."""

    peer: str
    message: PeerMessage


@dataclass(frozen=True)
class StartEngine:
    """Let the engine set up and go on from a checkpoint, since this node is a member."""

    resumption: Resumption


@dataclass(frozen=True)
class SendEngineCommand:
    """Give a command to the engine, which is waiting between two rounds."""

    command: EngineCommand


@dataclass(frozen=True)
class BeginConnectionEpoch:
    """Begin a new epoch, although no link has changed."""


@dataclass(frozen=True)
class TellUser:
    """Write `text` to the log or the terminal.

    The text may go into shared files. If it had to leave out a private cause, `private_text` is
    the whole of it, for the terminal alone.
    """

    text: str
    is_warning: bool = False
    private_text: str | None = None


@dataclass(frozen=True)
class EndRun:
    """End the run for this process. No action follows this one."""

    ending: Ending


Action = SendMessage | StartEngine | SendEngineCommand | BeginConnectionEpoch | TellUser | EndRun
