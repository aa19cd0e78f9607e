"""This module has the base class of every backend that runs real node processes."""

import queue
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from dsbo_node.lifecycle.supervisor import HostMessageReceived
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from launcher.backends.host_connection import HostConnection
from launcher.provisioning.node_environment import node_environment
from launcher.terminal.interrupts import InterruptCounter


class Backend(ABC):
    """This class starts the host processes of a run, and ends them when its `with` block is left.

    Attributes:
        shares_folder: Whether the nodes write into the launcher's own run directory.
        close_timeout: The seconds that a host process gets to exit before it is killed.
        hosts: The connection to each host process that has been started.
        reports: The queue on which the messages of all hosts arrive.
        root: The run's first member, whose host has the files at the top of the run directory.
    """

    shares_folder = True
    close_timeout = 1.0

    def __init__(self, plan: Plan, folder: RunFolder, interrupts: InterruptCounter) -> None:
        self.plan = plan
        self.folder = folder
        self.interrupts = interrupts
        self.hosts: list[HostConnection] = []
        self.reports: queue.SimpleQueue[HostMessageReceived] = queue.SimpleQueue()
        self.root = plan.graph.names[0]

    @abstractmethod
    def start_hosts(self) -> None:
        """Start every host process and give it the plan. The coordinator then starts the nodes."""

    def fetch_outputs(self) -> None:  # noqa: B027 (a backend that shares the folder has none)
        """Bring the nodes' public files into the launcher's run directory, after the run."""

    def _start_host(
        self, label: str, command: Sequence[str], nodes: Sequence[str]
    ) -> HostConnection:
        host = HostConnection(
            label=label,
            command=command,
            nodes=nodes,
            reports=self.reports,
            environment=node_environment(self.plan.run),
        )
        self.hosts.append(host)
        return host

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # All hosts are asked first, so that they exit at the same time.
        for host in self.hosts:
            host.request_exit()
        for host in self.hosts:
            host.wait_or_kill(self.close_timeout)
