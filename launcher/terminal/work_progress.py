"""This module shows how far long work is: as a bar on a terminal, and as plain lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from dsbo_node.common.progress import WorkProgressed, listen_to_progress

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_FRAMES = 0.1


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[None]:
    """Show the block's progress on standard error, once it has taken long enough to matter."""
    with ExitStack() as stack:
        if not quiet and sys.stderr.isatty():
            stack.enter_context(listen_to_progress(_Bar(stack), SECONDS_BETWEEN_FRAMES))
        elif not quiet:
            stack.enter_context(listen_to_progress(_print_line))
        yield


def _print_line(progress: WorkProgressed) -> None:
    print(progress, file=sys.stderr, flush=True)


class _Bar:
    """This bar appears with the first progress, and is removed when the stack is closed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._bar: Progress | None = None

    def __call__(self, progress: WorkProgressed) -> None:
        if self._bar is None:
            # Most commands are over before they need these imports.
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

            columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
            # Standard output may be a file, which must keep what is printed to it.
            bar = Progress(
                *columns,
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bar = self._stack.enter_context(bar)
            bar.add_task(progress.task, total=1)
        self._bar.update(self._bar.task_ids[0], description=progress.task, completed=progress.share)
