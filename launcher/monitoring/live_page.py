"""This module renders the report of a run that may still be going, with each node's status."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.run_directory.layout import locate_run
from launcher.monitoring.control_client import ControlClient, NoReply, select_answers
from launcher.monitoring.status_text import describe_absent, describe_activity
from launcher.report.blocks import Block, DefinitionList, Paragraph
from launcher.report.html_renderer import render_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.run_page import build_run_page
from launcher.terminal.formatting import format_duration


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
            status.extend(_describe_nodes(ControlClient(inputs.plan, folder)))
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


def _describe_nodes(client: ControlClient) -> Iterator[Block]:
    replies = asyncio.run(client.ask_status())
    answers = select_answers(replies)
    if not answers:
        yield Paragraph("No node answers. If the run was killed, resume it.", "warning")
    elif absent := describe_absent(answers):
        yield Paragraph(absent, "warning")
    yield DefinitionList([(name, _describe_reply(reply)) for name, reply in replies.items()])


def _describe_reply(reply: StatusReply | NoReply) -> str:
    if isinstance(reply, NoReply):
        return reply.cause
    return f"round {reply.round:,}, {describe_activity(reply)}"
