"""This module starts a node as a child of the host process.

On Linux a node is a plain fork, so all nodes share one copy of torch and restart in milliseconds.
"""

import json
import os
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from dsbo_node.common.errors import DsboError
from dsbo_node.files.durable_storage import make_private_folder
from dsbo_node.lifecycle.launcher_messages import MessageDecoder, SpawnNode
from dsbo_node.node.main import run_node
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import NodeFolder, RunFolder
from launcher.backends.host import HOST_ARGUMENTS
from launcher.evaluation.job_choice import choose_job

# macOS's system libraries do not survive a fork, so there each node is a fresh interpreter.
USES_FRESH_INTERPRETERS = sys.platform != "linux" or "DSBO_NO_FORK" in os.environ
NODE_FLAG = "--node"  # This makes a fresh interpreter a node rather than a host.


@dataclass
class NodeProcess:
    """This is a running node, with the host's end of the socket to it."""

    name: str
    pid: int
    pipe: socket.socket
    decoder: MessageDecoder = field(default_factory=MessageDecoder)


@dataclass(frozen=True)
class NodeArguments:
    """A node that runs in a fresh interpreter reads these from its standard input, as JSON."""

    plan: dict[str, Any]
    name: str
    out: str
    pipe_fd: int
    is_new_run: bool


def start_node_process(
    plan: Plan, folder: RunFolder, command: SpawnNode, siblings: Iterable[NodeProcess]
) -> NodeProcess:
    """Fork a node. It closes the sockets to its `siblings`, which it inherits from the host."""
    host_end, node_end = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        try:
            host_end.close()
            for sibling in siblings:
                sibling.pipe.close()
            _become_node(plan, folder, command, pipe_fd=node_end.detach())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # The child must never return into the host's loop.
    node_end.close()
    host_end.setblocking(False)
    return NodeProcess(command.name, pid, host_end)


def run_node_from_stdin() -> NoReturn:
    """Run the node that the `NodeArguments` on standard input describe."""
    arguments = NodeArguments(**json.load(sys.stdin))
    plan = Plan.from_json(arguments.plan)
    run_node(
        plan,
        arguments.name,
        RunFolder(Path(arguments.out)),
        pipe_fd=arguments.pipe_fd,
        is_new_run=arguments.is_new_run,
        build_job=choose_job(plan),
    )


def _become_node(plan: Plan, folder: RunFolder, command: SpawnNode, pipe_fd: int) -> NoReturn:
    """Turn this fork of the host into the node."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    _redirect_standard_streams(folder.node(command.name))
    if sys.platform == "linux":
        # Under this policy a waking thread does not preempt a computing one, which means fewer
        # switches and warmer caches.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if USES_FRESH_INTERPRETERS:
        arguments = NodeArguments(
            plan=plan.to_json(),
            name=command.name,
            out=str(folder.path),
            pipe_fd=pipe_fd,
            is_new_run=command.is_new_run,
        )
        _exec_fresh_interpreter(arguments)
    run_node(
        plan,
        command.name,
        folder,
        pipe_fd=pipe_fd,
        is_new_run=command.is_new_run,
        build_job=choose_job(plan),
    )


def _redirect_standard_streams(folder: NodeFolder) -> None:
    """Detach the node from the launcher's pipes, and send what it prints to its own log."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(OSError, DsboError):  # The node itself will say what is wrong with its folder.
        make_private_folder(folder.private)
        log = os.open(folder.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)


def _exec_fresh_interpreter(arguments: NodeArguments) -> NoReturn:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the new interpreter reads it)
    file.write(json.dumps(asdict(arguments)).encode())
    file.seek(0)
    os.dup2(file.fileno(), 0)
    os.set_inheritable(arguments.pipe_fd, True)
    os.execv(sys.executable, [sys.executable, *HOST_ARGUMENTS, NODE_FLAG])
