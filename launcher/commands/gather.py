"""`dsbo gather`."""

import json
import shlex
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import yaml

from dsbo_node.errors import InputError, RunError, some
from dsbo_node.folders import RunFolder, is_public, require_unused
from dsbo_node.storage import read_json
from launcher.backends.ssh import ssh_command
from launcher.deploy.kubernetes import reader_pods
from launcher.facts import describe
from launcher.result import Result

Files = Iterator[tuple[str, bytes]]
_TAR = ["tar", "--exclude=private", "-cf", "-", "-C"]


def gather(sources: Sequence[str], out: Path) -> None:
    require_unused(out)
    found = {name: content for source in sources for name, content in _read(source)}
    stored = [json.loads(content) for name, content in found.items() if name.endswith("run.json")]
    if not stored:
        raise InputError(f"no node's output is in {some(sources)}; name the nodes' --out folders")
    if any(each["identity"] != stored[0]["identity"] for each in stored):
        raise InputError(f"{some(sources)} hold different runs; name the folders of one")
    folder, names = RunFolder(out), list(stored[0]["run"]["topology"]["nodes"])
    for name, content in found.items():
        folder.store_public(name, content)
    if missing := [name for name in names if not folder.node(name).path.is_dir()]:
        print(f"Not among the sources: {some(missing)}")
    if read_json(folder.summary):
        print(describe(Result(out), len(names)))
    else:
        print(f"Gathered into {out}. The summary comes from {names[0]}, once the run has ended.")


def _read(source: str) -> Files:
    path, (host, colon, remote) = Path(source), source.partition(":")
    if path.is_dir():
        # A deployment's folder holds one run directory for each node.
        for root in [path, *path.glob("out/*"), *path.glob("*/out/*")]:
            yield from (
                (name, (root / name).read_bytes()) for name in RunFolder(root).public_files()
            )
    elif path.is_file():
        yield from _read_claims(path)
    elif colon:
        yield from _untar(
            [*ssh_command(None), "--", host, shlex.join([*_TAR, remote, "."])], source
        )
    else:
        raise InputError(f"no folder {source}; give a folder, HOST:FOLDER or Kubernetes manifests")


def _read_claims(manifests: Path) -> Files:
    """Finished pods cannot be entered, so each volume is read through a short-lived pod."""
    try:
        pods = reader_pods(list(yaml.safe_load_all(manifests.read_bytes())))
    except (yaml.YAMLError, KeyError, TypeError):
        raise InputError(f"{manifests} was not written by `dsbo deploy kubernetes`") from None
    for pod in pods:
        name = pod["metadata"]["name"]
        _kubectl("create", "-f", "-", text=json.dumps(pod))
        try:
            _kubectl("wait", "--for=condition=Ready", "--timeout=300s", f"pod/{name}")
            yield from _untar(["kubectl", "exec", name, "--", *_TAR, "/out", "."], name)
        finally:
            _kubectl("delete", "--wait=false", f"pod/{name}")


def _kubectl(*arguments: str, text: str = "") -> None:
    try:
        subprocess.run(
            ["kubectl", *arguments], input=text, text=True, check=True, stdout=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"kubectl {arguments[0]} failed: {error}") from None


def _untar(command: list[str], source: str) -> Files:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            with tarfile.open(fileobj=process.stdout, mode="r|") as archive:
                for member in archive:
                    name = PurePosixPath(member.name)
                    if (
                        member.isfile()
                        and is_public(name)
                        and (file := archive.extractfile(member))
                    ):
                        yield str(name), file.read()
        except tarfile.TarError:
            raise InputError(f"cannot read {source}; check the host and the folder") from None
