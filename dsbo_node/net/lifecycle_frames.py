"""This module converts the lifecycle's messages and endings into protobuf frames, and back."""

from dsbo_node.common.errors import ErrorKind
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.peer_messages import (
    AbsenceReport,
    BarrierDecision,
    BarrierPoll,
    BarrierReply,
    PeerMessage,
    PresenceReport,
    StopNotice,
)
from dsbo_node.net.gen import mixing_pb2
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory, ViewDigest

MAX_CAUSE_LENGTH = 20_000  # A longer cause is cut, so that a goodbye fits into one frame.

_KINDS_BY_NUMBER = {mixing_pb2.Failure.Kind.Value(kind.name): kind for kind in ErrorKind}


def encode_peer_message(epoch: int, message: PeerMessage) -> bytes:
    frame = mixing_pb2.Frame(epoch=epoch)
    match message:
        case StopNotice():
            frame.stop_notice.SetInParent()
        case BarrierPoll():
            frame.barrier_poll.SetInParent()
        case BarrierReply(round=done):
            frame.barrier_reply.CopyFrom(mixing_pb2.BarrierReply(round=done))
        case BarrierDecision(round=done, stop=stop):
            frame.barrier_decision.CopyFrom(mixing_pb2.BarrierDecision(round=done, stop=stop))
        case PresenceReport(name=name, links=links, inventory=inventory):
            frame.presence_report.CopyFrom(mixing_pb2.PresenceReport(name=name, links=links))
            if inventory:
                frame.presence_report.inventory.CopyFrom(_encode_inventory(inventory))
        case AbsenceReport(name=name, peer=peer):
            frame.absence_report.CopyFrom(mixing_pb2.AbsenceReport(name=name, peer=peer))
    return frame.SerializeToString()


def decode_peer_message(frame: mixing_pb2.Frame) -> PeerMessage | None:
    """Return the lifecycle's message that a frame holds, or None if it holds none."""
    match frame.WhichOneof("body"):
        case "stop_notice":
            return StopNotice()
        case "barrier_poll":
            return BarrierPoll()
        case "barrier_reply":
            return BarrierReply(frame.barrier_reply.round)
        case "barrier_decision":
            return BarrierDecision(frame.barrier_decision.round, frame.barrier_decision.stop)
        case "presence_report":
            report = frame.presence_report
            inventory = None
            if report.HasField("inventory"):
                inventory = _decode_inventory(report.name, report.inventory)
            return PresenceReport(report.name, tuple(report.links), inventory)
        case "absence_report":
            return AbsenceReport(frame.absence_report.name, frame.absence_report.peer)
    return None


def encode_goodbye(ending: Ending) -> bytes:
    """Return the last frame of a link. It holds only the public form of a failure."""
    goodbye = mixing_pb2.Goodbye(status=ending.status.upper())
    if ending.failure:
        goodbye.failure.CopyFrom(_encode_failure(ending.failure.for_others()))
    return mixing_pb2.Frame(goodbye=goodbye).SerializeToString()


def decode_goodbye(goodbye: mixing_pb2.Goodbye) -> Ending:
    if goodbye.status == mixing_pb2.Goodbye.FINISHED:
        return Ending("finished")
    if goodbye.status == mixing_pb2.Goodbye.STOPPED:
        return Ending("stopped")
    failure = Failure(
        kind=_KINDS_BY_NUMBER.get(goodbye.failure.kind, ErrorKind.RUN),
        cause=goodbye.failure.cause,
        origin=goodbye.failure.origin,
        names_origin=goodbye.failure.names_origin,
        is_relayed=True,
        is_local=goodbye.failure.is_local,
    )
    return Ending.failed(failure)


def _encode_failure(failure: Failure) -> mixing_pb2.Failure:
    # The cause may hold a path that is not UTF-8, and protobuf's text must be.
    cause = failure.cause[:MAX_CAUSE_LENGTH].encode(errors="backslashreplace").decode()
    return mixing_pb2.Failure(
        kind=failure.kind.name,
        cause=cause,
        origin=failure.origin,
        names_origin=failure.names_origin,
        is_local=failure.is_local,
    )


def _encode_inventory(inventory: FolderInventory) -> mixing_pb2.FolderInventory:
    checkpoints = []
    for done, stamp in inventory.checkpoints.items():
        lineage = _encode_lineage(inventory.lineages[done]) if done in inventory.lineages else None
        checkpoints.append(mixing_pb2.Checkpoint(round=done, stamp=stamp, lineage=lineage))
    return mixing_pb2.FolderInventory(
        checkpoints=checkpoints,
        result_round=inventory.result_round,
        committed_round=inventory.committed_round,
        horizon=inventory.horizon,
        has_taken_part=inventory.has_taken_part,
        term=inventory.term,
        first_term=inventory.first_term,
        commit_term=inventory.commit_term,
        settled_round=inventory.settled_round,
        own_result_round=inventory.own_result_round,
        is_new_run=inventory.is_new_run,
    )


def _decode_inventory(name: str, inventory: mixing_pb2.FolderInventory) -> FolderInventory:
    stamps: dict[int, int | None] = {}
    lineages = {}
    for checkpoint in inventory.checkpoints:
        stamps[checkpoint.round] = checkpoint.stamp if checkpoint.HasField("stamp") else None
        if checkpoint.HasField("lineage"):
            lineages[checkpoint.round] = _decode_lineage(checkpoint.lineage)
    return FolderInventory(
        name=name,
        checkpoints=stamps,
        result_round=inventory.result_round,
        committed_round=inventory.committed_round,
        horizon=inventory.horizon,
        has_taken_part=inventory.has_taken_part,
        lineages=lineages,
        term=inventory.term,
        first_term=inventory.first_term if inventory.HasField("first_term") else None,
        commit_term=inventory.commit_term,
        settled_round=inventory.settled_round,
        own_result_round=inventory.own_result_round,
        is_new_run=inventory.is_new_run,
    )


def _encode_lineage(lineage: CheckpointLineage) -> mixing_pb2.CheckpointLineage:
    return mixing_pb2.CheckpointLineage(
        term=lineage.term,
        members=lineage.members,
        cut=[mixing_pb2.Edge(first=first, second=second) for first, second in lineage.cut],
        attempt=lineage.attempt,
        is_last=lineage.is_last,
        view_digests=[
            mixing_pb2.ViewDigest(first_round=digest.first_round, checksum=digest.checksum)
            for digest in lineage.view_digests
        ],
    )


def _decode_lineage(lineage: mixing_pb2.CheckpointLineage) -> CheckpointLineage:
    return CheckpointLineage(
        term=lineage.term,
        members=tuple(lineage.members),
        cut=tuple((edge.first, edge.second) for edge in lineage.cut),
        attempt=lineage.attempt,
        is_last=lineage.is_last,
        view_digests=tuple(
            ViewDigest(digest.first_round, digest.checksum) for digest in lineage.view_digests
        ),
    )
