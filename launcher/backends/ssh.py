"""Hosts reached through the system's `ssh`, with the user's own keys and configuration."""

import base64
import csv
import io
import queue
import re
import secrets
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dsbo_node.environment import node_environment
from dsbo_node.errors import InputError, RunError, some
from dsbo_node.folders import RunFolder
from dsbo_node.lifecycle import time_limits
from dsbo_node.messages import (
    FetchComplete,
    FetchOutputs,
    HostLost,
    OutputFile,
    PrepareRun,
)
from dsbo_node.migrations.remote import upgrade_remote
from dsbo_node.public_files import store_public_file
from dsbo_node.storage import read_json, write_json
from launcher.backends.host_pipe import HOST_ARGUMENTS, HostPipe
from launcher.backends.hostfile import read_hostfile, stated_slots
from launcher.backends.remote import RemoteBackend
from launcher.provisioning.certificates import keys_of
from launcher.provisioning.node_files import (
    Settings,
    data_paths,
    earlier_files,
    move_code,
    require_mountable,
)
from launcher.provisioning.placement import host_of, spread

FETCH_DEADLINE = 60.0  # seconds for each file


def ssh_command(config: Path | None, patience: float = 60) -> list[str]:
    """Never asks a question, and outlasts a partition of `patience` seconds."""
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": 15,
        "RemoteCommand": "none",  # with one in the user's configuration, ssh would refuse ours
        "ServerAliveInterval": 5,
        "ServerAliveCountMax": int(patience / 5) + 1,
    }
    flags = [f"-o{name}={value}" for name, value in options.items()]
    return ["ssh", "-T", *(["-F", str(config)] if config else []), *flags]


class SshBackend(RemoteBackend):
    """Hosts keep their own folders, so code and keys are shipped, and the output is fetched."""

    program = "ssh"
    shares_folder = False
    _cores: Mapping[str, int] = {}  # of the hostfile's hosts that it gives no number for

    @property
    def _lease(self) -> float:
        return time_limits.host_lease(self.plan.run.timeouts)

    def place(self) -> dict[str, list[str]]:
        run, hosts, homeless = self.plan.run, dict[str, list[str]](), list[str]()
        for name, node in run.topology.nodes.items():
            (hosts.setdefault(host, []) if (host := host_of(node)) else homeless).append(name)
        if homeless and not run.ssh.hostfile:
            raise InputError(
                f"{self.plan.source}: {some(homeless)}: no host; give `host`, or ssh.hostfile"
            )
        if homeless and run.ssh.hostfile:
            for host, names in spread(homeless, self._slots(run.ssh.hostfile)).items():
                hosts.setdefault(host, []).extend(names)
        return hosts

    def _slots(self, hostfile: Path) -> dict[str, int]:
        """A host's cores are counted once for a run, since its nodes must stay where they began."""
        slots, stored = stated_slots(read_hostfile(hostfile)), read_json(self.folder.remote)
        known = upgrade_remote(stored, hosts=slots)["cores"] if stored else {}
        unknown = [host for host, count in slots.items() if count is None and host not in known]
        with ThreadPoolExecutor(16) as pool:
            self._cores = known | dict(
                zip(unknown, pool.map(self._count_cores, unknown), strict=True)
            )
        return {host: self._cores[host] if n is None else n for host, n in slots.items()}

    def _count_cores(self, host: str) -> int:
        """1 where it cannot be reached, which the check of all hosts will then explain."""
        query = [*ssh_command(self.plan.run.ssh.config), "--", host, "getconf _NPROCESSORS_ONLN"]
        said = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return int(found[0]) if (found := re.search(r"\d+$", said.stdout)) else 1

    def command(self, host: str, nodes: Sequence[str]) -> list[str]:
        ssh = self.plan.run.ssh
        variables = [f"{name}={value}" for name, value in node_environment(self.plan.run).items()]
        workdir = remote_path(ssh.workdir)
        if ssh.image:
            require_mountable(self.plan)
            is_podman = ssh.engine == "podman"
            mounts = [f"--mount={_bind(path, is_podman)}" for path in data_paths(self.plan, nodes)]
            if self.plan.run.device != "cpu":
                mounts.append("--device=nvidia.com/gpu=all" if is_podman else "--gpus=all")
            # Without root, Podman would give our id to another user, who cannot write here.
            same_user = '$(test "$(id -u)" = 0 || echo --userns=keep-id) ' * is_podman
            options = ["--rm", "-i", "--init", "--network=host", "--entrypoint=python3", *mounts]
            program = (
                f'{ssh.engine} run {same_user}--user="$(id -u):$(id -g)" --volume="$PWD:/out:z" '
                + shlex.join([*options, *(f"--env={v}" for v in variables), "--", ssh.image])
            )
        else:
            program = f"env {shlex.join(variables)} {remote_path(ssh.python)}"
        script = f"mkdir -p -- {workdir} && cd -- {workdir} && "
        script += f"exec {program} {shlex.join(HOST_ARGUMENTS)}"
        # Through sh, because the login shell may be any.
        return [*ssh_command(ssh.config, self._lease), "--", host, shlex.join(["sh", "-c", script])]

    def network_name(self, host: str) -> str:
        """An alias from the user's configuration means nothing to other hosts."""
        query = [*ssh_command(self.plan.run.ssh.config), "-G", "--", host]
        found = re.search(
            r"^hostname (.*)$", subprocess.check_output(query, text=True), re.MULTILINE
        )
        return found[1] if found else host

    def preparation_for(self, host: HostPipe) -> PrepareRun:
        plan, shipped = self.plan.to_json(), PurePosixPath("private", host.nodes[0])
        files = move_code(self.plan, plan["run"], lambda name: str(shipped / name))
        tls = self.plan.run.tls
        if tls and all((tls.path / f"{name}.key").exists() for name in host.nodes):
            files |= keys_of(tls, host.nodes)
            plan["run"]["tls"]["path"] = str(shipped)
        files |= self._move_earlier_run(plan["run"], shipped, host.nodes)
        encoded = {
            str(shipped / name): base64.b64encode(raw).decode() for name, raw in files.items()
        }
        return PrepareRun(plan, self._remote_name(), encoded, self._lease)

    def _move_earlier_run(
        self, settings: Settings, shipped: PurePosixPath, nodes: Sequence[str]
    ) -> dict[str, bytes]:
        """Points `init_from` at the hosts' own folders of an SSH run, or else at what we ship."""
        if not (earlier := self.plan.run.init_from):
            return {}
        if stored := read_json(RunFolder(earlier).remote):
            settings["init_from"] = f"../{stored['folder']}"
            return {}
        settings["init_from"] = str(shipped / "earlier")
        files = {at: f for name in nodes for at, f in earlier_files(self.plan, name).items()}
        return {f"earlier/{at}": file.read_bytes() for at, file in files.items()}

    def _remote_name(self) -> str:
        """Unlike any other run's, and the same on resuming."""
        path = self.folder.remote
        stored = read_json(path) or {
            "folder": f"{self.folder.path.resolve().name}-{secrets.token_hex(4)}",
            "cores": self._cores,
        }
        write_json(path, stored)
        return str(stored["folder"])

    def collect(self) -> None:
        waiting = {host.nodes[0]: host for host in self.hosts if host.is_alive}
        for host in waiting.values():
            host.tell(FetchOutputs(list(host.nodes), self.root))
        deadline = time.monotonic() + FETCH_DEADLINE
        with suppress(queue.Empty):
            while waiting:
                report = self.reports.get(timeout=max(deadline - time.monotonic(), 0))
                if isinstance(file := report.message, OutputFile):
                    store_public_file(self.folder, file.path, base64.b64decode(file.content))
                    deadline = time.monotonic() + FETCH_DEADLINE
                elif isinstance(report.message, FetchComplete | HostLost):
                    waiting.pop(report.node, None)
        if waiting:
            labels = some(host.label for host in waiting.values())
            raise RunError(f"cannot fetch the output of {labels}; use --resume to try again")


def remote_path(path: str) -> str:
    """Quoted, except that it may start at the home folder."""
    is_at_home = path == "~" or path.startswith("~/")
    return f'"$HOME"/{shlex.quote(path[2:])}' if is_at_home else shlex.quote(path)


def _bind(path: str, relabels: bool) -> str:
    """--mount takes one line of CSV."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(
        [
            "type=bind",
            f"source={path}",
            f"target={path}",
            "readonly",
            *["relabel=shared"] * relabels,
        ]
    )
    return line.getvalue()
