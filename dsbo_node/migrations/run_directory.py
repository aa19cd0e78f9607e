"""This module upgrades a run directory whose shared files still have private content."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import (
    PRIVATE,
    explain_write_errors,
    make_private_folder,
    read_json,
)

OLD_LOG = "node.log"  # It lay in a node's folder, beside the shared files.


def upgrade_node_folder(folder: Path) -> None:
    """Upgrade `nodes/NAME`, whose `private/` must exist. Call it before the node writes there."""
    _append_log(folder / OLD_LOG, folder / PRIVATE / OLD_LOG)
    remove_revealing_report(folder)


def upgrade_run_directory(directory: Path) -> None:
    """Upgrade the rest of a run directory, after the folders of the nodes that ran here."""
    for log in directory.glob(f"nodes/*/{OLD_LOG}"):  # These were fetched from SSH hosts.
        make_private_folder(directory / PRIVATE)
        _append_log(log, directory / PRIVATE / f"{log.parent.name}.log")
    remove_revealing_report(directory)


def move_certificates(directory: Path, target: Path) -> None:
    """Move the certificates and keys that a launcher made in the shared `certs/` to `target`."""
    source = directory / "certs"
    if (source / "ca.key").exists() and not target.exists():
        with explain_write_errors(target):
            source.rename(target)


def upgrade_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Return a summary without the full cause of a failure, which may quote a site's rows."""
    if full_cause_in(summary) is None:
        return summary
    error = "the run has failed; only the site's own files have the cause"
    return summary | {"error": error, "error_is_public": True}


def full_cause_in(summary: dict[str, Any]) -> str | None:
    """Return the full cause of a failure, if the summary is old enough to hold it."""
    if summary.get("error_is_public"):
        return None
    return summary.get("error") or None


def remove_revealing_report(folder: Path) -> None:
    """Remove the folder's shared report, if it shows the full cause of a failure."""
    with suppress(InputError):  # A damaged summary is about to be replaced.
        if full_cause_in(read_json(folder / "summary.json") or {}):
            (folder / "report.html").unlink(missing_ok=True)


def _append_log(source: Path, target: Path) -> None:
    """Move a log to the end of another."""
    if source.is_file():
        with explain_write_errors(target):
            with target.open("ab") as file:
                file.write(source.read_bytes())
            source.unlink()
