"""These are the memberships of a real node, whose process holds one agent."""

from collections.abc import Callable, Sequence

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import View
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan


class FixedMembership:
    """In this `Membership` all nodes of the run file take part in every round."""

    keeps_absent_agents = False
    refuses_small_sites = True

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan = plan
        self._name = name
        self.held = range(plan.index(name), plan.index(name) + 1)

    def choose_first_view(
        self, resumption: Resumption, saved: Snapshot | None, set_up: Callable[[], Setup]
    ) -> View:
        # Even here the lifecycle names a view, after nodes were added to the run file or removed.
        return resumption.view or View(self._plan.graph.names)

    def ends_epoch(self, done: int) -> bool:
        return False

    def choose_next_view(self, runner: AlgorithmRunner, held_setup: Setup) -> View | None:
        return None

    def connect(self, graph: Graph, transport: Transport) -> Transport:
        """Return the epoch's transport, which the node has made for these very members."""
        return transport

    def wait_for_members(self, runner: AlgorithmRunner, view: View) -> None:
        """Do nothing, since the lifecycle starts the engine only once all members are linked."""

    def list_agents_in_checkpoint(self, history: ViewHistory) -> Sequence[str]:
        return [self._name]

    def score_own_models(
        self, held_setup: Setup, names: Sequence[str], point: BilevelIterate
    ) -> dict[str, float]:
        """Return no scores, since a real site keeps its own to itself."""
        return {}


class ElasticMembership(FixedMembership):
    """In this `Membership` nodes come and go, and the members are fixed only within an epoch.

    The lifecycle agrees on each epoch's members. A failure ends an epoch from outside, and a change
    that the run file plans ends it from here.
    """

    def ends_epoch(self, done: int) -> bool:
        return self._plan.membership_schedule.changes_after(done)
