import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dsbo_node.common.errors import InputError
from dsbo_node.files import durable_storage


def test_where_fsync_stops_at_the_drives_cache_a_full_flush_is_asked_for(monkeypatch):
    """That is so on macOS, whose call is imitated here."""
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    durable_storage.write_atomically(Path("ledger"), b"line")
    durable_storage.sync(Path("ledger"))
    assert calls == [51, 51, 51]


HOLD_THE_LOCK = """
import sys, pathlib
from dsbo_node.files.durable_storage import lock_folder
with lock_folder(pathlib.Path("out")):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_lock_keeps_others_out_until_its_holder_is_killed():
    command = [sys.executable, "-c", HOLD_THE_LOCK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        inode = Path("out/.lock").stat().st_ino
        with (
            pytest.raises(InputError, match="another dsbo"),
            durable_storage.lock_folder(Path("out"), patience=0),
        ):
            pass
        holder.kill()
    with durable_storage.lock_folder(Path("out"), patience=0):
        pass
    # A process that waits has this file open, so it must never be replaced.
    assert Path("out/.lock").stat().st_ino == inode
