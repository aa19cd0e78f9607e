"""What a run shows while it goes: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from typing import Self

from rich.console import Console as Terminal
from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from dsbo_node.events import Evaluated, Event, Reached, Started, ViewChanged, Warned
from dsbo_node.history import Metrics
from launcher import formatting
from launcher.terminal.console import Console

SECONDS_BETWEEN_LINES = 1.0
MOST_VIEWS = 8  # that get a line


class ProgressDisplay(Console):
    """A sink of a run's events."""

    def __init__(
        self, rounds: int, quiet: bool, is_fleet: bool = False, warns: bool = True
    ) -> None:
        super().__init__(quiet, warns)
        self._rounds, self._is_fleet = rounds, is_fleet
        self._bar = Progress("round", MofNCompleteColumn(), BarColumn(), TimeRemainingColumn())
        self._task = self._bar.add_task("", total=rounds)
        self._latest = Text("starting", style="dim")
        self._live: Live | None = None
        self._printed_at = -SECONDS_BETWEEN_LINES
        self._has_started, self._views = False, 0

    def __enter__(self) -> Self:
        terminal = Terminal()
        if not self._quiet and sys.stdout.isatty() and not terminal.is_dumb_terminal:
            self._live = Live(
                console=terminal,
                get_renderable=lambda: Group(self._bar, self._latest),
                transient=True,
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._show_start(event)
            case ViewChanged():
                self._show_view(event)
            case Reached(round=done) if self._live:
                self._bar.update(self._task, completed=done)
            case Evaluated(metrics=metrics):
                self._show_metrics(metrics)
            case Warned(warning=warning):
                self.warn(warning)

    def _show_start(self, started: Started) -> None:
        if started.round or self._has_started:
            self.note(f"Going on from round {started.round:,}")
        if started.classes and not self._has_started:
            self.note(f"Classes, without test rows: {formatting.classes(started.classes)}")
        if started.steps and not self._has_started:
            self.note(f"Steps: {formatting.steps(started.steps)}")
        self._has_started = True
        self._bar.reset(self._task, completed=started.round)

    def _show_view(self, view: ViewChanged) -> None:
        self._views += 1
        if self._views <= MOST_VIEWS:
            self.note(f"From round {view.round + 1:,}: {formatting.view(view)}")
        elif self._views == MOST_VIEWS + 1:
            self.note("The members go on changing; summary.json lists every view")

    def _show_metrics(self, metrics: Metrics) -> None:
        done = metrics["round"]
        if self._live:
            self._latest = Text(formatting.headline(metrics, self._is_fleet))
        elif time.monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES or done == self._rounds:
            self._printed_at = time.monotonic()
            self.note(
                f"round {done}/{self._rounds}  {formatting.headline(metrics, self._is_fleet)}"
            )
