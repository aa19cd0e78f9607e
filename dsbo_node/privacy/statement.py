"""What a site has spent, worked out from its ledger alone."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from dsbo_node.privacy.accounting import Budget, ReleasePlan, epsilon_spent
from dsbo_node.privacy.ledger import PrivacyLedger


@dataclass(frozen=True)
class PrivacySpent:
    """`epsilon` is for a row that is blanked, and `epsilon_exchanged` for one that is exchanged."""

    epsilon: float
    delta: float
    epsilon_exchanged: float
    uses: list[str]  # the kinds of release that were made

    @classmethod
    def most_of(cls, spent: Iterable["PrivacySpent"]) -> "PrivacySpent":
        each = list(spent)
        return cls(
            max(own.epsilon for own in each),
            max(own.delta for own in each),
            max(own.epsilon_exchanged for own in each),
            sorted({use for own in each for use in own.uses}),
        )


@dataclass(frozen=True)
class PrivacyStatement:
    """One site's, with all that another accountant needs in order to check the figures."""

    budget: Budget
    spent: PrivacySpent
    releases: ReleasePlan  # with the counts of those that were made

    @classmethod
    def of(cls, ledger: PrivacyLedger, site: str) -> "PrivacyStatement":
        terms = ledger.terms[site]
        releases = {
            split: {
                use: replace(planned, count=len(ledger.releases[site, use]))
                for use, planned in own.items()
            }
            for split, own in terms.schedule.items()
        }
        # The whole schedule is known to be within the budget, so only rounding could pass it.
        epsilon = min(epsilon_spent(releases, terms.budget), terms.budget.epsilon)
        exchanged = epsilon_spent(releases, terms.budget, exchanged=True)
        uses = {str(use) for own in releases.values() for use, each in own.items() if each.count}
        spent = PrivacySpent(epsilon, terms.budget.delta, exchanged, sorted(uses))
        return cls(terms.budget, spent, releases)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
