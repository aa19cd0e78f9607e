"""`dsbo status` shows each node's round, or how the run has ended."""

import asyncio
import time

from dsbo_node.common.errors import RunError
from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.run_outcome import read_full_cause
from launcher.monitoring.control_client import ControlClient, NoReply, require_answers
from launcher.monitoring.status_text import describe_absent, describe_activity
from launcher.results.membership_text import describe_membership
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import format_count
from launcher.terminal.run_descriptions import describe_evaluation

FOLLOW_SECONDS = 2.0


def show_status(client: ControlClient, follow: bool) -> None:
    """Print the run's status once or, with `follow`, again and again until the run ends."""
    is_running = _print_status(client)
    while follow and is_running:
        time.sleep(FOLLOW_SECONDS)
        print(flush=True)
        try:
            is_running = _print_status(client)
        except RunError:
            print("No node answers any more.")
            return


def _print_status(client: ControlClient) -> bool:
    """Print the run's status, and return whether the run goes on."""
    if summary := client.read_summary():
        _print_ending(client, summary)
        return False
    _print_nodes(client)
    return True


def _print_ending(client: ControlClient, summary: SummaryFile) -> None:
    rounds = format_count(summary["rounds"], "round")
    print(f"The run has {summary['status']} after {rounds}.")
    if public_error := summary.get("error"):
        print(_find_full_cause(client.folder, public_error))
    else:
        print(describe_evaluation(summary["metrics"]))
    for label, text in describe_membership(summary, client.plan.graph.names):
        print(f"{label}: {text}")


def _find_full_cause(folder: RunFolder, public_error: str) -> str:
    """Return a failure's cause as a site here or the simulator has kept it, or else as shared."""
    site_copies = [folder.node(name).copy for name in folder.sites_here()]
    for each in (folder, *site_copies):
        cause = read_full_cause(each)
        if cause and cause != public_error:
            return cause
    return public_error


def _print_nodes(client: ControlClient) -> None:
    replies = asyncio.run(client.ask_status())
    width = max(len(name) for name in replies)
    for name, reply in replies.items():
        print(f"{name:<{width}}  {_describe_reply(reply)}")
    answers = require_answers(replies)
    if absent := describe_absent(answers):
        print(absent)
    evaluations = [each.latest_evaluation for each in answers if each.HasField("latest_evaluation")]
    if evaluations:
        newest = max(evaluations, key=lambda evaluation: evaluation.round)
        print(f"At round {newest.round:,}: {describe_evaluation(dict(newest.metrics))}")


def _describe_reply(reply: StatusReply | NoReply) -> str:
    if isinstance(reply, NoReply):
        return reply.cause
    return f"round {reply.round}/{reply.rounds}  {describe_activity(reply)}"
