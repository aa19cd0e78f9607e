"""This module passes a run's evaluations to the `callback` of `dsbo.run`."""

from collections.abc import Callable

from dsbo_node.lifecycle.engine_events import Event
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.sinks.evaluation_deduplicator import EvaluationDeduplicator
from launcher.terminal.interrupts import InterruptCounter

MetricsCallback = Callable[[Metrics], object]


class UserCallbackSink:
    """This class calls the user's function, if there is one, with each new evaluation.

    If the function raises an exception, the run stops at a checkpoint, and `close` raises it again.
    """

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        callback: MetricsCallback | None,
        interrupts: InterruptCounter,
    ) -> None:
        self._callback = callback
        self._interrupts = interrupts
        self._error: Exception | None = None
        self._evaluations = EvaluationDeduplicator(
            plan, folder, self._call_user, wait_for_checkpoint=False, include_earlier=False
        )

    def __call__(self, event: Event) -> None:
        if self._callback:
            self._evaluations(event)

    def close(self) -> None:
        self._evaluations.close()
        if self._error:
            raise self._error

    def _call_user(self, metrics: Metrics) -> None:
        if self._callback and not self._error:
            try:
                self._callback(metrics)
            except Exception as error:
                self._error = error
                self._interrupts.request_stop()
