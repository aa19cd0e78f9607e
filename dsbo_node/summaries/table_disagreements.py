"""A site that finds its table at odds with the others' tells them so, and nothing more."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Self

from dsbo_node.common.errors import join_limited
from dsbo_node.summaries.base import Summary
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.tables import has_table

_TOLD = "for a column that disagrees with the other sites', the names or factor that mend it"


class DisagreementKind(StrEnum):
    """These are the ways in which sites can disagree about a column."""

    UNKNOWN_NAME = auto()  # The run file ignores a column that no site has.
    LACKING = auto()
    RENAMED = auto()
    KINDS = auto()  # One site has text where another has numbers, for example.
    CLOCKS = auto()
    TOO_MANY_LEVELS = auto()
    WRITTEN_UNITS = auto()  # One site writes kg after its numbers, and another lb.
    UNITS = auto()
    LEVELS = auto()
    CLASSES = auto()


@dataclass(frozen=True)
class Disagreement:
    """A disagreement says what is wrong with one column, and which settings would mend it.

    Attributes:
        kind: The kind.
        column: The column's name.
        problem: What is wrong, as the rest of a sentence that begins with the column.
        advice: What the user can do about it.
        sites: The sites that should change, if the fault lies with some.
        site_settings: The keys to add to the `data` of each of those sites.
        data_settings: The keys to add to the run's `data`.
        other_sites: The sites with which they were compared.
        is_larger: For units, whether the sites' values are the larger ones.
        sites_unlike: For units, an estimate of how many sites have the other unit.
    """

    kind: DisagreementKind
    column: str
    problem: str
    advice: str
    sites: tuple[str, ...] = ()
    site_settings: dict[str, Any] = field(default_factory=dict)
    data_settings: dict[str, Any] = field(default_factory=dict)
    other_sites: tuple[str, ...] = ()
    is_larger: bool = False
    sites_unlike: int = 0

    @property
    def message(self) -> str:
        subject = "the target" if self.kind is DisagreementKind.CLASSES else "column"
        place = f" at {join_limited(self.sites)}" if self.sites else ""
        others = f" (compared with {join_limited(self.other_sites)})" if self.other_sites else ""
        return f"{subject} '{self.column}'{place} {self.problem}{others}; {self.advice}"


@dataclass(frozen=True)
class Disagreements(Summary):
    """These are the disagreements that some sites have found. Usually there are none."""

    disclosures = (Disclosure(Topic.ERRORS, plain=_TOLD, private=_TOLD, applies_to=has_table),)

    found: tuple[Disagreement, ...] = ()

    @classmethod
    def gather(cls, disagreements: Iterable[Disagreement]) -> "Disagreements":
        """Turn the disagreements that need the same fix into one, which names all their sites."""
        alike: dict[tuple[str, ...], list[Disagreement]] = {}
        for each in disagreements:
            fix = repr((each.site_settings, each.data_settings, each.is_larger))
            alike.setdefault((each.kind, each.column, each.advice, fix), []).append(each)
        gathered = []
        for group in alike.values():
            sites = tuple(dict.fromkeys(site for each in group for site in each.sites))
            unlike = max(each.sites_unlike for each in group)
            gathered.append(replace(group[0], sites=sites, sites_unlike=unlike))
        return cls(tuple(gathered))

    def join(self, other: Self) -> "Disagreements":
        return Disagreements.gather(self.found + other.found)
