"""A run's costs are added up over all its views, whereas a meter counts only for one view."""

from dataclasses import dataclass, field

import numpy as np

from dsbo_node.engine.comm.transport import MeterState
from dsbo_node.graph.array_types import FloatArray, IntArray
from dsbo_node.graph.graph import Arcs

_KEY_BASE = 2**24  # An arc's key is source × base + target, and no run has so many nodes.


@dataclass
class Costs:
    """Costs list the traffic of each arc, and the work of each node, once.

    Nodes are numbered by their place in `Plan.all_nodes_ever`. The columns of `by_arc` are the
    bytes sent and the seconds waited. Those of `by_node` are the seconds computed and the rounds
    taken.
    """

    arc_keys: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    by_arc: FloatArray = field(default_factory=lambda: np.zeros((0, 2)))
    nodes: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    by_node: FloatArray = field(default_factory=lambda: np.zeros((0, 2)))

    @property
    def ends(self) -> tuple[IntArray, IntArray]:
        """The source and the target of each arc."""
        return np.divmod(self.arc_keys, _KEY_BASE)

    def plus(self, other: "Costs") -> "Costs":
        """Return the sum of both costs, over the arcs and nodes that either has."""
        arc_keys, by_arc = _sum_by_key([self.arc_keys, other.arc_keys], [self.by_arc, other.by_arc])
        nodes, by_node = _sum_by_key([self.nodes, other.nodes], [self.by_node, other.by_node])
        return Costs(arc_keys=arc_keys, by_arc=by_arc, nodes=nodes, by_node=by_node)


@dataclass
class CostCounter:
    """A cost counter adds the current view's meter to the costs of the earlier views."""

    arc_keys: IntArray  # These stand for the arcs that the meter counts.
    nodes: IntArray  # These are the agents that this process holds.
    senders: IntArray  # This has the source of each arc, as an index into `nodes`.
    first_round: int = 0  # So many rounds were done when the view began.
    began: FloatArray = field(default_factory=lambda: np.zeros(1))  # Each held agent has its own.
    earlier: Costs = field(default_factory=Costs)

    @classmethod
    def for_view(cls, numbers: IntArray, held: range, arcs: Arcs) -> "CostCounter":
        """Start counting for a view whose members have these `numbers` in `Plan.all_nodes_ever`."""
        return cls(
            arc_keys=numbers[arcs.source] * _KEY_BASE + numbers[arcs.target],
            nodes=numbers[held.start : held.stop],
            senders=arcs.source - held.start,
        )

    def begin_view(self, earlier: Costs, meter: MeterState, seconds: float, done: int) -> None:
        """Count from now on, on top of the `earlier` views. The others are as for `total`."""
        self.earlier = earlier
        self.first_round = done
        self.began = meter.read_clocks(seconds)

    def skip_round(self) -> None:
        """Leave out a round in which every device was away."""
        self.first_round += 1

    def skip_time(self, starts: FloatArray, end: float) -> None:
        """Leave out a virtual time in which every device was away, each from its own start."""
        self.began = self.began + end - starts

    def total(self, meter: MeterState, seconds: float, done: int) -> Costs:
        """Return the costs of all views, after `done` rounds and `seconds` on a real node's clock.

        The simulator's time comes from the meter's clock instead.
        """
        elapsed = meter.read_clocks(seconds) - self.began
        waited = np.bincount(self.senders, meter.waited, len(self.nodes))
        rounds = np.full(len(self.nodes), done - self.first_round)
        current = Costs(
            arc_keys=self.arc_keys,
            by_arc=np.column_stack([meter.sent, meter.waited]),
            nodes=self.nodes,
            by_node=np.column_stack([(elapsed - waited).clip(0), rounds]),
        )
        return self.earlier.plus(current)


def _sum_by_key(keys: list[IntArray], tables: list[FloatArray]) -> tuple[IntArray, FloatArray]:
    """Return the distinct keys, and for each the sum of the tables' rows that have it."""
    distinct, groups = np.unique(np.concatenate(keys), return_inverse=True)
    columns = [np.bincount(groups, column, len(distinct)) for column in np.concatenate(tables).T]
    return distinct, np.column_stack(columns).astype(float)
