"""Turns Ctrl-C and SIGTERM into a count that a run can act on in its own time."""

import math
import signal
import threading
import time
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)  # the last is Slurm's warning


class Interrupts:
    def __init__(self) -> None:
        self.count, self.first_at = 0, math.inf
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, *_: object) -> None:
        self.count, self.first_at = self.count + 1, min(self.first_at, time.monotonic())
