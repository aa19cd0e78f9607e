"""Long work outside the rounds says how far it is, to whoever listens.

The work only calls `report_progress` or `track`. The command line shows that in the terminal, and a
node writes it to its log and tells its launcher.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

QUIET_SECONDS = 2.0  # Work that is over sooner is not worth a word.

T = TypeVar("T")


@dataclass(frozen=True)
class WorkProgressed:
    """This share of a task is done. The task is a fixed phrase, since it may leave the site."""

    task: str
    share: float

    def __str__(self) -> str:
        return f"{self.task}: {self.share:.0%}"


class _ThrottledListener:
    def __init__(self, listener: Callable[[WorkProgressed], None], interval: float) -> None:
        self._listener = listener
        self._interval = interval
        self._next_at = time.monotonic() + QUIET_SECONDS

    def __call__(self, task: str, share: float) -> None:
        if (now := time.monotonic()) >= self._next_at:
            self._next_at = now + self._interval
            self._listener(WorkProgressed(task, share))


_listener: ContextVar[_ThrottledListener | None] = ContextVar("listener", default=None)


@contextmanager
def listen_to_progress(
    listener: Callable[[WorkProgressed], None], interval: float = QUIET_SECONDS
) -> Iterator[None]:
    """Give the listener this thread's progress in the block, at most once in `interval` seconds."""
    token = _listener.set(_ThrottledListener(listener, interval))
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(task: str, share: float) -> None:
    if listener := _listener.get():
        listener(task, share)


def track(items: Collection[T], task: str) -> Iterator[T]:
    """Yield the items, and report the share of them that is done."""
    for done, item in enumerate(items):
        if len(items) > 1:
            report_progress(task, done / len(items))
        yield item
