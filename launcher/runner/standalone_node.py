"""`dsbo node` runs one node without a launcher, and logs and reports for that node's site."""

import os
from contextlib import suppress
from typing import NoReturn

from dsbo_node.common.errors import DsboError
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.common.local_rank import LOCAL_RANK
from dsbo_node.lifecycle.engine_events import Event
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_distributable, require_tls
from dsbo_node.run_directory.layout import RunFolder, Status
from dsbo_node.run_directory.run_outcome import add_warnings
from launcher.evaluation.job_choice import choose_job
from launcher.provisioning.node_environment import node_environment
from launcher.provisioning.placement import find_local_rank
from launcher.results.result import Result
from launcher.results.summary_text import describe_result
from launcher.sinks.launcher_warnings import LauncherWarningRecorder
from launcher.sinks.metrics_logging import MetricsLoggingSink
from launcher.terminal.console import Console


def run_standalone_node(plan: Plan, name: str, folder: RunFolder, is_new_run: bool) -> NoReturn:
    """Run the node in this process, which exits when the run has ended."""
    is_hub = plan.is_hub(name)
    require_distributable(plan)
    require_tls(plan)
    os.environ.update(node_environment(plan.run))
    # These import gRPC and torch, which read those variables as they load.
    if is_hub:
        from dsbo_node.node.hub import run_hub

        run_hub(plan, name, folder, has_launcher=False)
    os.environ.setdefault(LOCAL_RANK, str(find_local_rank(plan.run.topology, name)))
    with without_garbage_collection():
        from dsbo_node.node.main import run_node

    observer = _StandaloneNodeObserver(plan, name, folder)
    run_node(
        plan, name, folder, observer=observer, is_new_run=is_new_run, build_job=choose_job(plan)
    )


class _StandaloneNodeObserver:
    """This `NodeObserver` does for one site what a launcher would: log, sum up and report."""

    def __init__(self, plan: Plan, name: str, folder: RunFolder) -> None:
        self._plan = plan
        self._name = name
        self._folder = folder
        self._console = Console()
        own_copy = folder.node(name).copy
        self._warnings = LauncherWarningRecorder(own_copy, self._console)
        self._logging = MetricsLoggingSink(plan, own_copy, self._warnings.warn_of_failed_store)

    def __call__(self, event: Event) -> None:
        self._warnings(event)
        self._logging(event)

    def close(self, status: Status, is_root: bool) -> None:
        self._logging.close(status)
        self._warnings.add_to_summary()
        if is_root:
            with suppress(DsboError):  # The disk may be what failed.
                add_warnings(self._folder, self._warnings.own_messages)
        # A node that has missed the end of the run has no summary of it.
        own_copy = self._folder.node(self._name).copy
        if status != "failed" and own_copy.status == status:
            self._console.note(describe_result(Result(own_copy.path), self._plan))
        if status == "finished" and self._plan.run.report:
            self._write_reports(is_root)

    def _write_reports(self, is_root: bool) -> None:
        # A node should not wait for the report's libraries before it starts.
        from launcher.report.writer import write_run_report, write_site_reports

        with self._console.warn_on_error("no report"):
            if is_root:
                write_run_report(self._folder)
            (path,) = write_site_reports(self._folder, [self._name])
            self._console.note(f"Report: {path}")
