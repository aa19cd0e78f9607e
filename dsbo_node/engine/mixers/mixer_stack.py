"""This module puts a view's mixers together, as the run file asks for them."""

from dsbo_node.algorithms.base import Mixer
from dsbo_node.config.compression import Sparsification
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.comm.mixing_matrix import MixingMatrices
from dsbo_node.engine.mixers.compression import build_compressor
from dsbo_node.engine.mixers.mean_mixer import MeanMixer
from dsbo_node.engine.mixers.mixer import FusedMixer
from dsbo_node.engine.mixers.multi_step_mixer import ChebyshevAcceleration, MultiStepMixer
from dsbo_node.graph.spectrum import Spectrum


class MixerStack:
    """The stack holds the layers between an algorithm and the transport.

    The algorithm gets `mixer`, of which `schedule` and `spectrum` describe one mix, and
    `hops` mixes reach every agent. Beneath it, `fused_mixer` makes single exchanges with the
    `matrices`, through any `compressor`.
    """

    def __init__(self, active_view: ActiveView) -> None:
        setup, graph = active_view.setup, active_view.graph
        self._active_view = active_view
        self._steps = setup.run.algorithm.consensus_steps
        self.matrices = MixingMatrices(graph, active_view.held, setup.run.seed)
        self.compressor = build_compressor(active_view)
        is_secure = setup.run.secure_aggregation
        self.fused_mixer = (MeanMixer if is_secure else FusedMixer)(
            active_view.transport,
            self.matrices,
            x_layout=setup.x,
            y_layout=setup.y,
            compressor=self.compressor,
        )

        self.mixer: Mixer = self.fused_mixer
        self.schedule = graph.schedule.repeated(self._steps)
        self.spectrum = Spectrum(0.0, 0.0) if is_secure else self.schedule.spectrum
        self.hops = 1 if is_secure else graph.hops
        if self._steps > 1:
            # Chebyshev's recurrence holds for one W only, and would magnify compression's errors.
            acceleration = None
            if graph.schedule.is_static_undirected and not (
                graph.fleet.is_lossy or self.compressor
            ):
                acceleration = ChebyshevAcceleration(graph.spectrum, self._steps)
                self.spectrum = acceleration.spectrum
            self.mixer = MultiStepMixer(self.fused_mixer, self._steps, acceleration)

    @property
    def relative_mixing_rate(self) -> float:
        """About how fast the agents come to agree, where 1 is the rate without sparsification."""
        compression = self._active_view.setup.run.compression
        return compression.relative_mixing_rate if isinstance(compression, Sparsification) else 1.0

    def estimate_cost(self, waits_for_slowest: bool) -> float:
        """Estimate the time of one mix in first-order steps, from the link and device profiles."""
        setup = self._active_view.setup
        entries = 2 * (setup.x.shared + setup.y.shared)  # x and y each travel with a companion.
        size: float = entries * setup.start.x.element_size()
        if self.compressor:
            size *= self.compressor.share
        return self._steps * self._active_view.transport.timing_model.exchange_cost(
            size, waits_for_slowest
        )
