"""This module reads nodes' public files from a folder, an SSH host, or Kubernetes volumes."""

import io
import json
import shlex
import subprocess
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from dsbo_node.common.errors import InputError
from dsbo_node.migrations.run_directory import OLD_LOG
from dsbo_node.migrations.run_record import upgrade_run_record
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.public_files import is_public, list_public_files
from launcher.backends.ssh_commands import build_ssh_command, quote_remote_path
from launcher.deploy.container import OUT_DIR
from launcher.deploy.kubernetes import extract_run_record
from launcher.deploy.kubernetes_reader_pods import READER_SUFFIX, build_reader_pods, run_pod

_EXCLUDED = ("private", OLD_LOG, ".*.draft", "lost+found", ".cache")
# This writes an archive to standard output. It must be followed by a folder and by ".".
_TAR_COMMAND = ["tar", *(f"--exclude={name}" for name in _EXCLUDED), "-cf", "-", "-C"]


@dataclass(frozen=True)
class RunDirectoryContent:
    """This holds a run directory's public files, by their paths. `label` is for messages."""

    label: str
    files: dict[str, bytes]


def read_source(source: str) -> Iterator[RunDirectoryContent]:
    """Yield each run directory in a folder, in HOST:FOLDER, or in a Kubernetes deployment."""
    path = Path(source)
    if path.is_dir():
        yield from _read_folder(path)
    elif path.is_file():
        yield from _read_kubernetes_volumes(path)
    elif ":" in source:
        yield _read_over_ssh(source)
    else:
        raise InputError(f"no folder {source}; give a folder, HOST:FOLDER or Kubernetes manifests")


def parse_run_record(content: bytes) -> dict[str, Any]:
    """Parse a run.json of any release into today's format."""
    return upgrade_run_record(json.loads(content))


def _read_folder(path: Path) -> Iterator[RunDirectoryContent]:
    yield _read_run_directory(path)
    # A Compose project has a run directory for each node, and `path` may hold several projects.
    for directory in [*path.glob("out/*"), *path.glob("*/out/*")]:
        content = _read_run_directory(directory)
        deployed = directory.parent.parent / "config" / "run.json"
        if deployed.is_file():
            _require_deployed_experiment(content, deployed.read_bytes())
        yield content


def _read_run_directory(path: Path) -> RunDirectoryContent:
    files = {name: (path / name).read_bytes() for name in list_public_files(RunFolder(path))}
    return RunDirectoryContent(str(path), files)


def _read_over_ssh(source: str) -> RunDirectoryContent:
    host, _, folder = source.partition(":")
    tar = f"{shlex.join(_TAR_COMMAND)} {quote_remote_path(folder)} ."
    return _read_archive([*build_ssh_command(config=None), "--", host, tar], label=source)


def _read_kubernetes_volumes(manifests_file: Path) -> Iterator[RunDirectoryContent]:
    try:
        manifests = list(yaml.safe_load_all(manifests_file.read_bytes()))
        pods = build_reader_pods(manifests)
        deployed = extract_run_record(manifests)
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise InputError(f"{manifests_file} was not written by `dsbo deploy kubernetes`") from None
    for pod in pods:
        with run_pod(pod) as name:
            command = ["kubectl", "exec", name, "--", *_TAR_COMMAND, OUT_DIR, "."]
            label = f"the volume of {name.removesuffix(READER_SUFFIX)}"
            content = _read_archive(command, label)
        _require_deployed_experiment(content, deployed)
        yield content


def _require_deployed_experiment(content: RunDirectoryContent, deployed_record: bytes) -> None:
    """Refuse output that an earlier experiment has left, which would pass for this one's."""
    for name, record in content.files.items():
        if not name.endswith("run.json"):
            continue
        found = Plan.from_json(parse_run_record(record))
        expected = Plan.from_json(parse_run_record(deployed_record))
        if change := found.difference_from(expected, "there", "as deployed"):
            raise InputError(
                f"{content.label} holds another experiment: {change}; "
                "start this one, or remove that"
            )


def _read_archive(command: list[str], label: str) -> RunDirectoryContent:
    """Run a command that writes a tar archive, and return the public files in that."""
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}; install it") from None
    fix = "check the host and the folder, or try again if its node is still writing"
    if process.returncode:  # The archive may then be valid, and yet lack any file.
        raise InputError(
            f"cannot read all of {label}: {command[0]} or tar exited with code "
            f"{process.returncode}; {fix}"
        )
    files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(process.stdout), mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isfile() and is_public(name):
                    file = archive.extractfile(member)
                    assert file is not None
                    files[str(name)] = file.read()
    except tarfile.TarError:
        raise InputError(f"cannot read {label}; {fix}") from None
    return RunDirectoryContent(label, files)
