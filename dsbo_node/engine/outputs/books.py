"""The copies of metrics.jsonl that one process keeps."""

from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.history import History, Metrics
from dsbo_node.summaries.membership import MetricsHistory, MetricsLine


class Books:
    """Every node has all the lines, so any of them can become the root and write the run's."""

    def __init__(self, copies: Sequence[History]) -> None:
        self._copies = copies

    def rewind(
        self, last_round: int, among: Transport | None, is_current: bool, sends_times: bool
    ) -> set[int]:
        """Forget what came after `last_round`, and give the rounds that remain. Call it first.

        With a transport, the members pool their lines. Those of a node that has been absent count
        last, since they may be from rounds that were given up. Without `sends_times`, each node
        keeps its own times, and its clock stands still in the rounds that it has missed.
        """
        own = {
            line["round"]: line
            for history in self._copies
            for line in history.read()
            if line["round"] <= last_round
        }
        kept = sorted(own.values(), key=itemgetter("round"))
        if among:
            lines = {
                done: MetricsLine(line if sends_times else _untimed(line), is_current)
                for done, line in own.items()
            }
            pooled = among.merge(MetricsHistory(lines)).lines
            kept = [pooled[done].metrics for done in sorted(pooled)]
            if not sends_times:
                # The first copy is this node's. Other nodes may have written in the second.
                clock = {line["round"]: line["seconds"] for line in self._copies[0].read()}
                times = accumulate((clock.get(line["round"], 0.0) for line in kept), max)
                kept = [line | {"seconds": time} for line, time in zip(kept, times, strict=True)]
        for history in self._copies:
            history.replace(kept)
        return {line["round"] for line in kept}

    def add(self, metrics: Metrics) -> None:
        for history in self._copies:
            history.add(metrics)

    def sync(self) -> None:
        for history in self._copies:
            history.sync()

    def read(self) -> dict[int, Metrics]:
        return {line["round"]: line for line in self._copies[-1].read()}


def _untimed(line: Metrics) -> Metrics:
    return {name: 0.0 if name.endswith("seconds") else value for name, value in line.items()}
