"""The layout of a run directory.

There is one rule for its files. Everything outside `private/` may be handed to any other site, and
holds only what a neighbour would be told. Logs, the full causes of failures, a site's own warnings
and scores, and keys lie in `private/`, which only its owner may enter.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from dsbo_node.errors import InputError
from dsbo_node.history import History, Metrics
from dsbo_node.storage import LOCK, PRIVATE, read_json, write_atomically, write_json
from dsbo_node.tensor_headers import result_round

RESULT = "result.safetensors"
LOCAL = "local.safetensors"
SPLIT_RECORD = "splits.safetensors"
LEDGER = "ledger.jsonl"
PROBLEM_COPY = "problem-source.py"
CLASSIFICATION = "classification.json"
TERM = "term.json"
SUSPECTS, CONFUSION, PRIVACY = "suspects.csv", "confusion.csv", "privacy.json"
WARNINGS, FAILURE, REPORT = "warnings.json", "failure.log", "report.html"
MOST_SCORED_AGENTS = 100  # in one process; a simulated fleet would write thousands of files

_AT_TOP = (
    "run.json", "metrics.jsonl", "summary.json", "devices.csv", "links.csv",
    RESULT, PROBLEM_COPY, CLASSIFICATION, TERM,
)  # fmt: skip
_AT_NODES = ("node.json", *_AT_TOP)

Status = Literal["finished", "stopped", "failed"]


def is_public(path: PurePosixPath) -> bool:
    """Whether this file of a run directory may leave its machine."""
    match path.parts:
        case ("nodes", node, name):
            return node != ".." and name in _AT_NODES
        case (name,):
            return name in _AT_TOP
    return False


def public_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the summary without the full cause of a failure, which earlier releases put there."""
    if not summary.get("error") or summary.get("error_is_public"):
        return summary
    error = "the run has failed; only the site's own files have the cause"
    return summary | {"error": error, "error_is_public": True}


def require_unused(out: Path, fix: str = "choose a new folder") -> None:
    if out.exists() and (out.is_file() or any(each.name != LOCK for each in out.iterdir())):
        raise InputError(f"--out: {out} is not empty; {fix}")


def locate(path: Path) -> "tuple[RunFolder, str | None]":
    """The run directory that `path` is or lies in, and the node whose folder it is."""
    whole = path.resolve()
    if whole.parent.name == "nodes" and not (whole / "nodes").is_dir():
        return RunFolder(whole.parents[1]), whole.name
    return RunFolder(path), None


@dataclass(frozen=True)
class FolderProgress:
    """How far one copy of a run's shared files has come."""

    result: int  # its round, or 0 without one
    term: int  # of the last group of members that wrote here; see `lifecycle.view_decision`
    metrics_lines: int
    has_summary: bool

    @property
    def rank(self) -> tuple[int, ...]:
        """The newest result counts, since only a committed round gets one.

        Lines of metrics come after the term, because an earlier group's may be of rounds that were
        given up.
        """
        return self.result, self.term, self.metrics_lines, self.has_summary

    @property
    def has_rounds(self) -> bool:
        return bool(self.result or self.metrics_lines)


def furthest_of(folders: "Iterable[RunFolder]") -> "RunFolder":
    """Choose among copies of a run's shared files. Of equal ones, the first counts."""
    return max(folders, key=lambda each: (each.settings.exists(), each.progress().rank))


@dataclass(frozen=True)
class NodeFolder:
    """`nodes/NAME` in a run directory. Only that node writes there."""

    path: Path

    @property
    def card(self) -> Path:
        return self.path / "node.json"

    @property
    def log(self) -> Path:
        return self.private / "node.log"

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    @property
    def token(self) -> Path:
        return self.private / "token"

    @property
    def settings(self) -> Path:
        return self.path / "run.json"

    @property
    def copy(self) -> "RunFolder":
        """A real node keeps its own copy of all that is at the top of the run directory."""
        return RunFolder(self.path)

    @property
    def scores(self) -> Path:
        return self.private / "scores.json"

    @property
    def scores_alone(self) -> Path:
        return self.private / "alone.json"

    def discard_statements(self) -> None:
        """Call this when the run goes on. These files would understate the privacy spent."""
        for name in (REPORT, PRIVACY):
            (self.private / name).unlink(missing_ok=True)

    def read_token(self) -> str:
        try:
            return self.token.read_text()
        except OSError:  # another user's, or not written yet
            return ""


@dataclass(frozen=True)
class RunFolder:
    """A run directory. The first member writes the files at its top."""

    path: Path

    @property
    def settings(self) -> Path:
        return self.path / "run.json"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def devices(self) -> Path:
        return self.path / "devices.csv"

    @property
    def links(self) -> Path:
        return self.path / "links.csv"

    @property
    def remote(self) -> Path:
        """Names the run's folder on SSH hosts."""
        return self.path / "remote.json"

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    @property
    def simulator(self) -> Path:
        """Where the simulator keeps its checkpoints."""
        return self.private

    @property
    def certificates(self) -> Path:
        """Those that a launcher makes for its hosts, with their keys and the authority's."""
        return self.private / "certs"

    @property
    def is_simulated(self) -> bool:
        """Runs on hosts have a `private/` too, but also their certificates or nodes' cards."""
        has_hosts = self.certificates.is_dir() or any(self.path.glob("nodes/*/node.json"))
        return self.simulator.is_dir() and not has_hosts

    @property
    def status(self) -> Status | None:
        """None until the run has ended."""
        return (read_json(self.summary) or {}).get("status")

    @property
    def frozen(self) -> "RunFolder":
        """The same run without tuning."""
        return RunFolder(self.path / "baselines" / "frozen")

    def node(self, name: str) -> NodeFolder:
        return NodeFolder(self.path / "nodes" / name)

    def sites_here(self) -> list[str]:
        """Those whose private files this machine holds, and this user may read."""
        found = self.path.glob("nodes/*/private")
        return sorted(each.parent.name for each in found if os.access(each, os.R_OK | os.X_OK))

    def furthest(self) -> "RunFolder":
        """Itself or a node's copy. Only a site that is the first member has files at its top."""
        return furthest_of([self, *self.copies()])

    def copies(self) -> "list[RunFolder]":
        """Return the nodes' copies of the files at the top."""
        return [RunFolder(file.parent) for file in sorted(self.path.glob("nodes/*/run.json"))]

    def progress(self) -> FolderProgress:
        lines = self.metrics.read_bytes().count(b"\n") if self.metrics.exists() else 0
        term = 0
        with suppress(InputError):  # a damaged file must not hide a result
            term = (read_json(self.path / TERM) or {}).get("term", 0)
        return FolderProgress(result_round(self.path / RESULT), term, lines, self.summary.exists())

    def record_term(self, term: int) -> None:
        """Note which group of members writes here. Runs whose members never change have none."""
        if term:
            write_json(self.path / TERM, {"term": term})

    def public_files(self) -> list[str]:
        found = (
            PurePosixPath(path.relative_to(self.path))
            for part in ("*", "nodes/*/*")
            for path in self.path.glob(part)
        )
        return [str(path) for path in found if is_public(path)]

    def store_public(self, name: str, content: bytes) -> None:
        """Whatever another machine calls a file, only the known ones are written."""
        path = PurePosixPath(name)
        if not is_public(path) or (name == "run.json" and self.settings.exists()):
            return
        if path.name == self.summary.name:
            try:
                content = json.dumps(public_summary(json.loads(content)), indent=1).encode()
            except (ValueError, AttributeError):
                raise InputError(f"the {name} that came for {self.path} is damaged") from None
        write_atomically(self.path / name, content)

    def discard_report(self) -> None:
        """Call this when the run goes on. The page would tell of less than has happened since."""
        (self.path / REPORT).unlink(missing_ok=True)

    def read_metrics(self) -> list[Metrics]:
        return History(self.metrics).read()

    def write_summary(self, status: Status, final: Metrics, **details: Any) -> None:
        totals = {
            "rounds": final.get("round", 0),
            "seconds": final.get("seconds", 0.0),
            "bytes_sent": final.get("bytes_sent", 0),
            **{key: final[key] for key in final.keys() & {"simulated_seconds"}},
        }
        given = {
            key: value
            for key, value in details.items()
            if value or key in ("best_round", "members")
        }
        write_json(self.summary, {"status": status, **totals, "metrics": final, **given})

    def record_ending(self, status: Status, public_cause: str) -> None:
        """Summarise a run that ended early, unless its own summary or an earlier run's stands."""
        earlier = read_json(self.summary) or {}
        if earlier.get("status") in (None, "failed"):
            self.write_summary(
                status,
                (self.read_metrics() or [{}])[-1],
                error=public_cause,
                error_is_public=bool(public_cause),
                warnings=earlier.get("warnings"),
            )

    def add_warnings(self, messages: Iterable[str]) -> None:
        """Add shared warnings to the summary, if there is one."""
        if summary := read_json(self.summary):
            earlier = summary.get("warnings", [])
            if (joined := list(dict.fromkeys([*earlier, *messages]))) != earlier:
                write_json(self.summary, summary | {"warnings": joined})

    def record_full_cause(self, cause: str) -> None:
        """Keep the cause of this node's or simulator's failure, unless an earlier result stands."""
        if self.status in (None, "failed"):
            text = f"{cause}\n".encode(errors="backslashreplace")
            write_atomically(self.private / FAILURE, text)

    def read_full_cause(self) -> str | None:
        """Return why this node or simulator has failed, in words that may quote its rows."""
        if (path := self.private / FAILURE).is_file():
            return path.read_text("utf-8").rstrip()
        summary = read_json(self.summary) or {}
        return None if summary.get("error_is_public") else summary.get("error")
