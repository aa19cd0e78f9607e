"""This module defines the protocol through which the engine releases what a site computes."""

from typing import Protocol

from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from dsbo_node.common.run_warnings import RunWarning
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.evaluator import Evaluator
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.setup_release import SetupRelease
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.problems.oracles.base import Oracle
from dsbo_node.run_directory.metrics_file import Metrics


class ReleasePolicy(Protocol):
    """A release policy supplies every part of a run through which rows reach other sites.

    One policy lives as long as its process. The methods that take a `Setup` may be called once a
    `SetupBuilder` has built that with the policy's own `setup`.
    """

    @property
    def setup(self) -> SetupRelease:
        """This part releases the statistics of the set-up."""

    @property
    def repeats_last_evaluation(self) -> bool:
        """This says whether an evaluation that turns out to end the run is made again as such."""

    @property
    def allows_guard(self) -> bool:
        """This says whether the guard may act, for which it compares models row by row."""

    @property
    def shares_exact_scores(self) -> bool:
        """This says whether exact scores may be pooled, and written to shared files."""

    def require_resumable(
        self, saved: Snapshot | None, site: str, last_round: int, transport: Transport
    ) -> None:
        """Refuse a start if the site has lost the record of what it has released.

        `last_round` is the last round that the run remembers the site computing in, or 0.
        """

    def wrap_transport(self, transport: Transport) -> Transport:
        """Return the transport through which the engine must send everything."""

    def may_send_times(self, transport: Transport) -> bool:
        """Say whether seconds spent computing and waiting may be sent. If not, zeros are."""

    def build_oracle(self, setup: Setup) -> Oracle:
        """Return the oracle whose gradients the algorithm may send."""

    def find_preset_steps(self, setup: Setup) -> PresetStepParameters | None:
        """Return the scales that the algorithm must use, or None if it may measure its own."""

    def build_evaluator(
        self, setup: Setup, averager: ModelAverager, transport: Transport
    ) -> Evaluator:
        """Return the evaluator that pools the sites' scores."""

    def compute_noise_margin(self, name: str, metrics: Metrics) -> float:
        """Return how far the evaluator's noise may have moved the named metric."""

    def explain_undefined_metric(self, name: str) -> RunWarning | None:
        """Return the warning, if one is due, about a metric that was not a finite number."""

    def explain_trivial_scores(self, metrics: Metrics, could_weigh_classes: bool) -> str | None:
        """Return a warning's text if the scores are no better than the trivial prediction's."""
