"""What SSH and Slurm share: check every host, give out addresses, and set up TLS."""

import queue
import shutil
import time
from collections.abc import Sequence
from importlib.metadata import version

from dsbo_node.config.addresses import join_address
from dsbo_node.errors import InputError, some
from dsbo_node.messages import (
    Hello,
    HostLost,
    Message,
    PrepareRun,
    ProbeHost,
    ProbeResult,
)
from dsbo_node.plan import Plan
from launcher.backends.host_pipe import HostPipe
from launcher.backends.local import Backend
from launcher.provisioning.certificates import ensure_tls
from launcher.provisioning.node_files import data_paths

ANSWER_DEADLINE = 180.0  # seconds; a cold import of torch over NFS is slow
# Python exits with 1 if it lacks a module, and with 2 if it is too old for an option. A shell exits
# with 126 or 127 if it cannot run a program. ssh's own failures give 255.
_CANNOT_START_PYTHON = (1, 2, 126, 127)


class RemoteBackend(Backend):
    """Starts no node until every host has answered that it can run its own."""

    program: str
    closing_patience = 5.0

    def place(self) -> dict[str, list[str]]:
        """The nodes of each host."""
        raise NotImplementedError

    def command(self, host: str, nodes: Sequence[str]) -> list[str]:
        """Runs a host process there."""
        raise NotImplementedError

    def network_name(self, host: str) -> str:
        return host

    def preparation_for(self, host: HostPipe) -> PrepareRun:
        """Tells a host the plan, and where to work."""
        return PrepareRun(self.plan.to_json(), str(self.folder.path.absolute()))

    def start(self) -> None:
        if not shutil.which(self.program):
            raise InputError(f"this backend needs `{self.program}`, which is not on the PATH")
        # TLS first, because the hosts' environment depends on it.
        tls = ensure_tls(self.plan, self.folder.path)
        self.plan = self.plan.with_settings(tls=tls)
        for label, nodes in self.place().items():
            host = self._open(label, self.command(label, nodes), nodes)
            host.tell(ProbeHost(data_paths(self.plan, nodes), len(nodes)))
        answers = self._hear_from_all()
        settings = self.plan.to_json()
        for host in self.hosts:
            for name, port in zip(host.nodes, answers[host.nodes[0]].ports, strict=True):
                node = settings["run"]["topology"]["nodes"][name]
                if node["inbound"] and "address" not in node:
                    node["address"] = join_address(self.network_name(host.label), port)
        self.plan = Plan.from_json(settings)
        self.plan.record(self.folder.settings)  # so that `dsbo status` finds the nodes
        for host in self.hosts:
            host.tell(self.preparation_for(host))

    def _hear_from_all(self) -> dict[str, ProbeResult]:
        waiting = {host.nodes[0]: host for host in self.hosts}
        answers, faults, deadline = {}, {}, time.monotonic() + ANSWER_DEADLINE
        while waiting and (left := deadline - time.monotonic()) > 0 and not self.interrupts.count:
            try:
                report = self.reports.get(timeout=min(left, 0.1))
            except queue.Empty:
                continue
            if host := waiting.get(report.node):
                if fault := _fault(report.message):
                    faults[host.label] = fault
                    del waiting[report.node]
                elif isinstance(report.message, ProbeResult):
                    answers[report.node] = report.message
                    del waiting[report.node]
        if self.interrupts.count:
            raise KeyboardInterrupt
        faults |= {host.label: "it does not answer" for host in waiting.values()}
        if faults:
            lines = (
                f"\n  {host.label}: {faults[host.label]}"
                for host in self.hosts
                if host.label in faults
            )
            raise InputError(f"nothing was started, because of these hosts:{''.join(lines)}")
        return answers


def _fault(message: Message) -> str | None:
    match message:
        case HostLost(last_error_line=line, exit_code=code) if code in _CANNOT_START_PYTHON:
            return f"{line}; if it is missing, install dsbo there, or name its Python as ssh.python"
        case HostLost(last_error_line=line):
            return line
        case Hello(version=theirs) if theirs != version("dsbo"):
            return f"it has dsbo {theirs} and this machine {version('dsbo')}; install the same"
        case ProbeResult(missing_paths=[_, *_] as paths):
            return f"no file {some(paths)}; data is never copied, so put it there"
    return None
