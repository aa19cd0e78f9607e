"""The `local` backend, which the others build on."""

import queue
import sys
from collections.abc import Sequence
from typing import Self

from dsbo_node.environment import node_environment
from dsbo_node.folders import RunFolder
from dsbo_node.lifecycle.supervisor import HostReport
from dsbo_node.messages import PrepareRun
from dsbo_node.plan import Plan
from dsbo_node.requirements import require_tls
from launcher.backends.host_pipe import HOST_ARGUMENTS, HostPipe
from launcher.terminal.interrupts import InterruptCounter


class Backend:
    """All nodes under one host process on this machine. Other backends change where hosts run."""

    shares_folder = True
    closing_patience = 1.0

    def __init__(self, plan: Plan, folder: RunFolder, interrupts: InterruptCounter) -> None:
        self.plan, self.folder, self.interrupts = plan, folder, interrupts
        self.reports: queue.SimpleQueue[HostReport] = queue.SimpleQueue()
        self.root = plan.graph.names[0]  # the first member, whose host has the run's top files
        self.hosts: list[HostPipe] = []

    def start(self) -> None:
        require_tls(self.plan)
        host = self._open("this machine", [sys.executable, *HOST_ARGUMENTS], self.plan.graph.names)
        host.tell(PrepareRun(self.plan.to_json(), str(self.folder.path.absolute())))

    def collect(self) -> None:
        """Bring the nodes' output into the run directory."""

    def _open(self, label: str, command: Sequence[str], nodes: Sequence[str]) -> HostPipe:
        environment = node_environment(self.plan.run)
        self.hosts.append(HostPipe(label, command, nodes, self.reports, environment))
        return self.hosts[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for host in self.hosts:
            host.dismiss()
        for host in self.hosts:
            host.close(self.closing_patience)
