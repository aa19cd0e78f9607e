"""This is the process of a hub. It has no rows and no state, and does not import torch."""

import asyncio
import os
import signal
import sys
import time
from typing import NoReturn

import structlog
import uvloop

from dsbo_node.common.errors import INTERRUPTED_EXIT_CODE, RunError
from dsbo_node.files.durable_storage import lock_folder, write_atomically
from dsbo_node.lifecycle import time_limits
from dsbo_node.net.hub_service import HubService
from dsbo_node.node.logs import configure_logs
from dsbo_node.node.server import NodeServer
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.owner_only_permissions import protect_node

POLL_INTERVAL = 0.5  # seconds; the last segments get as long to pass before the hub exits

log = structlog.get_logger()


def run_hub(plan: Plan, name: str, folder: RunFolder, has_launcher: bool) -> NoReturn:
    """Pass the sites' messages on, and exit when they have left or the launcher has."""
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED_EXIT_CODE))
    own = folder.node(name)
    with lock_folder(own.path, time_limits.GOODBYE_WAIT):
        protect_node(own)
        write_atomically(own.hub_marker, b"")
        configure_logs(own.log, to_terminal=not has_launcher)
        uvloop.run(_serve(plan, name, NodeServer(plan, name, own, has_launcher), has_launcher))


async def _serve(plan: Plan, name: str, server: NodeServer, has_launcher: bool) -> NoReturn:
    service = HubService(plan, name, server.authenticator)
    await server.start([service.rpc_handler()], about={"role": "hub"})
    if has_launcher:  # It holds standard input open, and writes nothing more to it.
        await asyncio.to_thread(sys.stdin.read)
    else:
        await _wait_until_sites_leave(plan, service, server)
    log.info("failed" if service.has_failed else "finished")
    if service.has_failed:
        print("error: the run has failed; the sites' logs have the cause", file=sys.stderr)
    sys.stdout.flush()
    os._exit(RunError.kind.exit_code if service.has_failed else 0)  # gRPC's clean-up can hang.


async def _wait_until_sites_leave(plan: Plan, service: HubService, server: NodeServer) -> None:
    patience = plan.run.timeouts.start
    last_seen_at = time.monotonic()
    while not service.have_all_left:
        server.show_life()
        if service.connected_sites:
            last_seen_at = time.monotonic()
        elif time.monotonic() - last_seen_at > patience:
            raise RunError(
                f"no site has been connected for {patience:g} s; start the sites, or raise "
                "timeouts.start"
            )
        await asyncio.sleep(POLL_INTERVAL)
    await asyncio.sleep(POLL_INTERVAL)
