"""The `ssh` backend reaches hosts through the system's `ssh`, with the user's own keys."""

import base64
import queue
import re
import secrets
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from dsbo_node.common.errors import InputError, RunError, join_limited
from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.launcher_messages import (
    FetchComplete,
    FetchOutputs,
    HostLost,
    OutputFile,
    PrepareRun,
)
from dsbo_node.migrations.remote import upgrade_remote
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.public_files import store_public_file
from launcher.backends.host_connection import HostConnection
from launcher.backends.mpi_hostfile import read_hostfile
from launcher.backends.remote import RemoteBackend
from launcher.backends.ssh_commands import build_host_script, build_ssh_command
from launcher.provisioning.certificates import read_key_files
from launcher.provisioning.node_files import RunSettings, find_init_from_files, relocate_code
from launcher.provisioning.placement import find_stated_host, spread_nodes

FETCH_TIMEOUT = 60.0  # A host gets this many seconds for each file.


class SshBackend(RemoteBackend):
    """This class runs nodes on hosts that each keep a run directory of their own.

    The user's code and the nodes' keys are sent to the hosts before the run, and the public files
    are fetched after it. Data is never copied.
    """

    program = "ssh"
    shares_folder = False
    # A jump host's sshd drops some logins while over 10 are under way (its `MaxStartups`).
    most_logins_at_once = 8
    # These are the cores of those hosts for which the hostfile gives no number of slots.
    _cores_by_host: Mapping[str, int] = {}

    @property
    def _lease(self) -> float:
        return time_limits.host_lease(self.plan.run.timeouts)

    def place_nodes(self) -> dict[str, list[str]]:
        """Put each node on the host that it states, and spread the rest over `ssh.hostfile`."""
        nodes_by_host: dict[str, list[str]] = {}
        unplaced = []
        for name, node in self.plan.run.topology.nodes.items():
            if host := find_stated_host(node):
                nodes_by_host.setdefault(host, []).append(name)
            else:
                unplaced.append(name)
        if not unplaced:
            return nodes_by_host
        hostfile = self.plan.run.ssh.hostfile
        if not hostfile:
            raise InputError(
                f"{self.plan.source}: {join_limited(unplaced)}: no host; give `host`, or "
                "ssh.hostfile"
            )
        for host, names in spread_nodes(unplaced, self._count_slots(hostfile)).items():
            nodes_by_host.setdefault(host, []).extend(names)
        return nodes_by_host

    def _count_slots(self, hostfile: Path) -> dict[str, int]:
        """Return each host's slots, which are its cores where the hostfile gives no number.

        Cores are counted only once for a run, since its nodes must stay where they began.
        """
        slots = read_hostfile(hostfile)
        stored = read_json(self.folder.remote)
        cores = dict(upgrade_remote(stored, hosts=slots)["cores"]) if stored else {}
        uncounted = [host for host, count in slots.items() if count is None and host not in cores]
        with ThreadPoolExecutor(self.most_logins_at_once) as pool:
            cores.update(zip(uncounted, pool.map(self._count_cores, uncounted), strict=True))
        self._cores_by_host = cores
        return {host: cores[host] if count is None else count for host, count in slots.items()}

    def _count_cores(self, host: str) -> int:
        """Ask a host for its cores. One that is unreachable gets 1, and its probe will say why."""
        ssh = build_ssh_command(self.plan.run.ssh.config)
        query = [*ssh, "--", host, "getconf _NPROCESSORS_ONLN"]
        answer = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        found = re.search(r"\d+$", answer.stdout)
        return int(found[0]) if found else 1

    def build_host_command(self, host: str, nodes: Sequence[str]) -> list[str]:
        ssh = build_ssh_command(self.plan.run.ssh.config, max_silence=self._lease)
        # The script goes through sh, because the login shell may be of any kind.
        return [*ssh, "--", host, shlex.join(["sh", "-c", build_host_script(self.plan, nodes)])]

    def resolve_host(self, host: str) -> str:
        """Look up the host's real name, because other hosts do not know the user's aliases."""
        query = [*build_ssh_command(self.plan.run.ssh.config), "-G", "--", host]
        configuration = subprocess.check_output(query, text=True)
        found = re.search(r"^hostname (.*)$", configuration, re.MULTILINE)
        return found[1] if found else host

    def build_preparation(self, host: HostConnection) -> PrepareRun:
        """Pack the files that this host's nodes need, and point the plan at their places there."""
        record = self.plan.to_json()
        settings = record["run"]
        destination = PurePosixPath("private", host.nodes[0])
        files = relocate_code(self.plan, settings, destination)
        tls = self.plan.run.tls
        if tls and all((tls.path / f"{name}.key").exists() for name in host.nodes):
            files |= read_key_files(tls, host.nodes)
            settings["tls"]["path"] = str(destination)
        files |= self._relocate_init_from(settings, destination, host.nodes)
        encoded = {
            str(destination / name): base64.b64encode(content).decode()
            for name, content in files.items()
        }
        return PrepareRun(record, out=self._name_remote_folder(), files=encoded, lease=self._lease)

    def _relocate_init_from(
        self, settings: RunSettings, destination: PurePosixPath, nodes: Sequence[str]
    ) -> dict[str, bytes]:
        """Point `init_from` at the earlier run on the host, and return the files to send for it."""
        earlier = self.plan.run.init_from
        if not earlier:
            return {}
        if remote := read_json(RunFolder(earlier).remote):
            # That run used SSH too, so each host still has its own part of it.
            depth = len(PurePosixPath(self._name_remote_folder()).parts)
            settings["init_from"] = "../" * depth + remote["folder"]
            return {}
        settings["init_from"] = str(destination / "earlier")
        paths: dict[str, Path] = {}
        for name in nodes:
            paths |= find_init_from_files(self.plan, name)
        return {f"earlier/{relative}": path.read_bytes() for relative, path in paths.items()}

    def _name_remote_folder(self) -> str:
        """Return the run directory's name on the hosts. It is unique, and stored for a resume."""
        remote = read_json(self.folder.remote)
        if not remote:
            remote = {"folder": self._choose_remote_folder(), "cores": self._cores_by_host}
        write_json(self.folder.remote, remote)
        return str(remote["folder"])

    def _choose_remote_folder(self) -> str:
        """Choose a new name. A baseline or a fold lies inside its run, where the sites seek it."""
        whole = self.folder.path.resolve()
        outer = whole.parent.parent
        if remote := read_json(RunFolder(outer).remote):
            return str(remote["folder"] / PurePosixPath(whole.relative_to(outer)))
        return f"{whole.name}-{secrets.token_hex(4)}"

    def fetch_outputs(self) -> None:
        waiting = {host.nodes[0]: host for host in self.hosts if host.is_alive}
        for host in waiting.values():
            host.send(FetchOutputs(list(host.nodes), self.root))
        deadline = time.monotonic() + FETCH_TIMEOUT
        while waiting:
            try:
                report = self.reports.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                labels = join_limited(host.label for host in waiting.values())
                raise RunError(
                    f"cannot fetch the output of {labels}; use --resume to try again"
                ) from None
            match report.message:
                case OutputFile(path=path, content=content):
                    store_public_file(self.folder, path, base64.b64decode(content))
                    deadline = time.monotonic() + FETCH_TIMEOUT
                case FetchComplete() | HostLost():
                    waiting.pop(report.node, None)
