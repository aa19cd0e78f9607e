"""These functions find the folders that hold a run's shared model, and a site's own part of it."""

from pathlib import Path

from dsbo_node.common.errors import InputError, suggest_choice
from dsbo_node.files.durable_storage import read_json
from dsbo_node.planning.plan import read_run_record
from dsbo_node.run_directory.layout import RESULT, NodeFolder, RunFolder, locate_run


def find_node_name(folder: Path) -> str | None:
    """Return whose folder this is, or None for a run directory."""
    card = read_json(NodeFolder(folder).card) or {}  # A simulated node has none.
    return card.get("name") or locate_run(folder)[1]


def find_node_folder(folder: Path, node: str | None) -> Path:
    """Return that node's folder in the run that `folder` is or lies in, or else `folder` itself."""
    if node is None or str(node) == find_node_name(folder):
        return folder
    node = str(node)
    run, _ = locate_run(folder)
    if node in (names := sorted(each.name for each in run.path.glob("nodes/*"))):
        return run.node(node).path
    record = read_run_record(run.furthest().settings)
    if record and node in record["run"]["topology"]["nodes"]:
        raise InputError(
            f"{folder} has no files of '{node}'; a site's own files stay on its machine, so do "
            "this there"
        )
    raise InputError(f"{folder} has no files of '{node}'; {suggest_choice(node, names)}")


def find_result_folder(folder: Path) -> Path:
    """Return the folder with the shared result.

    A simulation has that only at the top of its directory, and most sites that run `dsbo node` have
    it only in their node's folder.
    """
    if (folder / RESULT).is_file():
        return folder
    run, node = locate_run(folder)
    if node:
        is_simulated = folder.is_dir() and not NodeFolder(folder).settings.exists()
        return run.path if is_simulated else folder
    return RunFolder(folder).furthest().path
