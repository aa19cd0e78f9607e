"""Which folder a run gets, and what stays of it when the run ends early."""

import glob
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from dsbo_node.errors import DsboError, InputError
from dsbo_node.folders import LEDGER, RunFolder, require_unused
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.run_outcome import record_ending, record_full_cause
from dsbo_node.storage import write_atomically


def require_same_backend(folder: RunFolder, backend: str) -> None:
    """The simulator's checkpoints hold all agents, and a node's only one."""
    if folder.settings.exists() and folder.is_simulated != (backend == "sim"):
        maker = "the simulator; add --backend sim" if backend != "sim" else "real nodes"
        raise InputError(f"cannot resume {folder.path}: it was made by {maker}, or use init_from")
    if folder.remote.exists() and backend != "ssh":
        raise InputError(
            f"cannot resume {folder.path}: its hosts hold the checkpoints; add --backend ssh"
        )


def close_books(folder: RunFolder, ending: Ending, earlier_settings: bytes | None) -> None:
    is_refused = ending.failure is not None and ending.failure.kind.is_input_error
    never_started = not ending.saved.has_started
    has_spent = any(folder.path.rglob(LEDGER))
    if is_refused and earlier_settings and never_started:
        write_atomically(folder.settings, earlier_settings)  # the folder is as it was
    elif is_refused and not (earlier_settings or folder.read_metrics() or has_spent):
        # Nothing ran, so the corrected command may use the same folder.
        for path in folder.path.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif ending.status != "finished":
        with suppress(DsboError):  # the disk may be what failed
            record_ending(folder, ending.status, ending.public_error)
            if folder.is_simulated and ending.failure:
                record_full_cause(folder, ending.failure.message)


@contextmanager
def run_folder(stem: str, out: str | os.PathLike[str] | None, resume: bool) -> Iterator[RunFolder]:
    """Provide the run's folder. One that is made here is removed again if it stays empty."""
    is_ours = not (out and os.path.lexists(out))
    path = _choose_folder(stem, out, resume)
    try:
        yield RunFolder(path)
    finally:
        if is_ours:
            with suppress(OSError):
                path.rmdir()


def _choose_folder(stem: str, out: str | os.PathLike[str] | None, resume: bool) -> Path:
    if resume and not out:
        earlier = Path("runs").glob(f"{glob.escape(stem)}-{'[0-9]' * 8}-*")
        out = max(earlier, default=Path("runs", stem))
        if not RunFolder(out).settings.is_file():
            raise InputError(f"--resume: {out} holds no run; name the earlier one with --out")
    # In a new folder, resuming starts the run. So one command serves a job that is requeued.
    if resume and out and RunFolder(Path(out)).settings.is_file():
        return Path(out)
    try:
        if not out:
            return _new_folder(f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}")
        Path(out).mkdir(parents=True, exist_ok=True)
        fix = "it holds no run to resume" if resume else "choose a new folder, or add --resume"
        require_unused(Path(out), fix)
    except OSError as error:
        raise InputError(
            f"--out: cannot use {error.filename}: {error.strerror}; choose another folder"
        ) from None
    return Path(out)


def _new_folder(name: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
