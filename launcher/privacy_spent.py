"""What a private run has spent, from its ledgers wherever this machine has them."""

import os
from dataclasses import asdict
from typing import Any

from dsbo_node.folders import LEDGER, RunFolder
from dsbo_node.plan import Plan
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.summaries.progress import PrivacySpent


def read_statements(folder: RunFolder, plan: Plan) -> dict[str, PrivacyStatement]:
    """Give a statement for each site whose ledger this user can read. No file is changed."""
    if not plan.run.privacy:
        return {}
    holders = [folder.simulator, *(folder.node(site).private for site in folder.sites_here())]
    paths = [path for private in holders if os.access(path := private / LEDGER, os.R_OK)]
    return {
        site: PrivacyStatement.from_ledger(ledger, site)
        for ledger in map(PrivacyLedger, paths)
        for site in ledger.plans
    }


def most_spent(
    statements: dict[str, PrivacyStatement], plan: Plan, summary: dict[str, Any]
) -> dict[str, Any] | None:
    """Give the most that any site has spent, in the form of a summary's `privacy`.

    It is None where some site's ledger is elsewhere, and the run has not ended with a summary.
    """
    told: dict[str, Any] | None = summary.get("privacy")
    if not statements.keys() >= set(plan.everyone):
        return told
    return asdict(PrivacySpent.most_of(each.spent for each in statements.values()))
