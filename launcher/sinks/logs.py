"""The run file's `log_to`."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread

from dsbo_node.events import Event
from dsbo_node.folders import RunFolder, Status
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan
from launcher.sinks.feed import Feed
from launcher.sinks.stores import STORES, Store

SERVER_PATIENCE = 5.0  # seconds, at the end of a run; MLflow's client would retry for minutes


class Logs:
    """A sink. A missing extra is refused here, and nothing is written before the first event."""

    def __init__(self, plan: Plan, folder: RunFolder, warn: Callable[[str], None]) -> None:
        names = dict.fromkeys(plan.run.log_to or ())
        self._writers = [_Writer(name, STORES[name](plan, folder), warn) for name in names]
        self._feeds = [
            Feed(plan, folder, w.add, waits=True, from_the_start=True) for w in self._writers
        ]

    def __call__(self, event: Event) -> None:
        for feed in self._feeds:
            feed(event)

    def close(self, status: Status) -> None:
        for feed, writer in zip(self._feeds, self._writers, strict=True):
            feed.close()
            writer.close(status)


class _Writer:
    """Works in a thread of its own, so that a slow or broken store holds up no round.

    The thread is a daemon, because a call to a server cannot be cancelled, and must not keep the
    process from ending.
    """

    def __init__(self, name: str, store: Store, warn: Callable[[str], None]) -> None:
        self._name, self._store, self._warn = name, store, warn
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None ends the thread
        self._thread = Thread(target=self._work, name=name, daemon=True)
        self._stored: set[int] | None = None  # None until the store is open
        self._tasks_done = 0
        self._has_failed = False

    def add(self, metrics: Metrics) -> None:
        def add() -> None:
            if self._stored is None:
                self._stored = self._store.open()
            if metrics["round"] not in self._stored:
                self._store.add(metrics)

        if self._thread.ident is None:
            self._thread.start()
        self._tasks.put(add)

    def close(self, status: Status) -> None:
        """Wait for the tasks that are left, but for a server only while it makes progress."""
        self._tasks.put(lambda: self._store.close(status))
        self._tasks.put(None)
        while self._thread.is_alive() and not self._has_failed:
            done_before = self._tasks_done
            self._thread.join(SERVER_PATIENCE if self._store.is_remote else None)
            if self._thread.is_alive() and self._tasks_done == done_before:
                self._give_up(f"its server has accepted nothing for {SERVER_PATIENCE:g} s")

    def _work(self) -> None:
        while (task := self._tasks.get()) and not self._has_failed:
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
