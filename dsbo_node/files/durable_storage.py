"""This module writes files so that they survive a crash, reads JSON files, and locks folders."""

import errno
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError, RunError

FORMAT = 1  # This is the format of every stored file that has no number of its own.
LOCK = ".lock"
PRIVATE = "private"  # This is the name of every folder whose files stay with their owner.


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` within the block into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}; free some space or fix access, then resume"
        ) from None


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner may enter, unless it exists already."""
    with explain_write_errors(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_atomically(
    path: Path, content: bytes | Iterator[bytes | memoryview], mode: int = 0o666
) -> None:
    """Replace a file so that a crash or a power cut leaves either the old one or the new one.

    A file in a `private/` folder is its owner's alone, whatever the `mode`.
    """
    pieces = [content] if isinstance(content, bytes) else content
    draft = path.with_name(f".{path.name}.draft")
    with explain_write_errors(path):
        if path.parent.name == PRIVATE:
            make_private_folder(path.parent)
            mode &= 0o700
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(pieces)
                file.flush()
                _flush_to_disk(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush_to_disk(descriptor)
    except OSError as error:
        # Some file systems, such as CIFS, have no way to sync a folder.
        if not (path.is_dir() and error.errno in (errno.EINVAL, errno.ENOTSUP, errno.EBADF)):
            raise
    finally:
        os.close(descriptor)


def _flush_to_disk(descriptor: int) -> None:
    # On macOS, `fsync` leaves the data in the drive's own cache, where a power cut loses it.
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # Network file systems lack it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write a JSON file atomically. It gets the usual `format`, unless `content` has one."""
    write_atomically(path, json.dumps({"format": FORMAT} | content, indent=1).encode())


def read_json(path: Path, newest_format: int = FORMAT) -> dict[str, Any] | None:
    """Return the content of a file that `write_json` wrote, or None if the file is not there."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    check_format(path, content, newest_format)
    return content


def check_format(path: Path, content: Any, newest_format: int) -> None:
    """Refuse content that names no format, or a newer one than this release can read."""
    found = content.get("format") if isinstance(content, dict) else None
    if found not in range(1, newest_format + 1):
        raise InputError(
            f"{path} has format {found}, and this dsbo reads {newest_format}; "
            "upgrade dsbo, or check that dsbo wrote the file"
        )


@contextmanager
def lock_folder(folder: Path, patience: float | None = None) -> Iterator[None]:
    """Keep other dsbo processes out of a folder until the block ends or this process dies.

    It waits for up to `patience` seconds for another holder, or for ever if that is None.
    """
    import filelock  # It is slow to import, and most commands lock nothing.

    with explain_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK).open("ab").close()
    # A soft lock is a mere file, which would outlive a holder that is killed.
    file_lock = filelock.FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        file_lock.acquire(timeout=patience)
    except filelock.Timeout:
        raise InputError(
            f"another dsbo process is using {folder}; stop it, or choose another --out"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot lock {folder} ({error.strerror}), so two processes could spoil it; use "
            "another file system, or mount this one with locks, as by Lustre's -o flock"
        ) from None
    try:
        yield
    finally:
        file_lock.release()
