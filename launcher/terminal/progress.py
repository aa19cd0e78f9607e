"""This module shows a run's progress: as a bar on a terminal, and as plain lines anywhere else."""

import sys
import time
from typing import Self

from rich.console import Console as RichConsole
from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from dsbo_node.common.progress import WorkProgressed
from dsbo_node.lifecycle.engine_events import (
    Event,
    ModelEvaluated,
    RoundReached,
    RunStarted,
    ViewChanged,
    WarningIssued,
)
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.terminal.console import Console
from launcher.terminal.run_descriptions import (
    describe_class_counts,
    describe_evaluation,
    describe_view_change,
)

SECONDS_BETWEEN_LINES = 1.0
MAX_PRINTED_VIEWS = 8


class ProgressDisplay(Console):
    """This console is also a sink of a run's events. The bar lasts for its `with` block.

    Args:
        rounds: The number of rounds that the run is to have. Without any, there is no bar.
        is_fleet: Whether the nodes have device profiles, which adds to the line of metrics.
    """

    def __init__(
        self, rounds: int, *, quiet: bool, is_fleet: bool = False, show_warnings: bool = True
    ) -> None:
        super().__init__(quiet, show_warnings)
        self._rounds = rounds
        self._is_fleet = is_fleet
        self._bar = Progress("round", MofNCompleteColumn(), BarColumn(), TimeRemainingColumn())
        self._bar_task = self._bar.add_task("", total=rounds)
        self._text_below_bar = Text("starting", style="dim")
        self._live: Live | None = None  # This stays None where plain lines are printed.
        self._last_line_at = -SECONDS_BETWEEN_LINES
        self._has_started = False
        self._view_count = 0

    def __enter__(self) -> Self:
        terminal = RichConsole()
        shows_bar = self._rounds > 0 and not self.quiet
        if shows_bar and sys.stdout.isatty() and not terminal.is_dumb_terminal:
            self._live = Live(
                console=terminal,
                get_renderable=lambda: Group(self._bar, self._text_below_bar),
                transient=True,
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted():
                self._show_start(event)
            case ViewChanged():
                self._show_view(event)
            case RoundReached(round=done) if self._live:
                self._bar.update(self._bar_task, completed=done)
            case ModelEvaluated(metrics=metrics):
                self._show_metrics(metrics)
            case WorkProgressed():
                self._show_below_bar(str(event))
            case WarningIssued(warning=warning):
                self.warn(warning)

    def _show_start(self, started: RunStarted) -> None:
        if started.round or self._has_started:
            self.note(f"Going on from round {started.round:,}")
        if started.classes and not self._has_started:
            self.note(f"Classes, without test rows: {describe_class_counts(started.classes)}")
        self._has_started = True
        self._bar.reset(self._bar_task, completed=started.round)

    def _show_view(self, view: ViewChanged) -> None:
        self._view_count += 1
        if self._view_count <= MAX_PRINTED_VIEWS:
            self.note(f"From round {view.round + 1:,}: {describe_view_change(view)}")
        elif self._view_count == MAX_PRINTED_VIEWS + 1:
            self.note("The members go on changing; summary.json lists every view")

    def _show_metrics(self, metrics: Metrics) -> None:
        done, text = metrics["round"], describe_evaluation(metrics, self._is_fleet)
        if not self._live:
            text = f"round {done}/{self._rounds}  {text}"
        self._show_below_bar(text, is_needed=done in (0, self._rounds))

    def _show_below_bar(self, text: str, is_needed: bool = False) -> None:
        """Without a bar, print the text as a line, unless another has just been printed."""
        if self._live:
            self._text_below_bar = Text(text)
        elif is_needed or time.monotonic() - self._last_line_at >= SECONDS_BETWEEN_LINES:
            self._last_line_at = time.monotonic()
            self.note(text)
