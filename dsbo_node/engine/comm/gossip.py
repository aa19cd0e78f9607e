"""Puts a view's mixer together, as the run file asks for it."""

from dsbo_node.algorithms.base import Mixer
from dsbo_node.config.compression import Sparsifying
from dsbo_node.engine.comm.compression import compressor_of
from dsbo_node.engine.comm.consensus import Chebyshev, MultiConsensus
from dsbo_node.engine.comm.mixer import FusedMixer
from dsbo_node.engine.comm.weights import WeightSchedule
from dsbo_node.engine.views.stage import Stage


class Gossip:
    """`mixer` is what an algorithm gets, and `spectrum` and `schedule` say what one mix does."""

    def __init__(self, stage: Stage) -> None:
        setup, graph, run = stage.setup, stage.graph, stage.setup.run
        self._stage, self._steps = stage, run.algorithm.consensus_steps
        self.weights = WeightSchedule(graph, stage.held, run.seed)
        self.compressor = compressor_of(stage)
        self.exchanges = FusedMixer(
            stage.transport, self.weights, setup.x, setup.y, self.compressor
        )

        self.pace = run.compression.pace if isinstance(run.compression, Sparsifying) else 1.0
        self.schedule = graph.schedule.repeated(self._steps)
        self.spectrum = self.schedule.spectrum
        self.mixer: Mixer = self.exchanges
        if self._steps > 1:
            # Chebyshev's recurrence holds for one W only, and would magnify compression's errors.
            is_exact = not (graph.fleet.is_lossy or self.compressor)
            is_one_w = graph.schedule.is_static_undirected and is_exact
            chebyshev = Chebyshev(graph.spectrum, self._steps) if is_one_w else None
            self.mixer = MultiConsensus(self.exchanges, self._steps, chebyshev)
            self.spectrum = chebyshev.spectrum if chebyshev else self.spectrum

    def cost(self, waits_for_slowest: bool) -> float:
        """Of one mix, in first-order steps, by the link and device profiles."""
        setup = self._stage.setup
        values = 2 * (setup.x.shared + setup.y.shared)  # x and y, each with a companion
        size = (
            values
            * setup.start.x.element_size()
            * (self.compressor.share if self.compressor else 1)
        )
        return self._steps * self._stage.transport.link_times.exchange_cost(size, waits_for_slowest)
