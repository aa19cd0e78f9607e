"""`dsbo gather` merges the output of nodes that ran without a launcher into one run directory."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.files.durable_storage import read_json
from dsbo_node.lifecycle.forks import CheckpointHistory
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder, choose_furthest_copy, require_unused
from dsbo_node.run_directory.public_files import store_public_file
from dsbo_node.summaries.inventory import CheckpointLineage, digest_views
from launcher.deploy.output_sources import parse_run_record, read_source
from launcher.results.result import Result
from launcher.results.summary_text import describe_result


def gather_outputs(sources: Sequence[str], out: Path) -> None:
    """Fill the new folder `out` with the newest public files of the run, and of each node."""
    require_unused(out)
    target = RunFolder(out)
    with tempfile.TemporaryDirectory(prefix="dsbo-gather-") as scratch:
        fetched = _fetch_sources(sources, Path(scratch))
        run_folders = [folder for folder in fetched.values() if folder.settings.exists()]
        node_copies = [copy for folder in fetched.values() for copy in folder.copies()]
        plan = _read_newest_plan([*run_folders, *node_copies], sources)
        _require_one_branch(fetched)
        _copy_files(choose_furthest_copy([*run_folders, *node_copies]), target, prefix="")
        for name in {copy.path.name for copy in node_copies}:
            newest = choose_furthest_copy(copy for copy in node_copies if copy.path.name == name)
            _copy_files(newest, target, prefix=f"nodes/{name}/")
    missing = [name for name in plan.graph.names if not target.node(name).path.is_dir()]
    if missing:
        print(f"Not among the sources: {join_limited(missing)}")
    if read_json(target.summary):
        print(describe_result(Result(out), plan))
    else:
        print(f"Gathered into {out}. There is no summary, since the run has not ended.")


def _fetch_sources(sources: Sequence[str], scratch: Path) -> dict[str, RunFolder]:
    """Copy every run directory of the sources into `scratch`, and return the copies by label."""
    fetched = {}
    for source_number, source in enumerate(sources):
        for number, content in enumerate(read_source(source)):
            folder = RunFolder(scratch / f"{source_number}-{number}")
            for name, data in content.files.items():
                store_public_file(folder, name, data)
            fetched[content.label] = folder
    return fetched


def _copy_files(source: RunFolder, target: RunFolder, prefix: str) -> None:
    for file in source.path.iterdir():
        if file.is_file():
            store_public_file(target, prefix + file.name, file.read_bytes())


def _read_newest_plan(folders: Sequence[RunFolder], sources: Sequence[str]) -> Plan:
    """Return the plan with the newest roster, and refuse folders of different runs."""
    records = [parse_run_record(folder.settings.read_bytes()) for folder in folders]
    if not records:
        raise InputError(
            f"no node's output is in {join_limited(sources)}; name the nodes' --out folders"
        )
    newest = max(records, key=lambda record: len(record.get("former_rosters", ())))
    if not all(_is_same_run(record, newest) for record in records):
        raise InputError(f"{join_limited(sources)} hold different runs; name the folders of one")
    return Plan.from_json(newest)


def _is_same_run(record: dict[str, Any], newest: dict[str, Any]) -> bool:
    identity = dict(record["identity"])
    newest_identity = dict(newest["identity"])
    roster = list(record["run"]["topology"]["nodes"])
    if roster in newest.get("former_rosters", ()):
        # A site that was removed still has the topology that it left with.
        identity.pop("topology", None)
        newest_identity.pop("topology", None)
    return identity == newest_identity


def _require_one_branch(fetched: Mapping[str, RunFolder]) -> None:
    """Refuse results that do not follow from each other, as neither is then the newer one."""
    branches = {}
    for label, folder in fetched.items():
        summary = read_json(folder.furthest().summary) or {}
        if "members" in summary:  # Only a summary that was written with a result has this key.
            digests = digest_views(summary.get("views", ()))
            lineage = CheckpointLineage(term=0, members=(), view_digests=digests)
            branches[label] = CheckpointHistory(summary["rounds"], lineage)
    if not branches:
        return
    furthest = max(branches, key=lambda label: branches[label].round)
    for label, branch in branches.items():
        if not branches[furthest].contains(branch):
            raise InputError(
                f"the run has forked, as it can after a folder is restored from a backup: {label} "
                f"holds round {branch.round:,} of one branch, and {furthest} round "
                f"{branches[furthest].round:,} of another; name only the folders of one"
            )
