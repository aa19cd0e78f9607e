"""This module chooses a run's directory, and decides what stays of it when the run ends early."""

import glob
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsbo_node.common.errors import DsboError, InputError
from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.run_directory.layout import LEDGER, RunFolder, require_unused
from dsbo_node.run_directory.run_outcome import record_ending, record_full_cause

DEFAULT_PARENT = Path("runs")


@contextmanager
def open_run_directory(
    run_name: str, out: str | os.PathLike[str] | None, resume: bool
) -> Iterator[RunFolder]:
    """Provide the run's folder. One that is made here is removed again if it stays empty.

    Without `out`, a new run gets `runs/NAME-DATE-TIME`, and a resumed one the latest such folder.
    """
    requested = Path(out) if out else None
    existed = requested is not None and os.path.lexists(requested)
    path = _choose_folder(run_name, requested, resume)
    try:
        yield RunFolder(path)
    finally:
        if not existed:
            with suppress(OSError):
                path.rmdir()


def require_same_backend(folder: RunFolder, backend: str) -> None:
    """Refuse to resume on a backend that cannot use the run's checkpoints.

    The simulator's checkpoints hold all agents and a node's only one, and those of an SSH run lie
    on its hosts.
    """
    if folder.settings.exists() and folder.is_simulated != (backend == "sim"):
        maker = "the simulator; add --backend sim" if folder.is_simulated else "real nodes"
        raise InputError(f"cannot resume {folder.path}: it was made by {maker}, or use init_from")
    if folder.remote.exists() and backend != "ssh":
        raise InputError(
            f"cannot resume {folder.path}: its hosts hold the checkpoints; add --backend ssh"
        )


def finalize_run_directory(
    folder: RunFolder, ending: Ending, earlier_settings: bytes | None
) -> None:
    """Undo the traces of a run that was refused, or else record that it stopped or failed.

    `earlier_settings` is the run.json that the folder had before, if the run was resumed.
    """
    is_refused = ending.failure is not None and ending.failure.kind.is_input_error
    if is_refused and earlier_settings and not ending.saved.has_started:
        write_atomically(folder.settings, earlier_settings)  # Nothing else has changed.
    elif is_refused and not earlier_settings and not _has_metrics_or_ledger(folder):
        _empty_folder(folder.path)  # The corrected command may then use the same folder.
    elif ending.status != "finished":
        with suppress(DsboError):  # The disk may be what failed.
            record_ending(folder, ending.status, ending.public_error)
            if folder.is_simulated and ending.failure:
                record_full_cause(folder, ending.failure.message)


def _has_metrics_or_ledger(folder: RunFolder) -> bool:
    return bool(folder.read_metrics()) or any(folder.path.rglob(LEDGER))


def _empty_folder(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _choose_folder(run_name: str, out: Path | None, resume: bool) -> Path:
    if resume and out is None:
        return _find_latest_run(run_name)
    if resume and out is not None and RunFolder(out).settings.is_file():
        return out
    # In a new folder, resuming starts the run. So one command serves a job that is requeued.
    try:
        if out is None:
            return _make_unique_folder(f"{run_name}-{time.strftime('%Y%m%d-%H%M%S')}")
        out.mkdir(parents=True, exist_ok=True)
        fix = "it holds no run to resume" if resume else "choose a new folder, or add --resume"
        require_unused(out, fix)
    except OSError as error:
        raise InputError(
            f"--out: cannot use {error.filename}: {error.strerror}; choose another folder"
        ) from None
    return out


def _find_latest_run(run_name: str) -> Path:
    any_date = "[0-9]" * 8
    dated = DEFAULT_PARENT.glob(f"{glob.escape(run_name)}-{any_date}-*")
    latest = max(dated, default=DEFAULT_PARENT / run_name)
    if not RunFolder(latest).settings.is_file():
        raise InputError(f"--resume: {latest} holds no run; name the earlier one with --out")
    return latest


def _make_unique_folder(name: str) -> Path:
    """Make `runs/NAME`, or else the first of NAME-2, NAME-3 and so on that does not exist."""
    DEFAULT_PARENT.mkdir(exist_ok=True)
    path = DEFAULT_PARENT / name
    number = 1
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            number += 1
            path = DEFAULT_PARENT / f"{name}-{number}"
        else:
            return path
