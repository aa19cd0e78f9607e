"""This module brings the warnings that only a launcher knows of into the run's summary."""

from contextlib import suppress

from dsbo_node.common.errors import DsboError
from dsbo_node.common.run_warnings import ABOUT_THE_OUTCOME, PASSING, RunWarning, WarningKind
from dsbo_node.lifecycle.engine_events import Event, RunStarted, WarningIssued
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.run_outcome import add_warnings
from dsbo_node.run_directory.warning_log import WarningLog, lasting_shared_warnings
from launcher.terminal.console import Console


class LauncherWarningRecorder:
    """This prints and stores the launcher's own warnings, and as a sink collects the nodes'.

    What it stores lies outside `private/`, so it keeps only warnings that may be shared. It ignores
    its own errors in writing, because the nodes report a full disk.
    """

    def __init__(self, folder: RunFolder, console: Console) -> None:
        self._folder = folder
        self._console = console
        self._own_log = WarningLog(folder.path)
        # These are kept for a run whose nodes cannot write the summary themselves.
        self._node_messages: list[str] = []
        self._has_started = False

    @property
    def own_messages(self) -> list[str]:
        return [warning.message for warning in self._own_log]

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted(achieved=achieved) if not self._has_started:
                self._has_started = True
                with suppress(DsboError):
                    self._own_log.begin(is_resumed=bool(achieved))
                    self._own_log.forget_outcome()
            case WarningIssued(warning=warning):
                if warning.is_shared and warning.kind not in PASSING | ABOUT_THE_OUTCOME:
                    self._node_messages.append(warning.message)

    def warn(self, warning: RunWarning, full_text: str | None = None) -> None:
        """Print and store a warning. `full_text` is printed in its place, and is not stored."""
        self._console.warn(warning, full_text)
        if warning.is_shared:
            with suppress(DsboError):
                self._own_log.add(warning)

    def warn_of_failed_store(self, full_text: str) -> None:
        """Warn of a store of `log_to`. Its error may hold a password, so that is only printed."""
        message = "a store of log_to could not be written; resuming adds what is missing there"
        self.warn(RunWarning(WarningKind.STORE_FAILED, message), full_text)

    def add_to_summary(self) -> None:
        """Add all warnings to summary.json. Call this once no node writes any more."""
        with suppress(DsboError):
            # A resume that was refused leaves the earlier summary as it was.
            if self._has_started or self._folder.status == "failed":
                stored = lasting_shared_warnings(self._folder.private)
                add_warnings(self._folder, [*stored, *self._node_messages, *self.own_messages])
