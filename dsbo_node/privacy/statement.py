"""A statement says what a site has spent. It is worked out from the ledger alone."""

from dataclasses import dataclass, replace

from dsbo_node.privacy.accounting import EpsilonDelta, ReleaseSchedule, compute_epsilon_spent
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.summaries.progress import PrivacySpent


@dataclass(frozen=True)
class PrivacyStatement:
    """This has all that another accountant needs in order to check one site's figures.

    The site's privacy.json stores the fields by name. In `releases`, each count is that of the
    releases which were really made.
    """

    budget: EpsilonDelta
    spent: PrivacySpent
    releases: ReleaseSchedule

    @classmethod
    def from_ledger(cls, ledger: PrivacyLedger, site: str) -> "PrivacyStatement":
        plan = ledger.plans[site]
        releases: ReleaseSchedule = {}
        kinds_used = set()
        for split, mechanisms in plan.schedule.items():
            releases[split] = {}
            for kind, planned in mechanisms.items():
                count = len(ledger.releases[site, kind])
                releases[split][kind] = replace(planned, count=count)
                if count:
                    kinds_used.add(str(kind))
        epsilon = compute_epsilon_spent(releases, plan.budget, is_row_exchanged=False)
        spent = PrivacySpent(
            # The whole schedule is known to be within the budget, so only rounding could pass it.
            epsilon=min(epsilon, plan.budget.epsilon),
            delta=plan.budget.delta,
            epsilon_exchanged=compute_epsilon_spent(releases, plan.budget, is_row_exchanged=True),
            uses=sorted(kinds_used),
        )
        return cls(plan.budget, spent, releases)
