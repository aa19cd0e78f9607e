"""These summaries say how far the sites have come, and what the run has cost them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from dsbo_node.summaries.base import Summary
from dsbo_node.summaries.control_message_disclosures import PROGRESS
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.evaluation import EXACT_TIMES

# Under `privacy` a real node sends zeros for its times, which tell of its secret samples' sizes.
TIMES_UNLESS_PRIVATE = replace(EXACT_TIMES, is_left_out_under_privacy=True)
_BUDGET = Disclosure(Topic.PROGRESS, private="the budget spent")


@dataclass(frozen=True)
class Barrier(Summary):
    """This empty summary says only that every site has come to the same point."""

    disclosures = (PROGRESS,)

    def join(self, other: Self) -> Self:
        return self


@dataclass(frozen=True)
class CommonCheckpoints(Summary):
    """These are the rounds of which every site holds a checkpoint, in ascending order."""

    disclosures = (PROGRESS,)

    rounds: tuple[int, ...]

    def join(self, other: Self) -> "CommonCheckpoints":
        return CommonCheckpoints(tuple(sorted(set(self.rounds) & set(other.rounds))))


@dataclass(frozen=True)
class FinishedFlag(Summary):
    """This says whether any site finds that the run's final outputs have been written already."""

    disclosures = (PROGRESS,)

    is_finished: bool

    def join(self, other: Self) -> "FinishedFlag":
        return FinishedFlag(self.is_finished or other.is_finished)


@dataclass(frozen=True)
class AffordableSteps(Summary):
    """This is the number of private steps that every site can still pay for."""

    disclosures = (_BUDGET,)

    steps: int

    def join(self, other: Self) -> "AffordableSteps":
        return AffordableSteps(min(self.steps, other.steps))


@dataclass(frozen=True)
class PrivacySpent:
    """This says what a site has spent. Summaries and statements store the fields by name.

    Attributes:
        epsilon: The ε for a row that is blanked.
        delta: The δ that goes with it.
        epsilon_exchanged: The ε for a row that is exchanged for another.
        uses: The kinds of release that were made.
    """

    epsilon: float
    delta: float
    epsilon_exchanged: float
    uses: list[str]

    @classmethod
    def most_of(cls, spent: Iterable["PrivacySpent"]) -> "PrivacySpent":
        """Return the largest figures of any site, and every kind of release that any has made."""
        sites = list(spent)
        return cls(
            epsilon=max(site.epsilon for site in sites),
            delta=max(site.delta for site in sites),
            epsilon_exchanged=max(site.epsilon_exchanged for site in sites),
            uses=sorted({kind for site in sites for kind in site.uses}),
        )


@dataclass(frozen=True)
class MostPrivacySpent(Summary):
    """This is the most of its privacy budget that any site has spent."""

    disclosures = (_BUDGET,)

    spent: PrivacySpent

    def join(self, other: Self) -> "MostPrivacySpent":
        return MostPrivacySpent(PrivacySpent.most_of([self.spent, other.spent]))


@dataclass(frozen=True)
class LinkUsage:
    """This says what one node has sent to a neighbour, and how long it has waited for that one."""

    source: str
    target: str
    bytes_sent: int
    wait_seconds: float


@dataclass(frozen=True)
class NodeUsage:
    """This says how long one node has computed, and in how many rounds it has taken part."""

    node: str
    compute_seconds: float
    rounds: int


@dataclass(frozen=True)
class Traffic(Summary):
    """This lists the use of every link and node, for links.csv and devices.csv."""

    disclosures = (PROGRESS, TIMES_UNLESS_PRIVATE)

    links: tuple[LinkUsage, ...]
    nodes: tuple[NodeUsage, ...]

    def join(self, other: Self) -> "Traffic":
        return Traffic(links=self.links + other.links, nodes=self.nodes + other.nodes)


@dataclass(frozen=True)
class SharedWarnings(Summary):
    """These are the messages of the warnings that concern all sites, each of them once."""

    disclosures = (
        Disclosure.public(
            Topic.WARNINGS, "those that concern all sites, which are made of the above"
        ),
    )

    messages: tuple[str, ...]

    def join(self, other: Self) -> "SharedWarnings":
        return SharedWarnings(tuple(dict.fromkeys(self.messages + other.messages)))
