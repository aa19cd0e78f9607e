"""These summaries count the sites' rows, by split and by class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum, Summary
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from dsbo_node.summaries.maximum import Maximum


def _may_have_classes(run: Run) -> bool:
    return run.data is not None and not run.data.has_numeric_target


ROWS_IN_SPLITS = Disclosure.public(Topic.ROW_COUNTS, "the number of rows in each split")
EXACT_CLASS_COUNTS = Disclosure(
    Topic.CLASS_COUNTS, plain="the number of rows of each class", applies_to=_may_have_classes
)


@dataclass(frozen=True)
class RowCounts(Sum):
    """These are the numbers of rows that the run's first members hold, by split and by class.

    Problems scale their priors and class weights by them, so they stay as they are for the whole
    run. Checkpoints store the fields by name, and privacy ledgers digest them in this order.
    """

    disclosures = (ROWS_IN_SPLITS, EXACT_CLASS_COUNTS)

    agents: int = 0
    train: int = 0
    val: int = 0
    holdout: int = 0
    by_class: tuple[int, ...] = ()  # These count the training rows.
    by_class_but_test: tuple[int, ...] = ()
    squares: float = 0.0  # This is the sum of the squared training features, if they are sparse.


@dataclass(frozen=True)
class NoisedRowCounts(Sum):
    """A private run sends these instead of `RowCounts`. Only the classes' counts are noised."""

    disclosures = (
        ROWS_IN_SPLITS,
        Disclosure(
            Topic.CLASS_COUNTS,
            private="a noised count of each class among the training rows",
            paid_by=(ReleaseKind.CLASSES,),
            applies_to=_may_have_classes,
        ),
    )

    agents: int
    train: int
    val: int
    holdout: int
    by_class: tuple[int, ...]

    def to_row_counts(self) -> RowCounts:
        return RowCounts(
            agents=self.agents,
            train=self.train,
            val=self.val,
            holdout=self.holdout,
            by_class=self.by_class,
        )


@dataclass(frozen=True)
class SplitTotals(Sum):
    """These are the current members' numbers of rows, and their weights in the objective.

    A mass is an agent's weight before the weights are scaled to a mean of 1. A split that is too
    small for its statistics to be sent counts as empty.
    """

    disclosures = (ROWS_IN_SPLITS,)

    agents: int
    train: int
    val: int
    holdout: int
    mass: float
    validating_mass: float  # This is the mass of the agents that have validation rows.


@dataclass(frozen=True)
class SmallSplitCounts(Sum):
    """These decide whether a split that is small at some sites counts towards the pooled scores.

    Attributes:
        sites: The number of members, with or without such rows.
        rows_in_small: The rows at the sites that have fewer than the minimum.
        capped_rows: The rows of all sites, of which none counts more than the minimum.
    """

    disclosures = (ROWS_IN_SPLITS,)

    sites: int
    rows_in_small: int
    capped_rows: int

    @classmethod
    def of(cls, rows_by_site: Sequence[int], min_rows: int) -> Self:
        return cls(
            sites=len(rows_by_site),
            rows_in_small=sum(rows for rows in rows_by_site if rows < min_rows),
            capped_rows=sum(min(rows, min_rows) for rows in rows_by_site),
        )

    def are_hidden_in_total(self, min_rows: int) -> bool:
        """Say whether sums are masked, and still have enough rows without any one site's own."""
        return self.sites >= FEWEST_MASKED_SITES and self.capped_rows >= 2 * min_rows


@dataclass(frozen=True)
class SplitExtremes(Summary):
    """These are the maxima and minima over the current members that go with `SplitTotals`."""

    disclosures = (ROWS_IN_SPLITS,)

    most_mass: Maximum
    most_train: Maximum
    most_val: Maximum
    any_has_test: bool
    all_validate: bool

    def join(self, other: Self) -> "SplitExtremes":
        return SplitExtremes(
            most_mass=self.most_mass.join(other.most_mass),
            most_train=self.most_train.join(other.most_train),
            most_val=self.most_val.join(other.most_val),
            any_has_test=self.any_has_test or other.any_has_test,
            all_validate=self.all_validate and other.all_validate,
        )


@dataclass(frozen=True)
class TrustedRowsFlag(Summary):
    """This says whether any site has rows whose labels its user vouches for."""

    disclosures = (ROWS_IN_SPLITS,)

    any_site_has_some: bool

    def join(self, other: Self) -> "TrustedRowsFlag":
        return TrustedRowsFlag(self.any_site_has_some or other.any_site_has_some)
