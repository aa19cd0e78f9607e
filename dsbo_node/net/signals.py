"""The lifecycle's signals and endings as frames, and back."""

from dsbo_node.errors import InputError, RunError
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.vocabulary import Appointment, Furthest, Poll, Signal, StopWanted
from dsbo_node.net.gen import mixing_pb2
from dsbo_node.net.gen.mixing_pb2 import Frame, Goodbye

LONGEST_CAUSE = 20_000  # characters, so that a goodbye fits one frame


def signal_frame(epoch: int, signal: Signal) -> bytes:
    frame = Frame(epoch=epoch)
    match signal:
        case StopWanted():
            frame.stop.SetInParent()
        case Poll():
            frame.poll.SetInParent()
        case Furthest(round=done):
            frame.furthest = done
        case Appointment(round=done, stop=stop):
            frame.appointment.CopyFrom(mixing_pb2.Appointment(round=done, stop=stop))
    return frame.SerializeToString()


def signal_of(frame: Frame) -> Signal:
    match frame.WhichOneof("body"):
        case "poll":
            return Poll()
        case "furthest":
            return Furthest(frame.furthest)
        case "appointment":
            return Appointment(frame.appointment.round, frame.appointment.stop)
    return StopWanted()


def goodbye_frame(ending: Ending) -> bytes:
    # A path need not be UTF-8, and protobuf's text must be.
    cause = ending.for_others().cause[:LONGEST_CAUSE].encode(errors="backslashreplace").decode()
    goodbye = Goodbye(
        status=ending.status.upper(),
        origin=ending.origin,
        cause=cause,
        exit_code=ending.exit_code,
        contained=ending.contained,
    )
    return Frame(goodbye=goodbye).SerializeToString()


def ending_of(goodbye: Goodbye) -> Ending:
    if goodbye.status in (Goodbye.FINISHED, Goodbye.STOPPED):
        return Ending("finished" if goodbye.status == Goodbye.FINISHED else "stopped")
    kind = InputError if goodbye.exit_code == InputError.exit_code else RunError
    return Ending(
        "failed",
        origin=goodbye.origin,
        cause=goodbye.cause,
        exit_code=kind.exit_code,
        relayed=True,
        contained=goodbye.contained,
    )
