"""The interface of a service that `log_to` can name."""

from typing import Protocol

from dsbo_node.run_directory.layout import Status
from dsbo_node.run_directory.metrics_file import Metrics


class MetricsStore(Protocol):
    """A service that keeps a run's evaluations. Its methods are all called from one thread.

    The constructor must raise an error if a package is missing, and must write nothing.

    Attributes:
        is_remote: Whether calls wait for a server, which may never answer.
    """

    is_remote: bool

    def open(self) -> set[int]:
        """Begin to write, and return the rounds already stored, so that none is added twice."""

    def add(self, metrics: Metrics) -> None:
        """Store either all metrics of one evaluation or none, with the round as the step."""

    def close(self, status: Status) -> None:
        """Finish writing, and record how the run has ended."""
