"""A node's life from start to exit."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn, Protocol

import structlog
import uvloop

from dsbo_node.engine.saving.checkpoints import Checkpoints
from dsbo_node.errors import INTERRUPTED, DsboError
from dsbo_node.events import Event
from dsbo_node.folders import FAILURE, LEDGER, RESULT, NodeFolder, RunFolder, Status
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import ending_after
from dsbo_node.lifecycle.vocabulary import RunIsNew, StopAsked
from dsbo_node.messages import Ended
from dsbo_node.net.refusals import log_tls_refusals
from dsbo_node.node.finished import final_members, watch_for_finish
from dsbo_node.node.launcher_pipe import LauncherPipe
from dsbo_node.node.logs import configure_logs
from dsbo_node.node.node import Node
from dsbo_node.plan import Plan
from dsbo_node.private_files import protect_node, remove_revealing_report
from dsbo_node.resuming import continuing
from dsbo_node.storage import lock
from dsbo_node.trusted_code import remember_code
from dsbo_node.warning_log import lasting_shared_warnings

log = structlog.get_logger()


class Observer(Protocol):
    """A sink of the engine's events that is also told how the run has ended."""

    def __call__(self, event: Event, /) -> None: ...

    def close(self, status: Status, is_root: bool) -> None:
        """The node has left its neighbours, so this may take its time."""


def run_node(
    plan: Plan,
    name: str,
    folder: RunFolder,
    pipe_fd: int | None = None,
    observer: Observer | None = None,
    is_new_run: bool = False,
) -> NoReturn:
    pipe = LauncherPipe(pipe_fd) if pipe_fd is not None else None
    # One node's SIGTERM is a crash, so that an eviction does not end the run. As PID 1 it
    # would be ignored without a handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        uvloop.run(_live(plan, name, folder, pipe, observer, is_new_run))
    except Exception as error:
        ending = ending_after(error, plan, name)
        if pipe:  # standard error is then the node's log
            print(f"error: {ending.message}", file=sys.stderr)
        _report(ending, pipe)
        _exit(ending.exit_code)


async def _live(
    plan: Plan,
    name: str,
    folder: RunFolder,
    pipe: LauncherPipe | None,
    observer: Observer | None,
    is_new_run: bool,
) -> NoReturn:
    own, keeps_books = folder.node(name), plan.index(name) == 0 and not pipe
    with lock(own.path, times.FOR_ORPHANS if pipe else times.PARTING):
        plan = _settle_plan(plan, own, folder if keeps_books else None)
        protect_node(own)
        if keeps_books:
            remove_revealing_report(folder)
        configure_logs(own.log, to_terminal=not pipe)
        may_miss_the_end = plan.is_elastic and not pipe  # a launcher ends its nodes itself
        if may_miss_the_end and name not in (final_members(plan, folder) or [name]):
            log.info(f"the run has finished without {name}; the result is in {folder.path}")
            _exit(0)
        give_back_stderr = log_tls_refusals() if plan.run.tls else None
        node, interrupted = Node(plan, name, folder, pipe, observer), asyncio.Event()

        def interrupt() -> None:
            node.conductor.tell(StopAsked(at_once=interrupted.is_set()))
            interrupted.set()

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, interrupt)
        loop.add_signal_handler(signal.SIGUSR1, node.conductor.tell, StopAsked())  # Slurm's warning
        if is_new_run:
            node.conductor.tell(RunIsNew())
        watcher = None
        if may_miss_the_end:
            watcher = asyncio.create_task(watch_for_finish(plan, folder, node.conductor))
        ending = await node.run()
        if watcher:
            watcher.cancel()
        details = {"cause": ending.message} if ending.cause else {"kept": ending.kept.describe()}
        log.info(ending.status, **details)
        is_root = node.conductor.lifecycle.is_root and not node.conductor.lifecycle.wait
        with suppress(DsboError):  # the disk may be what failed
            if ending.status != "finished" and not ending.contained:
                _record_early_ending(ending, own, folder if is_root else None)
            if ending.censored:
                own.copy.record_full_cause(ending.message)
        _report(ending, pipe)
        await node.leave(ending)
        if give_back_stderr:
            give_back_stderr()
        if observer:
            observer.close(ending.status, is_root)
        stopped_here = interrupted.is_set() and ending.status == "stopped"
        _exit(INTERRUPTED if stopped_here else ending.exit_code)


def _settle_plan(plan: Plan, own: NodeFolder, top: RunFolder | None) -> Plan:
    """Stored settings bind only a folder that holds work. They are updated once the run goes on."""
    has_spent = (own.private / LEDGER).exists()
    has_work = has_spent or any(Checkpoints(own.private).rounds()) or (own.path / RESULT).exists()
    paths = [own.settings, *([top.settings] if top else [])]
    for path in paths:
        if has_work or (path.parent / RESULT).exists():
            plan = continuing(plan, path)
    for path in paths:
        if not path.exists() or not (has_work or (path.parent / RESULT).exists()):
            plan.record(path)
    plan.identity()  # read now, before the user's files can change under the running code
    remember_code(plan.run)
    return plan


def _record_early_ending(ending: Ending, own: NodeFolder, top: RunFolder | None) -> None:
    for folder in filter(None, [own.copy, top]):
        was_open = folder.status in (None, "failed")
        folder.record_ending(ending.status, ending.for_others().message)
        if was_open:
            folder.add_warnings(lasting_shared_warnings(own.private))
    (own.private / FAILURE).unlink(missing_ok=True)  # of an earlier failure


def _report(ending: Ending, pipe: LauncherPipe | None) -> None:
    if pipe:
        pipe.tell(Ended(ending))
    elif ending.status == "failed":
        print(f"error: {ending.message}", file=sys.stderr)


def _exit(code: int) -> NoReturn:
    """At once: gRPC's own shutdown can hang, and the engine's thread may be inside a step."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)
