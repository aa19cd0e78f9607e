"""This module puts the nodes' status replies into words."""

from collections.abc import Sequence

from dsbo_node.common.errors import join_limited
from dsbo_node.net.gen.control_pb2 import StatusReply


def describe_phase(reply: StatusReply) -> str:
    return StatusReply.Phase.Name(reply.phase).lower()


def describe_activity(reply: StatusReply) -> str:
    """Name the node's phase, and say what or whom it waits for."""
    phase = describe_phase(reply)
    if reply.wait_reason:
        return f"{phase}: {reply.wait_reason}"
    if reply.waiting_for:
        return f"{phase}, waiting for {', '.join(reply.waiting_for)}"
    return phase


def describe_absent(answers: Sequence[StatusReply]) -> str | None:
    """Say which nodes are absent, if any, as the node that is furthest on knows it."""
    furthest = max(answers, key=lambda reply: (reply.phase == StatusReply.RUNNING, reply.round))
    if not furthest.absent:
        return None
    return f"The run goes on without {join_limited(furthest.absent, 12)}."
