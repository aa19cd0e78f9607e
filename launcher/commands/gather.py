"""`dsbo gather`."""

import io
import json
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from dsbo_node.errors import InputError, RunError, some
from dsbo_node.folders import RunFolder, furthest_of, require_unused
from dsbo_node.lifecycle.forks import Branch
from dsbo_node.migrations.run_record import upgrade_run_record
from dsbo_node.plan import Plan
from dsbo_node.public_files import is_public, list_public_files, store_public_file
from dsbo_node.storage import read_json
from dsbo_node.summaries.inventory import CheckpointLineage, digest_views
from launcher.backends.ssh import remote_path, ssh_command
from launcher.deploy.kubernetes import deployed_settings, reader_pods
from launcher.facts import describe
from launcher.results.result import Result

Files = dict[str, bytes]  # of one run directory
_UNWANTED = ("private", "node.log", ".*.draft", "lost+found")  # earlier releases' logs lay outside
_TAR = ["tar", *(f"--exclude={name}" for name in _UNWANTED), "-cf", "-", "-C"]


def gather(sources: Sequence[str], out: Path) -> None:
    require_unused(out)
    with tempfile.TemporaryDirectory(prefix="dsbo-gather-") as scratch:
        found = {}
        for number, (place, files) in enumerate(each for s in sources for each in _read(s)):
            found[place] = RunFolder(Path(scratch, str(number)))
            for name, content in files.items():
                store_public_file(found[place], name, content)
        copies = [copy for each in found.values() for copy in each.copies()]
        tops = [each for each in found.values() if each.settings.exists()]
        plan = _plan_of([*tops, *copies], sources)
        _require_one_branch(found)
        folder = RunFolder(out)
        _copy_files(furthest_of([*tops, *copies]), folder, "")
        for name in {copy.path.name for copy in copies}:
            own = furthest_of(copy for copy in copies if copy.path.name == name)
            _copy_files(own, folder, f"nodes/{name}/")
    if missing := [name for name in plan.graph.names if not folder.node(name).path.is_dir()]:
        print(f"Not among the sources: {some(missing)}")
    if read_json(folder.summary):
        print(describe(Result(out), plan))
    else:
        print(f"Gathered into {out}. There is no summary, since the run has not ended.")


def _copy_files(source: RunFolder, target: RunFolder, prefix: str) -> None:
    for file in source.path.iterdir():
        if file.is_file():
            store_public_file(target, prefix + file.name, file.read_bytes())


def _plan_of(folders: Sequence[RunFolder], sources: Sequence[str]) -> Plan:
    """Return the plan with the newest roster, and refuse folders of different runs."""
    stored = [_parse_run_record(each.settings.read_bytes()) for each in folders]
    if not stored:
        raise InputError(f"no node's output is in {some(sources)}; name the nodes' --out folders")
    newest = max(stored, key=lambda each: len(each.get("former_rosters", ())))
    if any(_is_another_run(each, newest) for each in stored):
        raise InputError(f"{some(sources)} hold different runs; name the folders of one")
    return Plan.from_json(newest)


def _parse_run_record(content: bytes) -> dict[str, Any]:
    return upgrade_run_record(json.loads(content))


def _require_one_branch(found: Mapping[str, RunFolder]) -> None:
    """Refuse results that do not follow from each other, as neither is then the newer one."""
    branches = {}
    for place, folder in found.items():
        summary = read_json(folder.furthest().summary) or {}
        if "members" in summary:  # else it was not written with a result
            digests = digest_views(summary.get("views", ()))
            lineage = CheckpointLineage(term=0, members=(), view_digests=digests)
            branches[place] = Branch(summary["rounds"], lineage)
    for place, branch in branches.items():
        furthest = max(branches, key=lambda each: branches[each].round)
        if not branches[furthest].contains(branch):
            raise InputError(
                f"the run has forked, as it can after a folder is restored from a backup: {place} "
                f"holds round {branch.round:,} of one branch, and {furthest} round "
                f"{branches[furthest].round:,} of another; name only the folders of one"
            )


def _is_another_run(settings: dict[str, Any], newest: dict[str, Any]) -> bool:
    """A site that was removed still has the topology that it left with."""
    is_earlier = list(settings["run"]["topology"]["nodes"]) in newest.get("former_rosters", ())
    ignored = {"topology": None} if is_earlier else {}
    return bool(settings["identity"] | ignored != newest["identity"] | ignored)


def _read(source: str) -> Iterator[tuple[str, Files]]:
    """Yield each run directory in the source: its name for messages, and its public files."""
    path, (host, colon, remote) = Path(source), source.partition(":")
    if path.is_dir():
        # A deployment's folder holds one run directory for each node.
        for root in [path, *path.glob("out/*"), *path.glob("*/out/*")]:
            files = {
                name: (root / name).read_bytes() for name in list_public_files(RunFolder(root))
            }
            deployed = root.parent.parent / "config" / "run.json"
            if root != path and deployed.is_file():
                _require_deployed(files, deployed.read_bytes(), str(root))
            yield str(root), files
    elif path.is_file():
        yield from _read_claims(path)
    elif colon:
        command = [*ssh_command(None), "--", host, f"{shlex.join(_TAR)} {remote_path(remote)} ."]
        yield source, _untar(command, source)
    else:
        raise InputError(f"no folder {source}; give a folder, HOST:FOLDER or Kubernetes manifests")


def _require_deployed(files: Files, deployed: bytes, place: str) -> None:
    """Else an earlier experiment's output would pass for this one's."""
    for name in (name for name in files if name.endswith("run.json")):
        found, expected = (
            Plan.from_json(_parse_run_record(each)) for each in (files[name], deployed)
        )
        if change := found.difference_from(expected, "there", "as deployed"):
            raise InputError(
                f"{place} holds another experiment: {change}; start this one, or remove that"
            )


def _read_claims(manifests: Path) -> Iterator[tuple[str, Files]]:
    """Finished pods cannot be entered, so each volume is read through a short-lived pod."""
    try:
        objects = list(yaml.safe_load_all(manifests.read_bytes()))
        pods, deployed = reader_pods(objects), deployed_settings(objects)
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise InputError(f"{manifests} was not written by `dsbo deploy kubernetes`") from None
    for pod in pods:
        name = pod["metadata"]["name"]
        _kubectl("create", "-f", "-", text=json.dumps(pod))
        try:
            _kubectl("wait", "--for=condition=Ready", "--timeout=300s", f"pod/{name}")
            place = f"the volume of {name.removesuffix('-read')}"
            files = _untar(["kubectl", "exec", name, "--", *_TAR, "/out", "."], place)
            _require_deployed(files, deployed, place)
            yield place, files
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
    """Run a command that writes a tar archive. If it fails, the archive may lack any file."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}; install it") from None
    fix = "check the host and the folder, or try again if its node is still writing"
    if done.returncode:
        raise InputError(
            f"cannot read all of {source}: {command[0]} or tar exited with code "
            f"{done.returncode}; {fix}"
        )
    files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(done.stdout), mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isfile() and is_public(name) and (file := archive.extractfile(member)):
                    files[str(name)] = file.read()
    except tarfile.TarError:
        raise InputError(f"cannot read {source}; {fix}") from None
    return files
