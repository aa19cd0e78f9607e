"""Keeps `private/` to its owner, and moves there what earlier releases left outside of it."""

import stat
from contextlib import suppress
from pathlib import Path

from dsbo_node.errors import InputError
from dsbo_node.folders import REPORT, NodeFolder, RunFolder, public_summary
from dsbo_node.storage import make_private_folder, read_json, writing

_EARLIER_LOG = "node.log"  # in a node's folder, beside its shared files


def protect_node(own: NodeFolder) -> None:
    """Call this before the node writes anything."""
    make_private_folder(own.private)
    with writing(own.log):
        own.log.touch(0o600)
    _protect_files_of(own)


def _protect_files_of(own: NodeFolder) -> None:
    _move_log(own.path / _EARLIER_LOG, own.log)
    restrict_to_owner(own.private)
    remove_revealing_report(own.copy)


def protect_run(folder: RunFolder) -> None:
    """Call this before a launcher or the simulator goes on with a run directory."""
    for own in map(folder.node, folder.sites_here()):
        _protect_files_of(own)
    for log in folder.path.glob(f"nodes/*/{_EARLIER_LOG}"):  # these were fetched from SSH hosts
        make_private_folder(folder.private)
        _move_log(log, folder.private / f"{log.parent.name}.log")
    if folder.private.is_dir():
        restrict_to_owner(folder.private)
    remove_revealing_report(folder)


def remove_revealing_report(folder: RunFolder) -> None:
    """Remove a shared page on which an earlier release has shown the full cause of a failure."""
    with suppress(InputError):  # a damaged summary is about to be replaced
        summary = read_json(folder.summary) or {}
        if public_summary(summary) != summary:
            (folder.path / REPORT).unlink(missing_ok=True)


def _move_log(source: Path, target: Path) -> None:
    if source.is_file():
        with writing(target):
            with target.open("ab") as file:
                file.write(source.read_bytes())
            source.unlink()


def restrict_to_owner(folder: Path) -> None:
    for path in (folder, *folder.rglob("*")):
        # A running node may delete a file meanwhile, and some mounts fix the modes of all files.
        with suppress(FileNotFoundError, PermissionError):
            status = path.lstat()
            if status.st_mode & 0o077 and not stat.S_ISLNK(status.st_mode):
                path.chmod(status.st_mode & 0o700)
