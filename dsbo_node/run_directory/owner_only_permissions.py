"""This module keeps the `private/` folders of a run directory to their owner."""

import stat
from contextlib import suppress
from pathlib import Path

from dsbo_node.files.durable_storage import explain_write_errors, make_private_folder
from dsbo_node.migrations.run_directory import upgrade_node_folder, upgrade_run_directory
from dsbo_node.run_directory.layout import NodeFolder, RunFolder


def protect_node(own: NodeFolder) -> None:
    """Make a node's `private/` and its log. Call this before the node writes anything."""
    make_private_folder(own.private)
    with explain_write_errors(own.log):
        own.log.touch(0o600)
    upgrade_node_folder(own.path)
    restrict_to_owner(own.private)


def protect_run(folder: RunFolder) -> None:
    """Restrict every `private/` here. Call this before a launcher or the simulator goes on."""
    for name in folder.sites_here():
        upgrade_node_folder(folder.node(name).path)
        restrict_to_owner(folder.node(name).private)
    upgrade_run_directory(folder.path)
    if folder.private.is_dir():
        restrict_to_owner(folder.private)


def restrict_to_owner(folder: Path) -> None:
    """Take all rights to a folder and its content from the group and from others."""
    for path in (folder, *folder.rglob("*")):
        # A running node may delete a file meanwhile, and some mounts fix the modes of all files.
        with suppress(FileNotFoundError, PermissionError):
            status = path.lstat()
            if status.st_mode & 0o077 and not stat.S_ISLNK(status.st_mode):
                path.chmod(status.st_mode & 0o700)
