"""What commands say to their user."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dsbo_node.errors import DsboError
from dsbo_node.run_warnings import RunWarning


class Console:
    """Notes go to standard output unless it is `quiet`, and each warning once to standard error."""

    def __init__(self, quiet: bool = False, warns: bool = True) -> None:
        self._quiet, self._warns = quiet, warns
        self._warnings: set[str] = set()

    def note(self, text: str) -> None:
        if not self._quiet:
            with suppress(BrokenPipeError):  # `| head` must not end the run
                print(text, flush=True)

    def warn(self, warning: RunWarning | str, full_text: str | None = None) -> None:
        """`full_text` is shown in place of a message that had to leave out a private cause."""
        message = full_text or str(warning)
        if self._warns and message not in self._warnings:  # every node may say the same
            self._warnings.add(message)
            warn(message)

    @contextmanager
    def tolerating(self, loss: str) -> Iterator[None]:
        """For what follows a finished run, and must not make it look like a failed one."""
        try:
            yield
        except DsboError as error:
            self.warn(f"{loss}: {error}")


def warn(warning: RunWarning | str) -> None:
    print(f"warning: {warning}", file=sys.stderr, flush=True)


def ignore(warning: RunWarning) -> None:
    """For a trial of a run, which says its own warnings."""
