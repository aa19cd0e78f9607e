"""This module prints notes and warnings for the user."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dsbo_node.common.errors import DsboError
from dsbo_node.common.run_warnings import RunWarning


class Console:
    """This class prints notes to standard output, and each distinct warning once to standard error.

    Args:
        quiet: Whether to leave out the notes.
        show_warnings: Whether to print the warnings.
    """

    def __init__(self, quiet: bool = False, show_warnings: bool = True) -> None:
        self.quiet = quiet
        self._show_warnings = show_warnings
        self._printed_warnings: set[str] = set()  # Every node of a run may give the same one.

    def note(self, text: str) -> None:
        if not self.quiet:
            with suppress(BrokenPipeError):  # A pipe into `head` must not end the run.
                print(text, flush=True)

    def warn(self, warning: RunWarning | str, full_text: str | None = None) -> None:
        """Print a warning. `full_text` replaces a message that had to leave out a private cause."""
        message = full_text or str(warning)
        if self._show_warnings and message not in self._printed_warnings:
            self._printed_warnings.add(message)
            warn(full_text or warning)

    @contextmanager
    def warn_on_error(self, consequence: str) -> Iterator[None]:
        """Turn a `DsboError` into a warning that begins with `consequence`, such as "no report".

        This is for work that follows a finished run, and must not make it look like a failed one.
        """
        try:
            yield
        except DsboError as error:
            self.warn(f"{consequence}: {error}")


def warn(warning: RunWarning | str) -> None:
    """Print a warning to standard error, even if it has been printed before."""
    is_note = isinstance(warning, RunWarning) and warning.is_note
    print(f"{'note' if is_note else 'warning'}: {warning}", file=sys.stderr, flush=True)


def ignore_warning(warning: RunWarning) -> None:
    """Drop a warning. This suits a trial of a run, since the run itself will give it again."""
