"""This is the entry point of a node's process, which takes it from its start to its exit."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn, Protocol

import structlog
import uvloop

from dsbo_node.common.errors import INTERRUPTED_EXIT_CODE, DsboError
from dsbo_node.engine.job import JobFactory
from dsbo_node.engine.state.checkpoint_folder import CheckpointFolder
from dsbo_node.files.durable_storage import lock_folder
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import Event
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.inputs import FreshStartConfirmed, StopRequested
from dsbo_node.lifecycle.launcher_messages import NodeEnded
from dsbo_node.migrations.run_directory import remove_revealing_report
from dsbo_node.node.finished_run import read_final_members, watch_for_finish
from dsbo_node.node.launcher_pipe import LauncherPipe
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.node.logs import configure_logs, log_ending
from dsbo_node.node.node import Node
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.resuming import plan_for_resuming
from dsbo_node.run_directory.layout import FAILURE, LEDGER, RESULT, NodeFolder, RunFolder, Status
from dsbo_node.run_directory.owner_only_permissions import protect_node
from dsbo_node.run_directory.run_outcome import add_warnings, record_ending, record_full_cause
from dsbo_node.run_directory.warning_log import lasting_shared_warnings
from dsbo_node.user_code.trust_store import remember_code

log = structlog.get_logger()


class NodeObserver(Protocol):
    """An observer is a sink of the engine's events that is also told how the run has ended."""

    def __call__(self, event: Event, /) -> None: ...

    def close(self, status: Status, is_root: bool) -> None:
        """Finish up. The node has left its neighbours, so this may take its time."""


def run_node(
    plan: Plan,
    name: str,
    folder: RunFolder,
    pipe_fd: int | None = None,
    observer: NodeObserver | None = None,
    is_new_run: bool = False,
    build_job: JobFactory | None = None,
) -> NoReturn:
    """Run one node in this process, and exit when the run has ended for it.

    Args:
        plan: The run.
        name: The node to be.
        folder: The run directory.
        pipe_fd: The socket to a launcher's host process, if a launcher has started the node.
        observer: What a node that was started by hand has in place of a launcher.
        is_new_run: Whether the operator says that no node holds a round of this run yet.
        build_job: Builds the work that the node does in place of training, if there is any.
    """
    pipe = LauncherPipe(pipe_fd) if pipe_fd is not None else None
    # A SIGTERM for one node counts as a crash, so that an eviction does not end the whole run. The
    # handler is needed because a process with id 1 would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        uvloop.run(_main(plan, name, folder, pipe, observer, is_new_run, build_job))
    except Exception as error:
        failure = Failure.from_exception(error, plan, name)
        if pipe:  # Under a launcher, standard error is the node's log.
            print(f"error: {failure.message}", file=sys.stderr)
        _report_ending(Ending.failed(failure), pipe)
        _exit_at_once(failure.kind.exit_code)


async def _main(
    plan: Plan,
    name: str,
    folder: RunFolder,
    pipe: LauncherPipe | None,
    observer: NodeObserver | None,
    is_new_run: bool,
    build_job: JobFactory | None,
) -> NoReturn:
    own = folder.node(name)
    # Without a launcher, the first node looks after the files at the top of the run directory.
    top = folder if plan.index(name) == 0 and not pipe else None
    with lock_folder(own.path, time_limits.FOLDER_LOCK_WAIT if pipe else time_limits.GOODBYE_WAIT):
        plan = _reconcile_with_stored_plan(plan, own, top)
        protect_node(own)
        if top:
            remove_revealing_report(top.path)
        configure_logs(own.log, to_terminal=not pipe)
        may_miss_the_end = plan.is_elastic and not pipe  # A launcher ends its nodes itself.
        final_members = read_final_members(plan, folder) if may_miss_the_end else None
        if final_members and name not in final_members:
            log.info(f"the run has finished without {name}; the result is in {folder.path}")
            _exit_at_once(0)

        node = Node(plan, name, folder, pipe, observer, build_job)
        interrupted = _handle_signals(node.driver)
        if is_new_run:
            node.driver.notify(FreshStartConfirmed())
        watcher = None
        if may_miss_the_end:
            watcher = asyncio.create_task(watch_for_finish(plan, folder, node.driver))
        ending = await node.run()
        if watcher:
            watcher.cancel()

        log_ending(ending, has_checkpoints=not plan.is_evaluation)
        is_root = node.driver.lifecycle.is_root and not node.driver.lifecycle.wait
        with suppress(DsboError):  # The disk may be what has failed.
            _record_ending(ending, own, folder if is_root else None)
        _report_ending(ending, pipe)
        await node.leave(ending)
        if observer:
            observer.close(ending.status, is_root)
        was_stopped_here = interrupted.is_set() and ending.status == "stopped"
        _exit_at_once(INTERRUPTED_EXIT_CODE if was_stopped_here else ending.exit_code)


def _handle_signals(driver: LifecycleDriver) -> asyncio.Event:
    """Turn signals into requests to stop, and return an event that the first Ctrl-C sets."""
    interrupted = asyncio.Event()

    def on_interrupt() -> None:
        driver.notify(StopRequested(at_once=interrupted.is_set()))
        interrupted.set()

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, on_interrupt)
    # Slurm sends this one as a warning before its time limit.
    loop.add_signal_handler(signal.SIGUSR1, driver.notify, StopRequested())
    return interrupted


def _reconcile_with_stored_plan(plan: Plan, own: NodeFolder, top: RunFolder | None) -> Plan:
    """Return the plan as it goes on from the stored settings, and store it where there are none.

    Stored settings bind only a folder that holds work. They are updated once the run goes on.
    """
    has_spent_privacy = (own.private / LEDGER).exists()
    has_checkpoints = any(CheckpointFolder(own.private).rounds())
    has_work = has_spent_privacy or has_checkpoints or (own.path / RESULT).exists()
    paths = [own.settings, top.settings] if top else [own.settings]
    binding = [path for path in paths if has_work or (path.parent / RESULT).exists()]
    for path in binding:
        plan = plan_for_resuming(plan, path)
    for path in paths:
        if path not in binding or not path.exists():
            plan.record(path)
    plan.identity()  # This reads the user's files now, before they can change under the run.
    remember_code(plan.run)
    return plan


def _record_ending(ending: Ending, own: NodeFolder, top: RunFolder | None) -> None:
    """Write the summary of a run that has ended early, and a cause that must stay at this site."""
    if ending.status != "finished" and not ending.is_local_failure:
        for folder in filter(None, [own.copy, top]):
            had_no_final_summary = folder.status in (None, "failed")
            record_ending(folder, ending.status, ending.public_error)
            if had_no_final_summary:
                add_warnings(folder, lasting_shared_warnings(own.private))
        (own.private / FAILURE).unlink(missing_ok=True)  # It told of an earlier failure.
    if ending.failure and not ending.failure.is_public:
        record_full_cause(own.copy, ending.failure.message)


def _report_ending(ending: Ending, pipe: LauncherPipe | None) -> None:
    if pipe:
        pipe.send(NodeEnded(ending))
    elif ending.failure:
        print(f"error: {ending.failure.message}", file=sys.stderr)


def _exit_at_once(code: int) -> NoReturn:
    """Exit without any clean-up, since gRPC's can hang and the engine may be inside a step."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)
