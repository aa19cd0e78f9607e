"""This module decides when a change of members is followed by an agreement among all of them.

Drift corrections must sum to zero over the members, and only an agreement restores that exactly.
It takes as long as many rounds in a large fleet, where someone comes or goes in every round. Until
the next one, the correction of a device that has left merely stands in for its gradient.
"""

from dataclasses import dataclass

from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.planning.plan import Plan

MOST_HOPS_FOR_EVERY_CHANGE = 10  # On a graph of so few hops, an agreement is cheap.
ROUNDS_FOR_EACH_HOP = 4


@dataclass(frozen=True)
class AgreementSchedule:
    """A change that follows `interval` quiet rounds gets its agreement at once.

    Any others share one, in the next round that is a multiple of `interval`. This follows from the
    history of views alone, so a replay or a resumed run makes the same agreements.
    """

    interval: int

    @classmethod
    def of(cls, plan: Plan) -> "AgreementSchedule":
        hops = 1 if plan.run.secure_aggregation or not plan.is_elastic else plan.graph.hops
        return cls(1 if hops <= MOST_HOPS_FOR_EVERY_CHANGE else ROUNDS_FOR_EACH_HOP * hops)

    def agrees_at_change(self, history: ViewHistory, done: int) -> bool:
        """Say whether a view that begins after `done` rounds does so with an agreement."""
        earlier = (view["from"] - 1 for view in reversed(history.views) if view["from"] <= done)
        return done - next(earlier, -self.interval) >= self.interval

    def is_owed(self, history: ViewHistory, done: int) -> bool:
        """Say whether the round after `done` begins with the agreement that changes have left."""
        if done % self.interval or not history.views:
            return False
        latest = history.views[-1]["from"] - 1
        return latest > done - self.interval and not self.agrees_at_change(history, latest)
