"""This module keeps a process's copies of metrics.jsonl in step with the run."""

from collections.abc import Sequence

from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.state.progress import Progress
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics, MetricsFile
from dsbo_node.summaries.membership import MetricsHistory, MetricsLine


class MetricsLog:
    """A metrics log writes each line into all the given folders, of which the process's is first.

    Every node has all the lines, so that any of them can become the root and write the run's file.
    """

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self._files = [MetricsFile(folder.metrics) for folder in folders]
        self._last_path = folders[-1].metrics
        self._rounds_at_start: set[int] = set()

    def rewind(self, resumption: Resumption, active_view: ActiveView) -> None:
        """Remove the lines after the newest committed round. Call it before any other method.

        Where the members may have changed, they also pool their lines, to fill each other's gaps.
        """
        lines: dict[int, Metrics] = {}
        if resumption.achieved:  # Otherwise the run begins anew, and evaluates round 0 again.
            for file in self._files:
                for line in file.read():
                    if line["round"] <= resumption.achieved:
                        lines[line["round"]] = line
        if resumption.view:
            is_current = active_view.held_names[0] in resumption.holders
            lines = self._pool(lines, active_view, is_current)
        for file in self._files:
            file.replace([lines[done] for done in sorted(lines)])
        self._rounds_at_start = set(lines)

    def _pool(
        self, own_lines: dict[int, Metrics], active_view: ActiveView, is_current: bool
    ) -> dict[int, Metrics]:
        """Return all members' lines by round.

        Those of a node that is not current count last, since their rounds may have been given up.
        """
        offered = {}
        for done, line in own_lines.items():
            sent = line if active_view.sends_times else _zero_times(line)
            offered[done] = MetricsLine(sent, is_current)
        pooled = active_view.transport.merge(MetricsHistory(offered)).lines
        lines = {done: pooled[done].metrics for done in sorted(pooled)}
        return lines if active_view.sends_times else self._put_own_times_back(lines)

    def _put_own_times_back(self, lines: dict[int, Metrics]) -> dict[int, Metrics]:
        """Give the lines this node's times. Its clock stands still in the rounds that it missed."""
        # Other nodes may have written the file at the top, so only the first one counts.
        own_seconds = {line["round"]: line["seconds"] for line in self._files[0].read()}
        timed = {}
        seconds = 0.0
        for done, line in lines.items():
            seconds = max(seconds, own_seconds.get(done, 0.0))
            timed[done] = line | {"seconds": seconds}
        return timed

    def explain_lost_lines(self, progress: Progress, eval_every: int) -> RunWarning | None:
        """Return a warning if `rewind` found fewer lines than the checkpoint has counted."""
        found = self._rounds_at_start
        if found and sum(done <= progress.round for done in found) >= progress.evaluations:
            return None
        example = ""
        for done in range(0, progress.evaluated + 1, eval_every):
            if done not in found:
                example = f", such as round {done:,}"
                break
        message = (
            f"{self._last_path} has lost earlier evaluations{example}; the run goes on without them"
        )
        return RunWarning(WarningKind.EVALUATIONS_LOST, message)

    def add(self, metrics: Metrics) -> None:
        for file in self._files:
            file.add(metrics)

    def sync(self) -> None:
        """Wait until the lines that were added are on the disk."""
        for file in self._files:
            file.sync()

    def read(self) -> dict[int, Metrics]:
        """Return all lines by round."""
        return {line["round"]: line for line in self._files[-1].read()}


def _zero_times(line: Metrics) -> Metrics:
    return {name: 0.0 if name.endswith("seconds") else value for name, value in line.items()}
