"""The budget hook keeps a run within its sites' budgets, across recoveries and changes of view."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from dsbo_node.config.privacy import PrivacySettings
from dsbo_node.config.run import Run
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.start.setup import Setup
from dsbo_node.errors import InputError
from dsbo_node.folders import MOST_SCORED_AGENTS, PRIVACY, RunFolder
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.run_warnings import RunWarning, WarningKind
from dsbo_node.storage import write_json
from dsbo_node.summaries.progress import AffordableSteps, MostPrivacySpent, PrivacySpent


class PrivacyBudgetHook:
    """This `BudgetHook` ends a run in good order before any site's `PrivacyBudget` would refuse."""

    repeats_last_evaluation = True  # The last one has a budget of its own, and so has less noise.

    def __init__(
        self,
        run: Run,
        settings: PrivacySettings,
        ledger: PrivacyLedger,
        budgets: Mapping[str, PrivacyBudget],
    ) -> None:
        self._algorithm = run.algorithm
        self._settings = settings
        self._ledger = ledger
        self._budgets = budgets
        self._last_affordable_round: int | None = None

    def require_whole_ledger(self, saved: Snapshot | None, site: str, last_round: int) -> None:
        """Refuse a site that has forgotten what it spent, since it would spend that again.

        `last_round` also exposes a folder from an older backup, whose checkpoints and ledger fit
        each other.
        """
        self._last_affordable_round = None  # This start will agree on its own limit.
        lacks_releases = saved is not None and self._ledger.count_releases() < saved.get("releases")
        earlier_steps = (last_round - 1) * self._algorithm.private_steps
        lacks_last_round = last_round > 0 and self._ledger.find_last_step(site) <= earlier_steps
        if lacks_releases or lacks_last_round:
            raise InputError(
                f"{site} has lost all or part of its privacy ledger, so it cannot go on with this "
                "run; put the newest one back, or leave the site out"
            )

    def limit_rounds(
        self,
        setup: Setup,
        transport: Transport,
        graph_digest: str,
        views: Sequence[object],
        done: int,
        draws: int,
    ) -> RunWarning | None:
        budgets = [self._budgets[agent.name] for agent in setup.agents]
        for budget in budgets:
            budget.record_view_history(graph_digest, views)
        own_steps = min(budget.count_steps_left(draws) for budget in budgets)
        steps = transport.merge(AffordableSteps(own_steps)).steps
        last_round = done + steps // self._algorithm.private_steps
        self._last_affordable_round = last_round
        if views or last_round >= self._algorithm.rounds:
            return None
        return RunWarning(
            WarningKind.BUDGET_ENDS_EARLY,
            f"the privacy budget lasts only until round {last_round:,}, where the run will end",
        )

    def find_reason_to_stop(self, done: int) -> str | None:
        last_round = self._last_affordable_round
        if last_round is not None and last_round <= done < self._algorithm.rounds:
            return "the privacy budget is spent"
        return None

    def save_into(self, snapshot: Snapshot) -> None:
        """Put the ledger on disk, and let the checkpoint remember how long it is."""
        self._ledger.sync()
        snapshot.put("releases", self._ledger.count_releases())

    def report_spending(
        self, transport: Transport, folder: RunFolder, are_all_sites_present: bool
    ) -> dict[str, Any]:
        """Write each site's own statement, and return the most that any site has spent."""
        statements = {
            site: PrivacyStatement.from_ledger(self._ledger, site) for site in self._budgets
        }
        if len(statements) <= MOST_SCORED_AGENTS:
            for site, statement in statements.items():
                write_json(folder.node(site).private / PRIVACY, asdict(statement))
        own = PrivacySpent.most_of(statement.spent for statement in statements.values())
        most = transport.merge(MostPrivacySpent(own)).spent
        if not are_all_sites_present:
            # A site that is absent cannot say, and may have spent more than the members.
            return {"epsilon": self._settings.epsilon, "delta": self._settings.delta}
        return asdict(most)
