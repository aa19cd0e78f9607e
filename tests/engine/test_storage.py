import fcntl
import os
from pathlib import Path

from dsbo_node import storage


def test_where_fsync_stops_at_the_drives_cache_a_full_flush_is_asked_for(monkeypatch):
    """That is so on macOS, whose call is imitated here."""
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    storage.write_atomically(Path("ledger"), b"line")
    storage.sync(Path("ledger"))
    assert calls == [51, 51, 51]
