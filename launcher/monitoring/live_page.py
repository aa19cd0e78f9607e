"""This module renders the report of a run that may still be going, with each node's status."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

from dsbo_node.files.durable_storage import read_json
from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.run_directory.layout import locate_run
from launcher.monitoring.control_client import ControlClient, NoReply, NoReplyKind, select_answers
from launcher.monitoring.status_text import describe_absent, describe_activity
from launcher.report.blocks import Block, DefinitionList, Paragraph
from launcher.report.html_renderer import render_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.run_page import build_run_page
from launcher.terminal.formatting import format_duration

# A node that has not come up this long after the run's start counts as one that does not answer.
LONGEST_START_SECONDS = 120.0


def render_live_page(path: Path) -> bytes:
    """Render the shared page, or a site's own if `path` is its folder or holds no other site."""
    folder, site = locate_run(path)
    inputs = ReportInputs.read(folder)
    sites_here = folder.sites_here()
    if not site and len(sites_here) == 1:
        site = sites_here[0]
    status: list[Block] = []
    if not inputs.summary:
        status.append(Paragraph(_describe_last_evaluation(inputs), "lead"))
        if not folder.is_simulated:
            status.extend(_describe_nodes(ControlClient(inputs.plan, folder), inputs))
    return render_page(build_run_page(inputs, site, status), is_live=True)


def _describe_last_evaluation(inputs: ReportInputs) -> str:
    if not inputs.final_metrics:
        return "Nothing has been evaluated yet."
    rounds = inputs.plan.run.algorithm.rounds
    seconds_ago = max(time.time() - inputs.shared_files.metrics.stat().st_mtime, 1)
    return (
        f"The last evaluation was of round {inputs.final_metrics['round']:,} of {rounds:,}, "
        f"{format_duration(round(seconds_ago))} ago."
    )


def _describe_nodes(client: ControlClient, inputs: ReportInputs) -> Iterator[Block]:
    # This comes first, because a node may come up while the others are asked.
    starting = _find_starting_nodes(inputs)
    replies = asyncio.run(client.ask_status())
    if answers := select_answers(replies):
        if absent := describe_absent(answers):
            yield Paragraph(absent, "warning")
    elif starting:
        yield Paragraph("The nodes are starting.")
    else:
        yield Paragraph("No node answers. If the run was killed, resume it.", "warning")
    lines = []
    for name, reply in replies.items():
        text = _describe_reply(reply, is_starting=name in starting)
        if restarts := (read_json(inputs.folder.node(name).card) or {}).get("restarts"):
            times = "once" if restarts == 1 else f"{restarts:,} times"
            text += f"; it has died and was restarted {times}"
        lines.append((name, text))
    yield DefinitionList(lines)


def _find_starting_nodes(inputs: ReportInputs) -> set[str]:
    """Return the nodes that have given no sign of life since the run was started a moment ago.

    Each start or resume writes run.json, and a node that is up keeps touching its node.json.
    """
    started_at = max(
        _read_change_time(each.settings) for each in (inputs.folder, inputs.shared_files)
    )
    has_evaluated = _read_change_time(inputs.shared_files.metrics) > started_at
    if has_evaluated or time.time() - started_at > LONGEST_START_SECONDS:
        return set()
    return {
        name
        for name in inputs.plan.graph.names
        if _read_change_time(inputs.folder.node(name).card) < started_at
    }


def _read_change_time(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _describe_reply(reply: StatusReply | NoReply, is_starting: bool) -> str:
    if isinstance(reply, StatusReply):
        return f"round {reply.round:,}, {describe_activity(reply)}"
    if is_starting and reply.kind == NoReplyKind.NOT_RUNNING:
        return "not up yet"
    return reply.cause
