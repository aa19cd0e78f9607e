"""This module names a run directory's files, and finds the copy of them that has come furthest.

There is one rule for its files. Everything outside `private/` may be handed to any other site, and
holds only what a neighbour would be told. Logs, the full causes of failures, a site's own warnings
and scores, and keys lie in `private/`, which only its owner may enter.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import LOCK, PRIVATE, read_json, write_json
from dsbo_node.run_directory.metrics_file import Metrics, MetricsFile
from dsbo_node.run_directory.result_header import result_round

RESULT = "result.safetensors"
LOCAL = "local.safetensors"
SPLIT_RECORD = "splits.safetensors"
CELL_FORMATS = "formats.json"
ROW_LOSSES = "losses.safetensors"
LEDGER = "ledger.jsonl"
PROBLEM_COPY = "problem-source.py"
CLASSIFICATION = "classification.json"
CALIBRATION = "calibration.json"
TERM = "term.json"
SUSPECTS = "suspects.csv"
CONFUSION = "confusion.csv"
PRIVACY = "privacy.json"
WARNINGS = "warnings.json"
FAILURE = "failure.log"
REPORT = "report.html"
FIGURES = "figures"
RUN_FIGURES = ("progress", "agreement", "network", "x")

# A process with more agents writes no files for each, as a fleet would make thousands of them.
MOST_SCORED_AGENTS = 100

Status = Literal["finished", "stopped", "failed"]


def require_unused(out: Path, fix: str = "choose a new folder") -> None:
    """Refuse an output folder that holds anything but a lock."""
    if out.exists() and (out.is_file() or any(each.name != LOCK for each in out.iterdir())):
        raise InputError(f"--out: {out} is not empty; {fix}")


def locate_run(path: Path) -> "tuple[RunFolder, str | None]":
    """Return the run directory that `path` is or lies in, and the node whose folder it is."""
    whole = path.resolve()
    if whole.parent.name == "nodes" and not (whole / "nodes").is_dir():
        return RunFolder(whole.parents[1]), whole.name
    return RunFolder(path), None


@dataclass(frozen=True)
class FolderProgress:
    """This says how far one copy of a run's shared files has come."""

    result: int  # This is the round of the result, or 0 without one.
    term: int  # This is the term of the last group of members that wrote here.
    metrics_lines: int
    has_summary: bool

    @property
    def rank(self) -> tuple[int, ...]:
        """The key by which copies are ordered.

        The result comes first, since only a committed round gets one. Lines of metrics come after
        the term, because an earlier group's may be of rounds that were given up.
        """
        return self.result, self.term, self.metrics_lines, self.has_summary

    @property
    def has_rounds(self) -> bool:
        return bool(self.result or self.metrics_lines)


def choose_furthest_copy(folders: "Iterable[RunFolder]") -> "RunFolder":
    """Choose among copies of a run's shared files. Of equal ones, the first counts."""
    return max(folders, key=lambda each: (each.settings.exists(), each.progress().rank))


@dataclass(frozen=True)
class NodeFolder:
    """This is the folder `nodes/NAME` in a run directory. Only that node writes there."""

    path: Path

    @property
    def card(self) -> Path:
        """The file in which the node tells its name and address."""
        return self.path / "node.json"

    @property
    def hub_marker(self) -> Path:
        """This empty file says that the folder is a hub's, and so no site's."""
        return self.private / "hub"

    @property
    def log(self) -> Path:
        return self.private / "node.log"

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    @property
    def token(self) -> Path:
        """The secret that admits its owner's commands to the node."""
        return self.private / "token"

    @property
    def settings(self) -> Path:
        return self.path / "run.json"

    @property
    def copy(self) -> "RunFolder":
        """The copy that a real node keeps of all that is at the top of the run directory."""
        return RunFolder(self.path)

    @property
    def scores(self) -> Path:
        return self.private / "scores.json"

    @property
    def scores_alone(self) -> Path:
        """The scores that the site gets if it trains on its own rows only."""
        return self.private / "alone.json"

    @property
    def tuning(self) -> Path:
        """In a run with x frozen, the site's own sums that compare the tuned run with it."""
        return self.private / "tuning.json"

    def discard_statements(self) -> None:
        """Delete the files that would understate the privacy spent once the run goes on."""
        for name in (REPORT, PRIVACY):
            (self.private / name).unlink(missing_ok=True)

    def read_token(self) -> str:
        """Return the token, or "" if it is another user's or has not been written yet."""
        try:
            return self.token.read_text()
        except OSError:
            return ""


@dataclass(frozen=True)
class RunFolder:
    """This is a run directory. The first member writes the files at its top."""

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
        """The file that names the run's folder on SSH hosts."""
        return self.path / "remote.json"

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    @property
    def simulator(self) -> Path:
        """The folder in which the simulator keeps its checkpoints."""
        return self.private

    @property
    def certificates(self) -> Path:
        """The folder of the certificates and keys that a launcher makes for its hosts."""
        return self.private / "certs"

    @property
    def is_simulated(self) -> bool:
        """Whether the simulator has written this directory."""
        # Runs on hosts have a `private/` too, but also their certificates or nodes' cards.
        has_hosts = self.certificates.is_dir() or any(self.path.glob("nodes/*/node.json"))
        return self.simulator.is_dir() and not has_hosts

    @property
    def status(self) -> Status | None:
        """How the run has ended, or None until it has."""
        return (read_json(self.summary) or {}).get("status")

    @property
    def baselines(self) -> "RunFolder":
        """The folder of the further runs that `--baselines` needs."""
        return RunFolder(self.path / "baselines")

    @property
    def frozen(self) -> "RunFolder":
        """The directory of the baseline, which is the same run without tuning."""
        return RunFolder(self.baselines.path / "frozen")

    @property
    def tuned(self) -> "RunFolder | None":
        """The run whose `frozen` directory this is, if there is one."""
        whole = self.path.absolute()
        candidate = RunFolder(whole.parent.parent)
        return candidate if candidate.frozen.path == whole else None

    def node(self, name: str) -> NodeFolder:
        return NodeFolder(self.path / "nodes" / name)

    def sites_here(self) -> list[str]:
        """List the sites whose private files this machine holds, and this user may read."""
        found = (NodeFolder(each.parent) for each in self.path.glob("nodes/*/private"))
        readable = (each for each in found if os.access(each.private, os.R_OK | os.X_OK))
        return sorted(each.path.name for each in readable if not each.hub_marker.exists())

    def furthest(self) -> "RunFolder":
        """Return this directory or a node's copy, whichever has come furthest.

        A site has files at the top of its directory only while it is the first member.
        """
        return choose_furthest_copy([self, *self.copies()])

    def copies(self) -> "list[RunFolder]":
        """Return the nodes' copies of the files at the top."""
        return [RunFolder(file.parent) for file in sorted(self.path.glob("nodes/*/run.json"))]

    def progress(self) -> FolderProgress:
        """Measure how far the shared files in this folder have come."""
        lines = self.metrics.read_bytes().count(b"\n") if self.metrics.exists() else 0
        term = 0
        with suppress(InputError):  # A damaged file must not hide a result.
            term = (read_json(self.path / TERM) or {}).get("term", 0)
        return FolderProgress(result_round(self.path / RESULT), term, lines, self.summary.exists())

    def record_term(self, term: int) -> None:
        """Note which group of members writes here. Runs whose members never change have none."""
        if term:
            write_json(self.path / TERM, {"term": term})

    def discard_report(self) -> None:
        """Delete the pages and figures, which are out of date once the run goes on or ends."""
        folders = [self.path, self.private]
        if self.is_simulated:  # A real node looks after its own folder.
            folders += [*self.path.glob("nodes/*"), *self.path.glob("nodes/*/private")]
        for folder in filter(Path.is_dir, folders):
            (folder / REPORT).unlink(missing_ok=True)
            for name in RUN_FIGURES:
                for suffix in ("png", "pdf"):
                    (folder / FIGURES / f"{name}.{suffix}").unlink(missing_ok=True)

    def read_metrics(self) -> list[Metrics]:
        return MetricsFile(self.metrics).read()
