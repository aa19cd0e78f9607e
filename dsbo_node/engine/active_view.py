"""This module describes the view in which the rounds currently run."""

from dataclasses import dataclass

import numpy as np

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.graph.array_types import IntArray
from dsbo_node.graph.graph import Graph
from dsbo_node.planning.plan import Plan


@dataclass(frozen=True)
class ActiveView:
    """An active view has all that the members of one view need in order to run rounds together.

    Attributes:
        setup: The rows and variables of the members that this process holds.
        graph: The graph among all members.
        transport: The connection among them.
        release: Says in what form their statistics may leave their sites.
        numbers: Each member's place in `Plan.all_nodes_ever`.
        step_cost: The time of a step, relative to that of the device presets.
    """

    setup: Setup
    graph: Graph
    transport: Transport
    release: ReleasePolicy
    numbers: IntArray
    step_cost: float

    @classmethod
    def build(
        cls,
        plan: Plan,
        graph: Graph,
        *,
        held_setup: Setup,
        transport: Transport,
        release: ReleasePolicy,
        step_cost: float,
    ) -> "ActiveView":
        """Narrow the set-up of all held agents down to the members, who are those of `graph`."""
        held_names = {agent.name for agent in held_setup.agents}
        number_of = {name: number for number, name in enumerate(plan.all_nodes_ever)}
        return cls(
            setup=held_setup.select_agents([name for name in graph.names if name in held_names]),
            graph=graph,
            transport=release.wrap_transport(transport),
            release=release,
            numbers=np.array([number_of[name] for name in graph.names]),
            step_cost=step_cost,
        )

    @property
    def held(self) -> range:
        """The places in `graph` of the members that this process holds."""
        first = self.graph.number_of[self.setup.agents[0].name]
        return range(first, first + len(self.setup.agents))

    @property
    def held_names(self) -> list[str]:
        return [agent.name for agent in self.setup.agents]

    @property
    def is_root(self) -> bool:
        """Whether this process holds the first member, which writes the run's top files."""
        return self.held.start == 0

    @property
    def sends_times(self) -> bool:
        """Whether this process may tell the others how long it has computed and waited."""
        return self.release.may_send_times(self.transport)
