"""This module builds the `ssh` command line, and the shell script that starts a host process."""

import csv
import io
import shlex
from collections.abc import Sequence
from pathlib import Path

from dsbo_node.planning.plan import Plan
from launcher.backends.host import HOST_ARGUMENTS
from launcher.provisioning.node_environment import node_environment
from launcher.provisioning.node_files import list_data_paths, require_mountable

_KEEPALIVE_SECONDS = 5


def build_ssh_command(config: Path | None, max_silence: float = 60) -> list[str]:
    """Return `ssh` with options under which it never asks a question.

    Args:
        config: A configuration file to use in place of the user's own.
        max_silence: The seconds for which the connection must outlast a partition.
    """
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": 15,
        "RemoteCommand": "none",  # With one in the user's configuration, ssh would refuse ours.
        "ServerAliveInterval": _KEEPALIVE_SECONDS,
        "ServerAliveCountMax": int(max_silence / _KEEPALIVE_SECONDS) + 1,
    }
    command = ["ssh", "-T"]
    if config:
        command += ["-F", str(config)]
    return command + [f"-o{name}={value}" for name, value in options.items()]


def quote_remote_path(path: str) -> str:
    """Quote a path for a remote shell, but let a leading `~` stand for the home folder."""
    if path == "~" or path.startswith("~/"):
        return f'"$HOME"/{shlex.quote(path[2:])}'
    return shlex.quote(path)


def build_host_script(plan: Plan, nodes: Sequence[str]) -> str:
    """Return the `sh` script that runs the host process of these nodes in `ssh.workdir`."""
    ssh = plan.run.ssh
    variables = [f"{name}={value}" for name, value in node_environment(plan.run).items()]
    if ssh.image:
        python = _build_container_command(plan, ssh.image, nodes, variables)
    else:
        python = f"env {shlex.join(variables)} {quote_remote_path(ssh.python)}"
    workdir = quote_remote_path(ssh.workdir)
    return f"mkdir -p -- {workdir} && cd -- {workdir} && exec {python} {shlex.join(HOST_ARGUMENTS)}"


def _build_container_command(
    plan: Plan, image: str, nodes: Sequence[str], variables: Sequence[str]
) -> str:
    """Return the shell command that runs the image's Python, with the nodes' data mounted."""
    require_mountable(plan)
    engine = plan.run.ssh.engine
    is_podman = engine == "podman"

    # The remote shell expands these options, so they must not be quoted.
    expanded = ['--user="$(id -u):$(id -g)"', '--volume="$PWD:/out:z"']
    if is_podman:
        # Without root, Podman would give our id to another user, who cannot write here.
        expanded.insert(0, '$(test "$(id -u)" = 0 || echo --userns=keep-id)')

    options = ["--rm", "-i", "--init", "--network=host", "--entrypoint=python3"]
    for path in list_data_paths(plan, nodes):
        options.append(f"--mount={_format_bind_mount(path, relabel=is_podman)}")
    if plan.run.device != "cpu":
        options.append("--device=nvidia.com/gpu=all" if is_podman else "--gpus=all")
    options += [f"--env={variable}" for variable in variables]
    return f"{engine} run {' '.join(expanded)} {shlex.join([*options, '--', image])}"


def _format_bind_mount(path: str, relabel: bool) -> str:
    """Return the value of a read-only `--mount`, which the engines parse as one line of CSV."""
    fields = ["type=bind", f"source={path}", f"target={path}", "readonly"]
    if relabel:
        fields.append("relabel=shared")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
