"""This module logs a run's evaluations to the stores that its `log_to` names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Protocol

from dsbo_node.lifecycle.engine_events import Event
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder, Status
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.sinks.evaluation_deduplicator import EvaluationDeduplicator
from launcher.sinks.mlflow_store import MlflowStore
from launcher.sinks.tensorboard_store import TensorBoardStore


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


STORES: dict[str, Callable[[Plan, RunFolder], MetricsStore]] = {
    "tensorboard": TensorBoardStore,
    "mlflow": MlflowStore,
}
# At the end of a run, a server gets this many seconds for each call. MLflow's client would retry
# for minutes.
SERVER_TIMEOUT = 5.0


def require_store_packages(plan: Plan) -> None:
    """Raise an error that names the missing extra, if a store of `log_to` needs one."""
    for name in plan.run.log_to or ():
        STORES[name](plan, RunFolder(Path()))


class MetricsLoggingSink:
    """This class adds each evaluation to every store, once a checkpoint covers it.

    Nothing is written before the first event. If a store fails, `warn` is told why, and the run
    goes on without that store.
    """

    def __init__(self, plan: Plan, folder: RunFolder, warn: Callable[[str], None]) -> None:
        self._writers = [
            _BackgroundStoreWriter(name, STORES[name](plan, folder), warn)
            for name in dict.fromkeys(plan.run.log_to or ())
        ]
        self._evaluations = EvaluationDeduplicator(
            plan, folder, self._add_to_stores, wait_for_checkpoint=True, include_earlier=True
        )

    def __call__(self, event: Event) -> None:
        if self._writers:
            self._evaluations(event)

    def close(self, status: Status) -> None:
        self._evaluations.close()
        for writer in self._writers:
            writer.close(status)

    def _add_to_stores(self, metrics: Metrics) -> None:
        for writer in self._writers:
            writer.add(metrics)


class _BackgroundStoreWriter:
    """This calls a store from its own thread, so that a slow or broken one holds up no round.

    The thread is a daemon, because a call to a server cannot be cancelled, and must not keep the
    process from ending. It starts with the first evaluation, so a run without any opens no store.
    """

    def __init__(self, name: str, store: MetricsStore, warn: Callable[[str], None]) -> None:
        self._name = name
        self._store = store
        self._warn = warn
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None ends the thread.
        self._thread = Thread(target=self._run_tasks, name=name, daemon=True)
        self._stored_rounds: set[int] | None = None  # This is None until the store is open.
        self._tasks_done = 0
        self._has_failed = False

    def add(self, metrics: Metrics) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._tasks.put(partial(self._add_unless_stored, metrics))

    def close(self, status: Status) -> None:
        """Wait for the tasks that are left, but for a server only while it makes progress."""
        self._tasks.put(partial(self._store.close, status))
        self._tasks.put(None)
        while self._thread.is_alive() and not self._has_failed:
            done_before = self._tasks_done
            self._thread.join(SERVER_TIMEOUT if self._store.is_remote else None)
            if self._thread.is_alive() and self._tasks_done == done_before:
                self._give_up(f"its server has accepted nothing for {SERVER_TIMEOUT:g} s")

    def _add_unless_stored(self, metrics: Metrics) -> None:
        if self._stored_rounds is None:
            self._stored_rounds = self._store.open()
        if metrics["round"] not in self._stored_rounds:
            self._store.add(metrics)

    def _run_tasks(self) -> None:
        while True:
            task = self._tasks.get()
            if task is None or self._has_failed:
                return
            try:
                task()
            except Exception as error:
                self._give_up(str(error)[:300])
            self._tasks_done += 1

    def _give_up(self, cause: str) -> None:
        if not self._has_failed:
            self._warn(
                f"cannot log to {self._name}: {cause}; the run goes on without it. Once "
                "that is mended, resuming adds what is missing, even to a finished run"
            )
            self._has_failed = True
