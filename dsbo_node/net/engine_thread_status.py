"""A record of what the engine's thread is doing, which the event loop can read."""

import time


class EngineActivity:
    """This class says what the engine is waiting for, or else for how long it has been computing.

    `dsbo status` shows the first, and `timeouts.step` limits the second. The engine marks each wait
    by `with activity.waiting_for(...)`. That happens in every round, so this class is its own
    context manager, which is quicker than a generator.
    """

    def __init__(self) -> None:
        self.awaited: str | None = None
        self._busy_since = time.perf_counter()

    @property
    def busy_for(self) -> float:
        """The seconds since the last wait ended, or 0 during a wait."""
        return 0.0 if self.awaited is not None else time.perf_counter() - self._busy_since

    def waiting_for(self, what: str) -> "EngineActivity":
        self.awaited = what
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._busy_since = time.perf_counter()
        self.awaited = None
