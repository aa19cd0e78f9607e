"""A node learns here from files that its run has finished, when no neighbour is left to say so."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.lifecycle.inputs import FinishedElsewhere, OutputStatus
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.resuming import plan_for_resuming
from dsbo_node.run_directory.layout import RunFolder

POLL_INTERVAL = 1.0  # seconds


@dataclass(frozen=True)
class FinishMarker:
    """This file of a node says where the final outputs are known to have been written.

    It counts only for the end that `plan` sets, and so not once the run is given more rounds.
    """

    path: Path
    plan: Plan

    def read(self) -> OutputStatus:
        with suppress(InputError):  # Without the file, the node only has to ask its neighbours.
            stored = read_json(self.path) or {}
            if stored.get("schedule") == self.plan.shared_settings():
                status: OutputStatus = stored["written"]
                return status
        return "nowhere"

    def write(self, status: OutputStatus) -> None:
        write_json(self.path, {"schedule": self.plan.shared_settings(), "written": status})


def read_final_members(plan: Plan, folder: RunFolder) -> list[str] | None:
    """Return the members that have finished this very run in the folder, or None if none have."""
    with suppress(InputError):  # The folder holds another run, or damaged files.
        summary = read_json(folder.summary) or {}
        # A launcher stores a longer run's settings before its nodes remove the earlier summary.
        is_at_end = summary.get("reason") or summary.get("rounds") == plan.run.algorithm.rounds
        if summary.get("status") == "finished" and is_at_end:
            stored = Plan.stored_in(folder)
            if (
                plan_for_resuming(plan, folder.settings).shared_settings()
                == stored.shared_settings()
            ):
                return list(summary.get("members", stored.graph.names))
    return None


async def watch_for_finish(plan: Plan, folder: RunFolder, driver: LifecycleDriver) -> None:
    """Tell the lifecycle if the others finish in a shared run directory, until cancelled.

    A node that was frozen or cut off at the end has heard nobody's goodbye.
    """
    while True:
        await asyncio.sleep(POLL_INTERVAL)
        if driver.lifecycle.wait or driver.lifecycle.is_absent:
            members = await asyncio.to_thread(read_final_members, plan, folder)
            # Without `absence` the other members need this one, so it must wait for them.
            if members and (plan.run.absence or driver.name not in members):
                driver.notify(FinishedElsewhere(str(folder.path)))
