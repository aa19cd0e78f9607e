"""This module defines the moments at which the round loop calls its hooks."""

from typing import Any

from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.state import StateRegistry
from dsbo_node.engine.views.attendance import Attendance


class Hook:
    """A hook is called at fixed moments of a run. Each method does nothing unless overridden.

    Every member has the same hooks and calls them in the same order, so a hook may communicate.
    """

    def register_state(self, runner: RoundRunner, registry: StateRegistry) -> None:
        """Register what checkpoints must hold for this hook."""

    def on_view_start(self, runner: RoundRunner, history: Attendance) -> None:
        """Prepare for the rounds of these members, at every start and after a change of view."""

    def reason_to_stop(self, runner: RoundRunner) -> str | None:
        """Return why the run should end after the rounds that are done, or None to go on."""
        return None

    def summarize(self, runner: RoundRunner) -> dict[str, Any]:
        """Return entries for summary.json. It is called once, while the outputs are written."""
        return {}
