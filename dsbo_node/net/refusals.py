"""Logs the clients that are turned away, without letting them fill the disk."""

import os
import re
import sys
import threading
import time

import structlog

MOST_PER_MINUTE = 30

log = structlog.get_logger()
_recent: list[float] = []


def log_refusal(client: str, cause: str) -> None:
    now = time.monotonic()
    _recent[:] = [moment for moment in _recent if now - moment < 60]
    if len(_recent) < MOST_PER_MINUTE:
        _recent.append(now)
        log.warning("turned away", client=client, cause=cause[:300])


def log_tls_refusals() -> None:
    """gRPC's core tells of a failed TLS handshake only on standard error, so listen there."""
    (reading, writing), original = os.pipe(), os.fdopen(os.dup(2), "w", buffering=1)
    os.dup2(writing, 2)
    os.close(writing)
    sys.stderr = original

    def sift() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            for line in lines:
                if failed := re.search(r"Handshake failed with (?:\w+ )*error \w+: (.*)", line):
                    log_refusal("unknown", f"TLS: {failed[1].rpartition('OPENSSL_internal:')[2]}")
                elif not re.match(r"[IWE]\d{4} |WARNING: All log messages", line):
                    original.write(line)

    threading.Thread(target=sift, name="tls-log", daemon=True).start()
