"""This timer says when the next checkpoint is due.

Checkpoints that `checkpoint_every` asks for need no timer, as every engine counts its own rounds.
"""

USUAL_INTERVAL = 5.0  # seconds
# The interval is at least this many times as long as writing a checkpoint takes.
INTERVAL_PER_WRITE_TIME = 20
FIRST_INTERVAL_AFTER_ROLLBACK = 0.25  # seconds


class CheckpointTimer:
    """This timer spaces the checkpoints of a run, more closely after it has lost rounds.

    A link that keeps breaking sends the run back to its last checkpoint each time. So after such a
    rollback the next checkpoint comes soon, even if the run is not otherwise `periodic`. That short
    interval doubles with each checkpoint until it reaches the usual one.
    """

    def __init__(self, periodic: bool) -> None:
        self._is_periodic = periodic
        self._saved_at = 0.0
        self._write_seconds = 0.0
        self._short_interval: float | None = None

    def is_due(self, now: float) -> bool:
        elapsed = now - self._saved_at
        if self._short_interval is not None:
            return elapsed >= self._short_interval
        interval = max(USUAL_INTERVAL, INTERVAL_PER_WRITE_TIME * self._write_seconds)
        return self._is_periodic and elapsed >= interval

    def note_start(self, now: float) -> None:
        self._saved_at = now

    def note_rollback(self) -> None:
        self._short_interval = FIRST_INTERVAL_AFTER_ROLLBACK

    def note_checkpoint(self, now: float, write_seconds: float) -> None:
        self._saved_at = now
        self._write_seconds = write_seconds
        if self._short_interval is not None:
            self._short_interval *= 2
            if self._short_interval >= USUAL_INTERVAL:
                self._short_interval = None
