"""All agents learn the maximum of some values, in the way that costs their graph least time."""

from torch import Tensor

from dsbo_node.algorithms.base import Context, MaxGossip


class GlobalMaximum:
    """This part finds a maximum by an agreement, or by gossip where that would take long.

    An agreement makes all agents wait while it crosses the graph twice. Gossip travels with the
    exchanges that happen anyway, but arrives many rounds later. Steps are short on a deep graph,
    so that delay is safe there. A lossy graph always uses agreements, because a lost exchange
    would leave the agents with different maxima.

    Args:
        most_hops: Gossip is used where an agreement takes more hops than this.
    """

    def __init__(self, context: Context, *, most_hops: int = 40) -> None:
        self._mixer = context.mixer
        self.uses_gossip = context.hops > most_hops and not context.is_lossy
        self._hops = context.hops
        if not context.graph_schedule.is_static_undirected:
            # The gossip may use two channels in turn, each at its own phase of a changing graph.
            self._hops *= 2

    def submit(self, gossip: MaxGossip, values: Tensor) -> None:
        """Begin to find the maximum of `values`, of shape (agents, size), over all agents.

        While `gossip` is spreading, the caller must pass it to every `Mixer.send`.
        """
        if self.uses_gossip:
            gossip.start(values, self._hops)
        else:
            gossip.start(self._mixer.agree(values, "max").repeat(len(values), 1), hops=0)

    def receive(self, gossip: MaxGossip) -> list[float] | None:
        """Return the maximum if it has arrived, and only once."""
        if not gossip.has_arrived:
            return None
        gossip.stop()
        return gossip.values[0].tolist()


def select_spreading(*gossips: MaxGossip) -> list[MaxGossip]:
    """Return those that the next `Mixer.send` must carry."""
    return [gossip for gossip in gossips if gossip.is_spreading]
