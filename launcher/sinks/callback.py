"""The `callback` of `dsbo.run`."""

from collections.abc import Callable

from dsbo_node.events import Event
from dsbo_node.folders import RunFolder
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan
from launcher.sinks.feed import Feed
from launcher.terminal.interrupts import InterruptCounter


class Callback:
    """A sink. If the user's function raises, the run stops at a checkpoint, and `close` raises."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        function: Callable[[Metrics], object] | None,
        interrupts: InterruptCounter,
    ) -> None:
        self._function, self._interrupts = function, interrupts
        self._error: Exception | None = None
        self._feed = Feed(plan, folder, self._call, waits=False, from_the_start=False)

    def __call__(self, event: Event) -> None:
        if self._function:
            self._feed(event)

    def close(self) -> None:
        self._feed.close()
        if self._error:
            raise self._error

    def _call(self, metrics: Metrics) -> None:
        if self._function and not self._error:
            try:
                self._function(metrics)
            except Exception as error:
                self._error = error
                self._interrupts.count = max(self._interrupts.count, 1)
