"""This module defines how the engine learns who takes part in each round."""

from collections.abc import Callable, Sequence
from typing import Protocol

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import View
from dsbo_node.lifecycle.recovery import Resumption


class Membership(Protocol):
    """A membership chooses a run's views, and connects their members.

    Whoever builds the engine chooses one. Real nodes have a `FixedMembership` or an
    `ElasticMembership`, and change their view only by starting again in a new epoch. The simulator
    has a `SimulatedMembership`, and changes its view between two rounds.

    Attributes:
        held: The places in the run's graph of the agents that this process holds.
        keeps_absent_agents: Whether the process goes on while some of its agents are absent.
        refuses_small_sites: Whether a site with too few rows is refused, rather than warned of.
    """

    held: range
    keeps_absent_agents: bool
    refuses_small_sites: bool

    def choose_first_view(
        self, resumption: Resumption, saved: Snapshot | None, set_up: Callable[[], Setup]
    ) -> View:
        """Return the view that the run goes on with from the checkpoint `saved`.

        Where there is a checkpoint, `set_up` can give the rows of all held agents beforehand.
        """

    def ends_epoch(self, done: int) -> bool:
        """Return whether other members follow `done` rounds, for whom the engine must restart."""

    def choose_next_view(self, runner: AlgorithmRunner, held_setup: Setup) -> View | None:
        """Return the view of the next round, or None if this process cannot change it alone."""

    def connect(self, graph: Graph, transport: Transport) -> Transport:
        """Return a transport among the chosen view's members. The engine was given `transport`."""

    def wait_for_members(self, runner: AlgorithmRunner, view: View) -> None:
        """Let the time pass until the members of the chosen view are there."""

    def list_agents_in_checkpoint(self, history: ViewHistory) -> Sequence[str]:
        """Return the agents whose rows the state in this process's checkpoint has, in order."""

    def score_own_models(
        self, held_setup: Setup, names: Sequence[str], point: BilevelIterate
    ) -> dict[str, float]:
        """Return the accuracy of these agents' own models, for those that may publish it."""
