"""Brings the warnings that only a launcher knows of into the run's summary."""

from contextlib import suppress

from dsbo_node.errors import DsboError
from dsbo_node.events import Event, Started, Warned
from dsbo_node.folders import RunFolder
from dsbo_node.run_outcome import add_warnings
from dsbo_node.run_warnings import ABOUT_THE_OUTCOME, PASSING, RunWarning, WarningKind
from dsbo_node.warning_log import WarningLog, lasting_shared_warnings
from launcher.terminal.console import Console


class LauncherWarnings:
    """A sink of a run's events. What it stores lies outside `private/`, so all of it is shared."""

    def __init__(self, folder: RunFolder, console: Console) -> None:
        self._folder, self._console = folder, console
        self._own = WarningLog(folder.path)
        self._heard: list[str] = []  # for a run whose nodes cannot write the summary
        self._has_started = False

    @property
    def own(self) -> list[str]:
        return [warning.message for warning in self._own]

    def __call__(self, event: Event) -> None:
        match event:
            case Started(achieved=achieved) if not self._has_started:
                self._has_started = True
                with suppress(DsboError):  # the nodes report a full disk
                    self._own.begin(is_resumed=bool(achieved))
                    self._own.forget_outcome()
            case Warned(warning=warning):
                if warning.is_shared and warning.kind not in PASSING | ABOUT_THE_OUTCOME:
                    self._heard.append(warning.message)

    def warn(self, warning: RunWarning, full_text: str | None = None) -> None:
        """`full_text` takes the place of the message in the terminal, and is not stored."""
        self._console.warn(warning, full_text)
        if warning.is_shared:
            with suppress(DsboError):
                self._own.add(warning)

    def warn_of_store(self, full_text: str) -> None:
        """A store's own words may hold its address and password, so only the terminal gets them."""
        message = "a store of log_to could not be written; resuming adds what is missing there"
        self.warn(RunWarning(WarningKind.STORE_FAILED, message), full_text)

    def add_to_summary(self) -> None:
        """Call this once no node writes any more."""
        with suppress(DsboError):
            # A resume that was refused leaves the earlier summary as it was.
            if self._has_started or self._folder.status == "failed":
                stored = lasting_shared_warnings(self._folder.private)
                add_warnings(self._folder, [*stored, *self._heard, *self.own])
