"""The private release policy gives the engine the parts that clip, add noise and keep accounts."""

from pathlib import Path

from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.algorithms import PRIVATE_LOCAL_STEPS
from dsbo_node.config.privacy import PrivacySettings
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation import model_quality_warnings
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.start.oracles import build_priors, compute_objective_weights
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.budget_hook import PrivacyBudgetStopHook, require_whole_ledger
from dsbo_node.privacy.gradients.oracle import PrivateOracle
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.privacy.scores.evaluator import PrivateEvaluator
from dsbo_node.privacy.setup.release import PrivateSetupRelease
from dsbo_node.privacy.transport import PrivateTransport
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics

# The noise in y − z biases δ by 1 / α, and its size does not depend on α.
ALPHA = 100.0


class PrivateReleasePolicy:
    """This `ReleasePolicy` makes all that a site sends differentially private in its rows.

    Attributes:
        ledger: The record of what this process's sites have released.
        budgets: Each of those sites' budget, by its name. The set-up fills this in.
    """

    allows_guard = False
    shares_exact_scores = False
    repeats_last_evaluation = True  # The last one has a budget of its own, and so has less noise.

    def __init__(self, plan: Plan, settings: PrivacySettings, ledger_path: Path | None) -> None:
        self._plan = plan
        self._run = plan.run
        self.ledger = PrivacyLedger(ledger_path)
        self.budgets: dict[str, PrivacyBudget] = {}
        self.setup = PrivateSetupRelease(plan, settings, self.ledger, self.budgets)

    def require_resumable(
        self, saved: Snapshot | None, site: str, last_round: int, transport: Transport
    ) -> None:
        # The simulator has one ledger for all its devices, which its checkpoint alone vouches for.
        if transport.stays_in_process:
            last_round = 0
        require_whole_ledger(self.ledger, self._run, saved, site, last_round)

    def build_hooks(self, folder: RunFolder, warn: Warn) -> list[Hook]:
        return [PrivacyBudgetStopHook(self._plan, self.ledger, self.budgets, folder, warn)]

    def wrap_transport(self, transport: Transport) -> Transport:
        return PrivateTransport(transport, self.ledger)

    def may_send_times(self, transport: Transport) -> bool:
        """Keep a real node's times, since they would tell the sizes of its secret samples."""
        return transport.stays_in_process

    def build_oracle(self, setup: Setup) -> PrivateOracle:
        return PrivateOracle(
            problem=setup.problem,
            call=setup.call,
            val=setup.val,
            train=setup.train,
            weights=compute_objective_weights(setup),
            priors=build_priors(setup),
            budgets=self._find_budgets(setup),
            clipping_bound=self.setup.scales.clipping_bound,
            tunes_x=setup.run.algorithm.moves_x,
        )

    def find_preset_steps(self, setup: Setup) -> PresetStepParameters:
        return PresetStepParameters(
            curvature=self.setup.scales.curvature,
            longest_step=self.setup.scales.longest_step,
            local_steps=PRIVATE_LOCAL_STEPS,
            alpha=ALPHA,
        )

    def build_evaluator(
        self, setup: Setup, averager: ModelAverager, transport: Transport
    ) -> PrivateEvaluator:
        return PrivateEvaluator(
            setup=setup,
            averager=averager,
            transport=transport,
            budgets=self._find_budgets(setup),
            reports_times=self.may_send_times(transport),
        )

    def compute_noise_margin(self, name: str, metrics: Metrics) -> float:
        """Return the margin by the metric's standard error, which includes its noise."""
        return model_quality_warnings.compute_error_margin(name, metrics)

    def explain_undefined_metric(self, name: str) -> RunWarning | None:
        """Noise often swamps a metric, which is worth a warning only if `stop` watches it."""
        if self._run.stop is None or self._run.stop.metric != name:
            return None
        return RunWarning(
            WarningKind.NOISY_STOP_METRIC,
            f"under privacy, noise swamps {name} in some evaluations, which `stop` skips; "
            "raise eval_every, or stop on a loss",
        )

    def explain_trivial_scores(self, metrics: Metrics, could_weigh_classes: bool) -> str | None:
        """Advise no fix, since on few rows the noised scores of a good model look trivial too."""
        if not model_quality_warnings.diagnose_trivial_model(metrics, could_weigh_classes):
            return None
        return (
            "the noised scores do not show that the model beats the trivial prediction; "
            "judge it by each site's exact scores, in its private/scores.json"
        )

    def _find_budgets(self, setup: Setup) -> list[PrivacyBudget]:
        return [self.budgets[agent.name] for agent in setup.agents]
