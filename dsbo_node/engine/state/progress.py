"""This module records how far a run has come."""

from dataclasses import dataclass


@dataclass
class Progress:
    """These are the counters of a run, which every checkpoint holds.

    Attributes:
        horizon: The rounds that were planned at the first start.
        round: The rounds that are done.
        seconds: The time on the run's clock at the last snapshot.
        evaluated: The last round that was evaluated.
        evaluations: The number of evaluated rounds, by which lost lines of metrics are noticed.
        bytes_sent: The total at the last evaluation.
        bytes_of_absent: The part of that total which nodes sent that have left since.
        bytes_counted_from: The round at which the view of the last evaluation began.
    """

    horizon: int
    round: int = 0
    seconds: float = 0.0
    evaluated: int = -1
    evaluations: int = 0
    bytes_sent: int = 0
    bytes_of_absent: int = 0
    bytes_counted_from: int = 0

    def count_evaluation(self) -> None:
        """Count an evaluation of the current round. A repeated one adds no line of metrics."""
        if self.evaluated != self.round:
            self.evaluations += 1
            self.evaluated = self.round

    def count_bytes(self, sent_by_members: int, first_round_of_view: int) -> int:
        """Update the total of bytes sent, and return it.

        A node that leaves takes its own count with it, but the total must not fall.
        """
        if self.bytes_counted_from != first_round_of_view:
            self.bytes_counted_from = first_round_of_view
            self.bytes_of_absent = max(self.bytes_sent - sent_by_members, 0)
        self.bytes_sent = sent_by_members + self.bytes_of_absent
        return self.bytes_sent
