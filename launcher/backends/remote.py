"""SSH and Slurm share this start-up, which sets up TLS, checks hosts, and gives out addresses."""

import queue
import shutil
import sys
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.config.addresses import join_address
from dsbo_node.lifecycle.launcher_messages import (
    Hello,
    HostLost,
    Message,
    PrepareRun,
    ProbeHost,
    ProbeResult,
)
from dsbo_node.planning.plan import Plan
from launcher.backends.base import Backend
from launcher.backends.host_connection import HostConnection
from launcher.provisioning.certificates import ensure_tls
from launcher.provisioning.node_files import list_data_paths

PROBE_TIMEOUT = 180.0  # This is in seconds. A cold import of torch over NFS is slow.
# Python exits with 1 if it lacks a module, and with 2 if it is too old for an option. A shell exits
# with 126 or 127 if it cannot run a program. ssh's own failures give 255.
_CANNOT_START_PYTHON = (1, 2, 126, 127)


class RemoteBackend(Backend):
    """This class runs nodes on other machines, and starts none until every host can run its own.

    Attributes:
        program: The program on this machine through which the hosts are reached.
        most_logins_at_once: How many hosts may be starting at the same time.
    """

    program: str
    most_logins_at_once = sys.maxsize
    close_timeout = 5.0

    @abstractmethod
    def place_nodes(self) -> dict[str, list[str]]:
        """Decide where the nodes run, and return their names for each host."""

    @abstractmethod
    def build_host_command(self, host: str, nodes: Sequence[str]) -> list[str]:
        """Return the command that runs a host process on `host`."""

    @abstractmethod
    def resolve_host(self, host: str) -> str:
        """Return the name or address under which other hosts reach `host`."""

    def build_preparation(self, host: HostConnection) -> PrepareRun:
        """Return the command that gives a host the plan and its run directory."""
        return PrepareRun(self.plan.to_json(), out=str(self.folder.path.absolute()))

    def start_hosts(self) -> None:
        if not shutil.which(self.program):
            raise InputError(f"this backend needs `{self.program}`, which is not on the PATH")
        # TLS comes first, because the hosts' environment depends on it.
        self.plan = self.plan.with_settings(tls=ensure_tls(self.plan, self.folder.path))
        for label, nodes in self.place_nodes().items():
            self._wait_for_turn_to_log_in()
            host = self._start_host(label, self.build_host_command(label, nodes), nodes)
            host.send(ProbeHost(list_data_paths(self.plan, nodes), port_count=len(nodes)))
        self.plan = self._assign_addresses(self._wait_for_probes())
        self.plan.record(self.folder.settings)  # `dsbo status` finds the nodes' addresses there.
        for host in self.hosts:
            host.send(self.build_preparation(host))

    def _wait_for_turn_to_log_in(self) -> None:
        deadline = time.monotonic() + PROBE_TIMEOUT
        while (
            sum(not host.has_answered.is_set() for host in self.hosts) >= self.most_logins_at_once
        ):
            if self.interrupts.count:
                raise KeyboardInterrupt
            if time.monotonic() > deadline:
                silent = join_limited(h.label for h in self.hosts if not h.has_answered.is_set())
                raise InputError(f"nothing was started, because {silent} do not answer")
            time.sleep(0.02)

    def _wait_for_probes(self) -> dict[str, ProbeResult]:
        """Return each host's answer by its label, or raise an error that lists the faulty hosts."""
        waiting = {host.nodes[0]: host.label for host in self.hosts}
        results: dict[str, ProbeResult] = {}
        faults: dict[str, str] = {}
        deadline = time.monotonic() + PROBE_TIMEOUT
        while waiting and time.monotonic() < deadline and not self.interrupts.count:
            try:
                report = self.reports.get(timeout=0.1)
            except queue.Empty:
                continue
            if report.node not in waiting:
                continue
            if fault := _describe_fault(report.message):
                faults[waiting.pop(report.node)] = fault
            elif isinstance(report.message, ProbeResult):
                results[waiting.pop(report.node)] = report.message
        if self.interrupts.count:
            raise KeyboardInterrupt
        for label in waiting.values():
            faults[label] = "it does not answer"
        if faults:
            faulty = [host.label for host in self.hosts if host.label in faults]
            lines = "".join(f"\n  {label}: {faults[label]}" for label in faulty)
            raise InputError(f"nothing was started, because of these hosts:{lines}")
        return results

    def _assign_addresses(self, probes: Mapping[str, ProbeResult]) -> Plan:
        """Return the plan with a free port of its host for each node that needs an address."""
        record = self.plan.to_json()
        for host in self.hosts:
            for name, port in zip(host.nodes, probes[host.label].ports, strict=True):
                node = record["run"]["topology"]["nodes"][name]
                if node["inbound"] and "address" not in node:
                    node["address"] = join_address(self.resolve_host(host.label), port)
        return Plan.from_json(record)


def _describe_fault(message: Message) -> str | None:
    """Say why a host cannot run its nodes, if its message shows that it cannot."""
    match message:
        case HostLost(last_error_line=line, exit_code=code) if code in _CANNOT_START_PYTHON:
            return f"{line}; if it is missing, install dsbo there, or name its Python as ssh.python"
        case HostLost(last_error_line=line):
            return line
        case Hello(version=theirs) if theirs != version("dsbo"):
            return f"it has dsbo {theirs} and this machine {version('dsbo')}; install the same"
        case ProbeResult(missing_paths=paths) if paths:
            return f"no file {join_limited(paths)}; data is never copied, so put it there"
    return None
