"""`dsbo status` and `dsbo stop`."""

import asyncio
import time

from dsbo_node.errors import RunError
from dsbo_node.net.control_messages import decode_saved_progress
from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.run_outcome import read_full_cause
from launcher import formatting
from launcher.facts import presence_facts
from launcher.monitoring.control_client import (
    LiveRun,
    NoReply,
    describe_absent,
    describe_activity,
    describe_phase,
    require_answers,
)

FOLLOW_PAUSE = 2.0


def show_status(live: LiveRun, follow: bool) -> None:
    running = _show_once(live)
    while follow and running:
        time.sleep(FOLLOW_PAUSE)
        print(flush=True)
        try:
            running = _show_once(live)
        except RunError:
            print("No node answers any more.")
            return


def _show_once(live: LiveRun) -> bool:
    """Whether the run goes on."""
    if summary := live.summary:
        rounds = formatting.counted(summary["rounds"], "round")
        print(f"The run has {summary['status']} after {rounds}.")
        print(_full_cause(live) or summary.get("error") or formatting.headline(summary["metrics"]))
        for label, text in presence_facts(summary, live.plan.graph.names):
            print(f"{label}: {text}")
        return False
    replies = asyncio.run(live.ask("Status"))
    width = max(map(len, replies))
    for name, reply in replies.items():
        print(f"{name:<{width}}  {_describe(reply)}")
    answers = require_answers(replies)
    if absent := describe_absent(answers):
        print(absent)
    evaluations = [r.latest_evaluation for r in answers if r.HasField("latest_evaluation")]
    if evaluations:
        newest = max(evaluations, key=lambda evaluation: evaluation.round)
        print(f"At round {newest.round:,}: {formatting.headline(dict(newest.metrics))}")
    return True


def _full_cause(live: LiveRun) -> str | None:
    """Return the cause of a failure as a site here, or the simulator, has kept it."""
    if (public := (live.summary or {}).get("error")) is None:
        return None
    folders = [live.folder, *(live.folder.node(name).copy for name in live.folder.sites_here())]
    causes = (read_full_cause(folder) for folder in folders)
    return next((cause for cause in causes if cause and cause != public), None)


def _describe(reply: StatusReply | NoReply) -> str:
    if isinstance(reply, NoReply):
        return reply.cause
    return f"round {reply.round}/{reply.rounds}  {describe_activity(reply)}"


def stop(live: LiveRun) -> None:
    async def stop_and_wait() -> list[StatusReply]:
        names = [reply.name for reply in require_answers(await live.ask("Status"))]
        print("Stopping at a checkpoint, once the round is over.", flush=True)
        replies = await live.ask("Stop", names)
        while any(isinstance(r, StatusReply) for r in (await live.ask("Status", names)).values()):
            await asyncio.sleep(0.2)
        return require_answers(replies)

    if summary := live.summary:
        print(f"The run has already {summary['status']}.")
        return
    # Only a member knows what the run has kept.
    last = min(
        asyncio.run(stop_and_wait()), key=lambda r: r.name in r.absent or bool(r.wait_reason)
    )
    if last.phase == StatusReply.FAILED:
        raise RunError(f"the run failed before it could stop; see the log of {last.name}")
    print(f"The run has {describe_phase(last)}. {decode_saved_progress(last.saved).describe()}")
    if last.phase == StatusReply.STOPPED:
        print("Resume with `dsbo run --resume`, or start the nodes again.")
