"""`dsbo stop` stops a run at a checkpoint, and says what it has kept."""

import asyncio

from dsbo_node.common.errors import RunError
from dsbo_node.net.control_reply_encoding import decode_saved_progress
from dsbo_node.net.gen.control_pb2 import StatusReply
from launcher.monitoring.control_client import ControlClient, require_answers, select_answers
from launcher.monitoring.status_text import describe_phase

POLL_SECONDS = 0.2


def stop_run(client: ControlClient) -> None:
    if summary := client.read_summary():
        print(f"The run has already {summary['status']}.")
        return
    answers = asyncio.run(_stop_and_wait(client))
    # Only a member knows what the run has kept, so a member's answer is preferred.
    members = [each for each in answers if each.name not in each.absent and not each.wait_reason]
    answer = members[0] if members else answers[0]
    if answer.phase == StatusReply.FAILED:
        raise RunError(f"the run failed before it could stop; see the log of {answer.name}")
    saved = decode_saved_progress(answer.saved)
    print(f"The run has {describe_phase(answer)}. {saved.describe()}")
    if answer.phase == StatusReply.STOPPED:
        print("Resume with `dsbo run --resume`, or start the nodes again.")


async def _stop_and_wait(client: ControlClient) -> list[StatusReply]:
    """Stop the nodes that answer, and return their last replies once none answers any more."""
    names = [answer.name for answer in require_answers(await client.ask_status())]
    print("Stopping at a checkpoint, once the round is over.", flush=True)
    replies = await client.stop(names)
    while select_answers(await client.ask_status(names)):
        await asyncio.sleep(POLL_SECONDS)
    return require_answers(replies)
