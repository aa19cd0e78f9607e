"""Turns Ctrl-C and SIGTERM into a count that a run can act on in its own time."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)  # the last is Slurm's warning


class InterruptCounter:
    """Owns the signal handlers for the length of a `with` block."""

    def __init__(self) -> None:
        self.count, self._second_raises = 0, False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    @contextmanager
    def second_raises(self) -> Iterator[None]:
        """For work in this thread, which a second Ctrl-C must end even inside a round."""
        self._second_raises = True
        try:
            yield
        finally:
            self._second_raises = False

    def _note(self, *_: object) -> None:
        self.count += 1
        if self.count == 2 and self._second_raises:
            raise KeyboardInterrupt
