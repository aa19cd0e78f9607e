"""`dsbo node`: a node without a launcher, which logs and reports for its own site."""

import os
from contextlib import suppress
from typing import NoReturn

from dsbo_node.environment import node_environment
from dsbo_node.errors import DsboError
from dsbo_node.events import Event
from dsbo_node.folders import RunFolder, Status
from dsbo_node.plan import Plan
from dsbo_node.requirements import require_distributable, require_tls
from dsbo_node.run_outcome import add_warnings
from launcher.sinks.launcher_warnings import LauncherWarnings
from launcher.sinks.logs import Logs
from launcher.terminal.console import Console


def start_node(plan: Plan, name: str, folder: RunFolder, is_new_run: bool = False) -> NoReturn:
    plan.index(name)
    require_distributable(plan)
    require_tls(plan)
    os.environ.update(node_environment(plan.run))
    from dsbo_node.node.main import run_node  # imports torch and gRPC, which read those variables

    run_node(plan, name, folder, observer=_Site(plan, name, folder), is_new_run=is_new_run)


class _Site:
    """The node's `NodeObserver`."""

    def __init__(self, plan: Plan, name: str, folder: RunFolder) -> None:
        self._plan, self._name, self._folder = plan, name, folder
        self._console = Console()
        self._warnings = LauncherWarnings(folder.node(name).copy, self._console)
        self._logs = Logs(plan, folder.node(name).copy, self._warnings.warn_of_store)

    def __call__(self, event: Event) -> None:
        self._warnings(event)
        self._logs(event)

    def close(self, status: Status, is_root: bool) -> None:
        self._logs.close(status)
        self._warnings.add_to_summary()
        if is_root:
            with suppress(DsboError):  # the disk may be what failed
                add_warnings(self._folder, self._warnings.own)
        if status == "finished" and self._plan.run.report:
            from launcher.report.command import write_run_report, write_site_reports

            with self._console.tolerating("no report"):
                if is_root:
                    write_run_report(self._folder)
                (path,) = write_site_reports(self._folder, [self._name])
                self._console.note(f"Report: {path}")
