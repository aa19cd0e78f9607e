"""Writes that survive a crash, JSON files with a format number, and the lock on a folder."""

import fcntl
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dsbo_node.errors import InputError, RunError

FORMAT = 1
LOCK = ".lock"
PRIVATE = "private"  # the name of every folder whose files stay with their owner


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}; free some space or fix access, then resume"
        ) from None


def make_private_folder(path: Path) -> None:
    with writing(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_atomically(
    path: Path, content: bytes | Iterator[bytes | memoryview], mode: int = 0o666
) -> None:
    """After a crash or power cut the file is either the old one or the new one.

    A file in a `private/` folder is its owner's alone, whatever the `mode`.
    """
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        if path.parent.name == PRIVATE:
            make_private_folder(path.parent)
            mode &= 0o700
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                _flush_to_disk(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


def _flush_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache, where a power cut loses it."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT} | content, indent=1).encode())


def read_json(path: Path, newest_format: int = FORMAT) -> dict[str, Any] | None:
    """None if the file is not there."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    check_format(path, content, newest_format)
    return content


def check_format(path: Path, content: Any, newest: int = FORMAT) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if found not in range(1, newest + 1):
        raise InputError(
            f"{path} has format {found}, and this dsbo reads {newest}; "
            "upgrade dsbo, or check that dsbo wrote the file"
        )


def lock(folder: Path, patience: float = math.inf) -> IO[bytes]:
    """Held until the returned file closes or its process dies."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("ab")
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
        except OSError as error:
            file.close()
            raise InputError(
                f"cannot lock {folder} ({error.strerror}), so two processes could spoil it; use "
                "another file system, or mount this one with locks, as by Lustre's -o flock"
            ) from None
