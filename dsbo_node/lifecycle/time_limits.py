"""These time limits, in seconds, bear on how a run ends.

The run file's `timeouts` sets four more: `start`, `reconnect`, `silence` and `step`.
"""

from dsbo_node.config.run import Run
from dsbo_node.config.timeouts import Timeouts

# A stop waits this long for a missing neighbour or for loading. It waits for rounds without limit.
STOP_GRACE = 5.0
# A node waits this long for its neighbours when all are known to hold their final outputs.
FINISHED_GRACE = 3.0
# A node waits this long before it logs what it waits for, as links come and go at every start.
WAIT_BEFORE_WARNING = 2.0
# A node that nobody has dialled gives up this much later than the dialler, which knows the cause.
DIALLER_HEAD_START = 2.0
# A node that has failed stays until it is this old, in order to tell neighbours that start late.
LINGER_AFTER_FAILURE = 10.0
# A node waits this long for its neighbours' goodbyes.
GOODBYE_WAIT = 2.0
# A launcher waits this long for the other nodes once one has ended.
END_GRACE = 3.0
# A host that has lost its launcher waits this long for the other nodes once one has ended.
ORPHAN_GRACE = 8.0
# A launcher's node waits this long for its folder, which a dead launcher's node may still hold.
FOLDER_LOCK_WAIT = 10.0

# A launcher and its hosts show each other this often that they are alive.
HEARTBEAT_INTERVAL = 1.0
# A node checks its deadlines this often.
TICK_INTERVAL = 0.25
# A longer gap between two readings of the clock means that the process itself was suspended.
LONGEST_TICK = 2.0


def neighbour_timeout(timeouts: Timeouts) -> float:
    """Return how long to wait for a linked neighbour's next message.

    This is long enough for a node that is stuck in a step to report that itself first.
    """
    return 2 * timeouts.step + 5


def members_timeout(run: Run, was_ever_linked: bool) -> tuple[str, float]:
    """Return the name and the value of the setting that limits the wait for enough members."""
    if run.absence:
        return "absence.patience", run.absence.patience
    if was_ever_linked:
        return "timeouts.reconnect", run.timeouts.reconnect
    return "timeouts.start", run.timeouts.start


def first_agreement_timeout(timeouts: Timeouts) -> float:
    """Return how long to wait in an epoch's first agreement, which needs every node.

    A distant node may be hours late. Its own neighbours give up on it first, and can name it.
    """
    return max(timeouts.start, timeouts.reconnect) + neighbour_timeout(timeouts)


def host_lease(timeouts: Timeouts) -> float:
    """Return the silence after which a launcher and a host take each other for lost."""
    return max(timeouts.silence + timeouts.reconnect, 3 * HEARTBEAT_INTERVAL)


class AwakeClock:
    """This class counts the seconds for which this process has been running and not suspended.

    Deadlines go by this clock, so that a process blames nobody else after Ctrl-Z and `fg`.
    """

    def __init__(self, now: float) -> None:
        self._last_reading = now
        self._awake_seconds = 0.0

    def read(self, now: float) -> float:
        """Return the seconds awake, given the time `now` of a monotonic clock."""
        self._awake_seconds += min(now - self._last_reading, LONGEST_TICK)
        self._last_reading = now
        return self._awake_seconds
