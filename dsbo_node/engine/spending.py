"""Keeps a private run within its sites' budgets, across recoveries and changes of view."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dsbo_node.config.run import Run
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.errors import InputError
from dsbo_node.folders import MOST_SCORED_AGENTS, PRIVACY, RunFolder
from dsbo_node.privacy.curator import Curator
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.privacy.statement import PrivacySpent
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.storage import write_json
from dsbo_node.summaries.progress import AffordableSteps, MostPrivacySpent


def require_whole_ledger(
    ledger: PrivacyLedger, run: Run, saved: Snapshot | None, name: str, last_round: int
) -> None:
    """A site that has forgotten what it spent would spend it again.

    `last_round` is the last that the run remembers this site computing in. So a folder from an
    older backup is noticed, although its checkpoints and its ledger fit each other.
    """
    is_behind_checkpoint = saved and len(ledger) < saved.get("releases")
    earlier_draws = (last_round - 1) * run.algorithm.private_steps
    if is_behind_checkpoint or (last_round and ledger.last_draw(name) <= earlier_draws):
        raise InputError(
            f"{name} has lost all or part of its privacy ledger, so it cannot go on with this run; "
            "put the newest one back, or leave the site out"
        )


def limit_rounds(runner: RoundRunner, attendance: Attendance, warn: Warn) -> None:
    """To what every member can pay for. Call it whenever a view begins."""
    setup = runner.stage.setup
    for curator in setup.curators:
        curator.follow(attendance.graph, attendance.views)
    steps = min(curator.steps_left(runner.draws) for curator in setup.curators)
    with runner.off_the_clock():
        steps = runner.stage.transport.merge(AffordableSteps(steps)).steps
    last = runner.last_affordable_round = runner.done + steps // setup.run.algorithm.private_steps
    if last < setup.run.algorithm.rounds and not attendance.views:
        message = f"the privacy budget lasts only until round {last:,}, where the run will end"
        warn(RunWarning(WarningKind.BUDGET_ENDS_EARLY, message))


def account_for_privacy(
    curators: Sequence[Curator], transport: Transport, folder: RunFolder
) -> dict[str, Any]:
    """Write each site's own statement, and give the most that any site has spent.

    `curators` are this process's, with those of the simulator's absent devices.
    """
    statements = {curator.site: curator.statement() for curator in curators}
    if len(statements) <= MOST_SCORED_AGENTS:
        for site, statement in statements.items():
            write_json(folder.node(site).private / PRIVACY, statement.to_json())
    own = PrivacySpent.most_of(each.spent for each in statements.values())
    return asdict(transport.merge(MostPrivacySpent(own)).spent)
