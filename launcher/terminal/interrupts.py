"""This module turns Ctrl-C and SIGTERM into a count that a run can act on in its own time."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

# Slurm sends SIGUSR1 as a warning before its time limit.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class InterruptCounter:
    """This counts the signals that arrive within its `with` block, in place of their handlers.

    The first signal asks a run to stop at a checkpoint, and the second to stop at once. Only the
    main thread may set handlers, so in any other thread no signal is counted.
    """

    def __init__(self) -> None:
        self.count = 0
        self._raises_on_second = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def request_stop(self) -> None:
        """Ask for a stop at a checkpoint, as a first Ctrl-C does."""
        self.count = max(self.count, 1)

    @contextmanager
    def raise_on_second_signal(self) -> Iterator[None]:
        """Let the second signal raise KeyboardInterrupt, to end a round that this thread runs."""
        self._raises_on_second = True
        try:
            yield
        finally:
            self._raises_on_second = False

    def _handle_signal(self, *_: object) -> None:
        self.count += 1
        if self.count == 2 and self._raises_on_second:
            raise KeyboardInterrupt
