"""What a stretch of rounds runs on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.graph.graph import Graph


@dataclass(frozen=True)
class Stage:
    """One view's members: their graph, and the setup of those that this process holds."""

    setup: Setup
    graph: Graph
    transport: Transport
    release: ReleasePolicy
    numbers: NDArray[np.int64]  # each member's place in `Plan.everyone`
    work: float  # of a step, relative to that of the device presets

    @property
    def held(self) -> range:
        first = self.graph.number_of[self.setup.agents[0].name]
        return range(first, first + len(self.setup.agents))

    @property
    def held_names(self) -> list[str]:
        return [agent.name for agent in self.setup.agents]

    @property
    def is_root(self) -> bool:
        return self.held.start == 0

    @property
    def sends_times(self) -> bool:
        return self.release.may_send_times(self.transport)
