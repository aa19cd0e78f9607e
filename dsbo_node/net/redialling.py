"""This module says how long a node waits before it dials again."""

import asyncio
import random
import time

SHORTEST_DELAY = 0.02  # seconds
LONGEST_DELAY = 15.0  # seconds
SHARE_OF_OUTAGE = 0.1
JITTER = 0.2


class RedialTimer:
    """The delay grows with the time for which the other end has been away.

    A node that restarts is thus found at once, and one that is gone costs little. The delays are
    partly random, so that many sites do not all dial a returning one at the same moment.

    Args:
        silence: The run's `silence_timeout`, which is short where absences must be noticed soon.
    """

    def __init__(self, silence: float) -> None:
        self._longest = min(LONGEST_DELAY, silence / 2)
        self._random = random.SystemRandom()  # The global generator belongs to the user's problem.
        self.reset()

    def reset(self) -> None:
        self._failing_since = time.monotonic()

    def draw_delay(self) -> float:
        outage = time.monotonic() - self._failing_since
        delay = min(SHORTEST_DELAY + SHARE_OF_OUTAGE * outage, self._longest)
        return delay * self._random.uniform(1 - JITTER, 1)

    async def wait(self) -> None:
        await asyncio.sleep(self.draw_delay())
