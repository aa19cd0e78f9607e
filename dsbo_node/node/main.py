"""A node's life from start to exit."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

import structlog
import uvloop

from dsbo_node.ending import Ending
from dsbo_node.errors import DsboError, explained
from dsbo_node.folders import RunFolder, lock
from dsbo_node.net.refusals import log_tls_refusals
from dsbo_node.node.logs import configure_logs
from dsbo_node.node.node import Node
from dsbo_node.node.tether import Tether
from dsbo_node.plan import Plan

INTERRUPTED = 130

log = structlog.get_logger()


def run_node(plan: Plan, name: str, folder: RunFolder, tether_fd: int | None = None) -> NoReturn:
    tether = Tether(tether_fd) if tether_fd is not None else None
    # One node's SIGTERM is a crash, so that an eviction does not end the run. As PID 1 it
    # would be ignored without a handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        uvloop.run(_live(plan, name, folder, tether))
    except Exception as error:
        ending = Ending.of(explained(error, plan.source), name)
        _report(ending, tether)
        _exit(ending.exit_code)


async def _live(plan: Plan, name: str, folder: RunFolder, tether: Tether | None) -> NoReturn:
    own, is_root = folder.node(name), plan.index(name) == 0
    # The nodes of a launcher that was killed need a few seconds to go.
    with lock(own.path, patience=10 if tether else 2):
        plan.record(own.settings)
        if is_root and not tether:
            plan.record(folder.settings)
        own.private.mkdir(mode=0o700, exist_ok=True)
        configure_logs(own.log, to_terminal=not tether)
        if plan.run.tls:
            log_tls_refusals()
        node, interrupted = Node(plan, name, folder, tether), asyncio.Event()

        def interrupt() -> None:
            interrupted.set()
            node.stop()

        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
        # Slurm's warning of the time limit.
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, node.stop)
        ending = await node.run()
        log.info(ending.status, **({"cause": ending.message} if ending.cause else {}))
        if is_root and ending.status != "finished":
            with suppress(DsboError):  # the disk may be what failed
                folder.record_ending(ending.status, ending.message)
        _report(ending, tether)
        await node.leave(ending)
        stopped_here = interrupted.is_set() and ending.status == "stopped"
        _exit(INTERRUPTED if stopped_here else ending.exit_code)


def _report(ending: Ending, tether: Tether | None) -> None:
    if tether:
        tether.tell("ended", ending=asdict(ending))
    elif ending.status == "failed":
        print(f"error: {ending.message}", file=sys.stderr)


def _exit(code: int) -> NoReturn:
    """At once: gRPC's own shutdown can hang, and the engine's thread may be inside a step."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)
