"""This module logs the clients that are turned away, at a rate that cannot fill the disk."""

import time

import structlog

MAX_LINES_PER_MINUTE = 30
MAX_CAUSE_LENGTH = 300

log = structlog.get_logger()
_recent_times: list[float] = []


def log_refusal(client: str, cause: str) -> None:
    now = time.monotonic()
    _recent_times[:] = [moment for moment in _recent_times if now - moment < 60]
    if len(_recent_times) < MAX_LINES_PER_MINUTE:
        _recent_times.append(now)
        log.warning("turned away", client=client, cause=cause[:MAX_CAUSE_LENGTH])
