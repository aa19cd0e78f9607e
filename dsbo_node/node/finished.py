"""Tells a node that was left out that the run has finished, where nodes share the run directory."""

import asyncio
from contextlib import suppress

from dsbo_node.errors import InputError
from dsbo_node.folders import RunFolder
from dsbo_node.lifecycle.vocabulary import FinishedElsewhere
from dsbo_node.node.conductor import Conductor
from dsbo_node.plan import Plan
from dsbo_node.resuming import continuing
from dsbo_node.storage import read_json

BETWEEN_LOOKS = 1.0  # seconds


def final_members(plan: Plan, folder: RunFolder) -> list[str] | None:
    """Return the members that have finished this very run in the folder, or None if none have."""
    with suppress(InputError):  # the folder holds another run, or damaged files
        summary = read_json(folder.summary) or {}
        # A launcher stores a longer run's settings before its nodes remove the earlier summary.
        is_at_end = summary.get("reason") or summary.get("rounds") == plan.run.algorithm.rounds
        if summary.get("status") == "finished" and is_at_end:
            stored = Plan.stored_in(folder)
            if continuing(plan, folder.settings).shared_settings() == stored.shared_settings():
                return list(summary.get("members", stored.graph.names))
    return None


async def watch_for_finish(plan: Plan, folder: RunFolder, conductor: Conductor) -> None:
    """Keep looking, because a node that was frozen or cut off has heard nobody's goodbye."""
    while True:
        await asyncio.sleep(BETWEEN_LOOKS)
        if conductor.lifecycle.wait or conductor.lifecycle.is_absent:
            members = await asyncio.to_thread(final_members, plan, folder)
            # Without `absence` the other members need this one, so it must wait for them.
            if members and (plan.run.absence or conductor.name not in members):
                conductor.tell(FinishedElsewhere(str(folder.path)))
