"""The budget hook keeps a run within its sites' budgets, across recoveries and changes of view."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.run import Run
from dsbo_node.engine.hooks.base import Hook, TrainingResult
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.files.durable_storage import write_json
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, PRIVACY, RunFolder
from dsbo_node.summaries.progress import AffordableSteps, MostPrivacySpent, PrivacySpent

_RELEASES = "releases"  # This part of a checkpoint says how long the ledger was.


class PrivacyBudgetStopHook(Hook):
    """This hook ends a run in good order before any site's `PrivacyBudget` would refuse."""

    def __init__(
        self,
        plan: Plan,
        ledger: PrivacyLedger,
        budgets: Mapping[str, PrivacyBudget],
        folder: RunFolder,
        warn: Warn,
    ) -> None:
        self._plan = plan
        self._algorithm = plan.run.algorithm
        self._ledger = ledger
        self._budgets = budgets
        self._folder = folder
        self._warn = warn
        self._last_affordable_round: int | None = None

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        registry.register_provider(_RELEASES, self._ledger.count_releases)

    def on_checkpoint(self, runner: AlgorithmRunner) -> None:
        # A checkpoint must never count more releases than a power cut would leave in the ledger.
        self._ledger.sync()

    def on_view_start(self, runner: AlgorithmRunner, history: ViewHistory) -> None:
        """Agree on the last round that every member can pay for."""
        budgets = [self._budgets[agent.name] for agent in runner.setup.agents]
        with runner.off_the_clock():
            for budget in budgets:
                budget.record_view_history(history.graph_digest, history.views)
            own_steps = min(budget.count_steps_left(runner.draws) for budget in budgets)
            steps = runner.transport.merge(AffordableSteps(own_steps)).steps
        last_round = runner.done + steps // self._algorithm.private_steps
        self._last_affordable_round = last_round
        if last_round < self._algorithm.rounds and not history.views:
            message = (
                f"the privacy budget lasts only until round {last_round:,}, where the run will end"
            )
            self._warn(RunWarning(WarningKind.BUDGET_ENDS_EARLY, message))

    def reason_to_stop(self, runner: AlgorithmRunner) -> str | None:
        last_round = self._last_affordable_round
        if last_round is not None and last_round <= runner.done < self._algorithm.rounds:
            return "the privacy budget is spent"
        return None

    def summarize(self, runner: AlgorithmRunner, result: TrainingResult) -> dict[str, Any]:
        """Write each site's own statement, and return the most that any site has spent."""
        statements = {
            site: PrivacyStatement.from_ledger(self._ledger, site) for site in self._budgets
        }
        if len(statements) <= MOST_SCORED_AGENTS:
            for site, statement in statements.items():
                write_json(self._folder.node(site).private / PRIVACY, asdict(statement))
        own = PrivacySpent.most_of(statement.spent for statement in statements.values())
        most = runner.transport.merge(MostPrivacySpent(own)).spent
        # The simulator's one ledger covers its absent devices too. But a real site that is absent
        # cannot say, and may have spent more than the members.
        some_are_absent = len(runner.active_view.graph) < len(self._plan.all_nodes_ever)
        if some_are_absent and not runner.transport.stays_in_process:
            settings = self._plan.run.privacy
            assert settings
            return {"privacy": {"epsilon": settings.epsilon, "delta": settings.delta}}
        return {"privacy": asdict(most)}


def require_whole_ledger(
    ledger: PrivacyLedger, run: Run, saved: Snapshot | None, site: str, last_round: int
) -> None:
    """Refuse a site that has forgotten what it spent, since it would spend that again.

    `last_round` is the last round that the run remembers the site computing in, or 0. It also
    exposes a folder from an older backup, whose checkpoints and ledger fit each other.
    """
    lacks_releases = saved is not None and ledger.count_releases() < saved.get(_RELEASES)
    earlier_steps = (last_round - 1) * run.algorithm.private_steps
    lacks_last_round = last_round > 0 and ledger.find_last_step(site) <= earlier_steps
    if lacks_releases or lacks_last_round:
        raise InputError(
            f"{site} has lost all or part of its privacy ledger, so it cannot go on with this "
            "run; put the newest one back, or leave the site out"
        )
