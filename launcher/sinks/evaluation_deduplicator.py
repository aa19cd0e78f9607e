"""This module picks each evaluation once out of a run's events, which repeat after a rollback."""

from collections.abc import Callable, Iterable

from dsbo_node.lifecycle.engine_events import CheckpointCommitted, Event, ModelEvaluated, RunStarted
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics


class EvaluationDeduplicator:
    """This sink passes each line of the folder's metrics.jsonl to `deliver` once.

    Args:
        wait_for_checkpoint: Whether to hold a line back until a checkpoint covers it, so that no
            rollback can undo it. Under `absence`, lines are always held back.
        include_earlier: Whether to deliver the lines that a resumed run already has, too.
    """

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        deliver: Callable[[Metrics], None],
        *,
        wait_for_checkpoint: bool,
        include_earlier: bool,
    ) -> None:
        self._folder = folder
        self._deliver = deliver
        # Rounds that are repeated give the same scores, unless other members repeat them.
        self._repeats_may_differ = bool(plan.run.absence)
        self._waits_for_checkpoint = wait_for_checkpoint or self._repeats_may_differ
        self._includes_earlier = include_earlier
        self._has_started = False
        self._committed_round = -1
        self._uncommitted: list[Metrics] = []
        self._delivered_rounds: set[int] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted(achieved=achieved):
                self._handle_start(achieved)
            case ModelEvaluated(metrics=metrics) if self._waits_for_checkpoint:
                self._uncommitted.append(metrics)
            case ModelEvaluated(metrics=metrics):
                self._deliver_new([metrics])
            case CheckpointCommitted(round=done):
                self._deliver_new(self._uncommitted)
                self._uncommitted = []
                self._committed_round = done

    def close(self) -> None:
        """Deliver the rest of the file, apart from lines that a resumed run might replace."""
        if not self._has_started:
            return
        if self._repeats_may_differ:
            self._deliver_new(self._read_lines_up_to(self._committed_round))
        else:
            self._deliver_new(self._folder.read_metrics())

    def _handle_start(self, achieved: int) -> None:
        committed = self._read_lines_up_to(achieved) if achieved else []
        if not self._has_started and not self._includes_earlier:
            self._delivered_rounds = {line["round"] for line in committed}
        self._has_started = True
        self._uncommitted = []
        self._committed_round = achieved or -1
        self._deliver_new(committed)  # A node may have died before it could report one of these.

    def _read_lines_up_to(self, last_round: int) -> list[Metrics]:
        return [line for line in self._folder.read_metrics() if line["round"] <= last_round]

    def _deliver_new(self, lines: Iterable[Metrics]) -> None:
        for line in lines:
            if line["round"] not in self._delivered_rounds:
                self._delivered_rounds.add(line["round"])
                self._deliver(dict(line))
