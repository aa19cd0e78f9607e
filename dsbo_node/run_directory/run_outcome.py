"""This module records how a run has ended: in summary.json, and in a failure's private cause."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dsbo_node.files.durable_storage import read_json, write_atomically, write_json
from dsbo_node.migrations.run_directory import full_cause_in
from dsbo_node.run_directory.layout import FAILURE, RunFolder, Status
from dsbo_node.run_directory.metrics_file import Metrics

_KEPT_EVEN_IF_EMPTY = ("best_round", "members", "network_share", "explained_by_curves")


def write_summary(folder: RunFolder, status: Status, final: Metrics, **details: Any) -> None:
    """Write summary.json from the last line of metrics. Empty `details` are left out."""
    summary: dict[str, Any] = {
        "status": status,
        "rounds": final.get("round", 0),
        "seconds": final.get("seconds", 0.0),
        "bytes_sent": final.get("bytes_sent", 0),
    }
    if "simulated_seconds" in final:
        summary["simulated_seconds"] = final["simulated_seconds"]
    summary["metrics"] = final
    for key, value in details.items():
        if value or key in _KEPT_EVEN_IF_EMPTY:
            summary[key] = value
    write_json(folder.summary, summary)
    if status != "finished":  # No new report follows, to replace one from before this ending.
        with suppress(OSError):
            folder.discard_report()


def record_ending(folder: RunFolder, status: Status, public_cause: str) -> None:
    """Summarise a run that ended early, unless its own summary or an earlier run's stands."""
    earlier = read_json(folder.summary) or {}
    if earlier.get("status") in (None, "failed"):
        lines = folder.read_metrics()
        write_summary(
            folder,
            status,
            final=lines[-1] if lines else {},
            error=public_cause,
            error_is_public=bool(public_cause),
            warnings=earlier.get("warnings"),
        )


def add_warnings(folder: RunFolder, messages: Iterable[str]) -> None:
    """Add shared warnings to the summary, if there is one. Each is listed once."""
    if summary := read_json(folder.summary):
        earlier = summary.get("warnings", [])
        joined = list(dict.fromkeys([*earlier, *messages]))
        if joined != earlier:
            write_json(folder.summary, summary | {"warnings": joined})


def record_full_cause(folder: RunFolder, cause: str) -> None:
    """Keep the cause of this node's or simulator's failure, unless an earlier result stands."""
    if folder.status in (None, "failed"):
        write_atomically(folder.private / FAILURE, f"{cause}\n".encode(errors="backslashreplace"))


def read_full_cause(folder: RunFolder) -> str | None:
    """Return why this node or simulator has failed, in words that may quote its rows."""
    path = folder.private / FAILURE
    if path.is_file():
        return path.read_text("utf-8").rstrip()
    return full_cause_in(read_json(folder.summary) or {})
