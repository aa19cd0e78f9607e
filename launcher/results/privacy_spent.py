"""This module works out what a private run has spent, from its ledgers on this machine."""

import os

from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.run_directory.layout import LEDGER, RunFolder
from dsbo_node.summaries.progress import PrivacySpent
from launcher.results.summary_file import PrivacySpentRecord, SummaryFile


def read_privacy_statements(folder: RunFolder, plan: Plan) -> dict[str, PrivacyStatement]:
    """Return a statement for each site whose ledger this user can read. No file is changed."""
    if not plan.run.privacy:
        return {}
    private_folders = [folder.simulator]
    private_folders += [folder.node(site).private for site in folder.sites_here()]
    statements = {}
    for private_folder in private_folders:
        path = private_folder / LEDGER
        if os.access(path, os.R_OK):
            ledger = PrivacyLedger(path)
            for site in ledger.plans:
                statements[site] = PrivacyStatement.from_ledger(ledger, site)
    return statements


def find_most_privacy_spent(
    statements: dict[str, PrivacyStatement], plan: Plan, summary: SummaryFile
) -> PrivacySpentRecord | None:
    """Return the most that any site has spent.

    The ledgers answer this if all of them are here, and otherwise the summary does. The answer is
    None if a ledger is elsewhere and the run has not ended with a summary.
    """
    if any(site not in statements for site in plan.all_nodes_ever):
        return summary.get("privacy")
    most = PrivacySpent.most_of(statement.spent for statement in statements.values())
    return PrivacySpentRecord(
        epsilon=most.epsilon,
        delta=most.delta,
        epsilon_exchanged=most.epsilon_exchanged,
        uses=most.uses,
    )
