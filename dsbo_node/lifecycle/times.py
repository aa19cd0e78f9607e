"""The time limits that bear on how a run ends, in seconds. `timeouts` sets the other four."""

from dsbo_node.config.run import Run, Timeouts

# Checkpoints, unless `checkpoint_every` is given.
BETWEEN_CHECKPOINTS = 5.0
CHECKPOINT_SPACING = 20  # times as long as one takes to write, if that is longer
# After rounds were lost, whatever `checkpoint_every` is. It doubles with each checkpoint.
CHECKPOINT_AFTER_SETBACK = 0.25
MOST_LOSSES = 10  # of one link, with no checkpoint between them
BACKOFF, LONGEST_BACKOFF = 10.0, 300.0  # under `absence`, such a link is then refused

STOP_GRACE = 5.0  # a stop waits for a missing neighbour, or for loading; for rounds, without limit
FINISHED_GRACE = 3.0  # a node waits for neighbours, when all are known to hold their outputs
BEFORE_SAYING_WHY = 2.0  # a node waits for others; links come and go at every start
FOR_DIALLER = 2.0  # a node that nobody has dialled gives up later than the dialler, who knows why
LINGER = 10.0  # a node that failed at the start waits for late neighbours, to tell them
PARTING = 2.0  # a node waits for its neighbours' goodbyes
END_GRACE = 3.0  # a launcher waits for the other nodes, once one has ended
ORPHAN_GRACE = 8.0  # the same for a host that has lost its launcher
FOR_ORPHANS = 10.0  # a new node waits for its folder, while a dead launcher's node stops

HEARTBEAT = 1.0  # between a launcher and its hosts
TICK = 0.25  # between looks at the deadlines
LONGEST_TICK = 2.0  # a longer gap means that we were frozen ourselves, so it does not count


def for_neighbour(timeouts: Timeouts) -> float:
    """A linked neighbour's next message: long enough for a stuck node to name itself first."""
    return 2 * timeouts.step + 5


def for_members(run: Run, has_run: bool) -> tuple[str, float]:
    """Where members change, until enough of them are there. The setting, and its value."""
    if run.absence:
        return "absence.patience", run.absence.patience
    key = "reconnect" if has_run else "start"
    return f"timeouts.{key}", getattr(run.timeouts, key)


def for_everyone(timeouts: Timeouts) -> float:
    """An epoch's first agreement. A far node may be hours late; its own neighbours name it."""
    return max(timeouts.start, timeouts.reconnect) + for_neighbour(timeouts)


def lease(timeouts: Timeouts) -> float:
    """Silence between a launcher and a host."""
    return max(timeouts.silence + timeouts.reconnect, 3 * HEARTBEAT)


class WakingClock:
    """Seconds that this process was awake for, so that Ctrl-Z and `fg` blame nobody else."""

    def __init__(self, now: float) -> None:
        self._last, self._awake = now, 0.0

    def read(self, now: float) -> float:
        self._awake += min(now - self._last, LONGEST_TICK)
        self._last = now
        return self._awake
