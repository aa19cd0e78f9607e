"""The layout of a run directory, and writes that survive a crash."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

from dsbo_node.errors import InputError, RunError

FORMAT = 1
RESULT = "result.safetensors"
LOCAL = "local.safetensors"
PROBLEM_COPY = "problem-source.py"

_AT_NODES = ("node.json", "node.log", "run.json", RESULT, PROBLEM_COPY)
_AT_TOP = ("summary.json", "metrics.jsonl", "devices.csv", "links.csv", *_AT_NODES[2:])

Status = Literal["finished", "stopped", "failed"]
Metrics = dict[str, Any]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}; free some space or fix access, then resume"
        ) from None


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """After a crash or power cut the file is either the old one or the new one."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, content: dict[str, Any], mode: int = 0o666) -> None:
    write_atomically(path, json.dumps({"format": FORMAT} | content, indent=1).encode(), mode)


def read_json(path: Path) -> dict[str, Any] | None:
    """None if the file is not there."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    check_format(path, content)
    return content


def check_format(path: Path, content: Any) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if found != FORMAT:
        raise InputError(
            f"{path} has format {found}, and this dsbo reads {FORMAT}; "
            "upgrade dsbo, or check that dsbo wrote the file"
        )


def is_public(path: PurePosixPath) -> bool:
    """Whether this file of a run directory may leave its machine."""
    match path.parts:
        case ("nodes", node, name):
            return node != ".." and name in _AT_NODES
        case (name,):
            return name in _AT_TOP
    return False


def require_unused(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"--out: {out} is not empty; choose a new folder")


def lock(folder: Path, patience: float) -> IO[bytes]:
    """Held until the returned file closes or its process dies."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("ab")
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                raise InputError(
                    f"another dsbo process is using {folder}; stop it, or choose another --out"
                ) from None
            time.sleep(0.05)


@dataclass(frozen=True)
class NodeFolder:
    path: Path

    @property
    def card(self) -> Path:
        return self.path / "node.json"

    @property
    def log(self) -> Path:
        return self.path / "node.log"

    @property
    def private(self) -> Path:
        return self.path / "private"

    @property
    def token(self) -> Path:
        return self.private / "token"

    @property
    def settings(self) -> Path:
        return self.path / "run.json"

    def read_token(self) -> str:
        try:
            return self.token.read_text()
        except OSError:  # another user's, or not written yet
            return ""


@dataclass(frozen=True)
class RunFolder:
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
    def simulator(self) -> Path:
        """Where the simulator keeps its checkpoints."""
        return self.path / "private"

    def node(self, name: str) -> NodeFolder:
        return NodeFolder(self.path / "nodes" / name)

    def public_files(self) -> list[str]:
        found = (
            PurePosixPath(path.relative_to(self.path))
            for part in ("*", "nodes/*/*")
            for path in self.path.glob(part)
        )
        return [str(path) for path in found if is_public(path)]

    def store_public(self, name: str, content: bytes) -> None:
        """Whatever another machine calls a file, only the known ones are written."""
        if is_public(PurePosixPath(name)) and not (name == "run.json" and self.settings.exists()):
            write_atomically(self.path / name, content)

    def read_metrics(self) -> list[Metrics]:
        if not self.metrics.exists():
            return []
        # What follows the last line end is a line that a crash cut short.
        return [json.loads(line) for line in self.metrics.read_bytes().split(b"\n")[:-1]]

    def append_metrics(self, metrics: Metrics) -> None:
        with writing(self.metrics), self.metrics.open("a") as file:
            file.write(json.dumps(metrics) + "\n")

    def sync_metrics(self) -> None:
        with writing(self.metrics):
            _sync(self.metrics)

    def rewind(self, last_round: int) -> None:
        """Forget what happened after `last_round`."""
        kept = [line for line in self.read_metrics() if line["round"] <= last_round]
        write_atomically(self.metrics, "".join(json.dumps(line) + "\n" for line in kept).encode())

    def write_summary(self, status: Status, **details: Any) -> None:
        final = (self.read_metrics() or [{}])[-1]
        totals = {
            "rounds": final.get("round", 0),
            "seconds": final.get("seconds", 0.0),
            "bytes_sent": final.get("bytes_sent", 0),
            **{key: final[key] for key in final.keys() & {"simulated_seconds"}},
        }
        given = {key: value for key, value in details.items() if value}
        write_json(self.summary, {"status": status, **totals, "metrics": final, **given})

    def record_ending(self, status: Status, cause: str) -> None:
        """Summarise a run that ended early, unless its own summary or an earlier run's stands."""
        if not self.summary.exists() or (read_json(self.summary) or {})["status"] == "failed":
            self.write_summary(status, error=cause)
