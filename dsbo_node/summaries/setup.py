"""Sites exchange these summaries while they set a run up, after their rows have been read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dsbo_node.common.errors import InputError
from dsbo_node.config.run import Run
from dsbo_node.config.settings_comparison import describe_first_difference
from dsbo_node.summaries.base import Sum, Summary, join_by_key
from dsbo_node.summaries.control_message_disclosures import SETTINGS
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.rows import SmallSplitCounts, SplitExtremes, SplitTotals


def _has_warm_start(run: Run) -> bool:
    return run.init_from is not None


EARLIER_RUN = Disclosure(
    Topic.EARLIER_RUN,
    plain="the shared variables and the preprocessing of `init_from`, and its sites' names",
    applies_to=_has_warm_start,
)


def require_same(a: Mapping[str, Any], at_a: str, b: Mapping[str, Any], at_b: str) -> None:
    """Refuse two sets of settings that differ. `at_a` and `at_b` say where each was found."""
    if change := describe_first_difference(a, at_a, b, at_b):
        raise InputError(f"{change}; they must be the same at every node", public=True)


@dataclass(frozen=True)
class SetupSummary(Summary):
    """This checks that all sites have built the same model, and adds up their splits' sizes.

    `settings` are those of `site`: the variables' shapes, and the run file's shared settings.
    """

    disclosures = (SETTINGS,)

    site: str
    settings: dict[str, Any]
    totals: SplitTotals
    extremes: SplitExtremes
    small_splits: dict[str, SmallSplitCounts]
    sites_without_trusted_rows: tuple[str, ...]

    def join(self, other: Self) -> "SetupSummary":
        require_same(self.settings, f"at {self.site}", other.settings, f"at {other.site}")
        return SetupSummary(
            site=self.site,
            settings=self.settings,
            totals=self.totals.join(other.totals),
            extremes=self.extremes.join(other.extremes),
            small_splits=join_by_key(self.small_splits, other.small_splits),
            sites_without_trusted_rows=(
                self.sites_without_trusted_rows + other.sites_without_trusted_rows
            ),
        )


@dataclass(frozen=True)
class NoisedGradientNorms(Sum):
    """A private run takes its clipping bound and its step sizes from these sums.

    Attributes:
        histogram: The noised counts of the rows' gradient norms, by power of two.
        histogram_variance: The variance of the noise in each of those counts.
        gradient_variance: The variance of the noise that the whole run will add to the weighted
            sum of the sites' mean gradients, for a clipping bound of 1.
        mass: The sites' weights.
        weighted_steps: Each site's number of planned steps, times its weight.
    """

    disclosures = (
        Disclosure(
            Topic.STEP_SIZES,
            private="one noised histogram of the rows' gradient norms",
            paid_by=(ReleaseKind.STEP,),
        ),
    )

    histogram: tuple[float, ...]
    histogram_variance: float = 0.0
    gradient_variance: float = 0.0
    mass: float = 0.0
    weighted_steps: float = 0.0


@dataclass(frozen=True)
class EarlierInputSpec:
    """This is what a warm start must know of the earlier run's `InputSpec`."""

    schema: dict[str, Any] | None  # This is a table's preprocessing, as a result stores it.
    base_checksum: int | None
    held_out: list[int] | None
    basis: dict[str, Any] | None = None


@dataclass(frozen=True, order=True)
class EarlierProgress:
    """This says how far a stored state of the earlier run had come. A greater one is newer."""

    round: int
    is_result: bool
    members: tuple[str, ...]  # They wrote the checkpoint. A result names none.


@dataclass(frozen=True)
class EarlierRunSummary(Summary):
    """This says what the sites find of the run that `init_from` names.

    `inputs` and `newest` are None where no site finds anything. `recording_sites` are the sites
    whose records together have every row that the earlier model may have been fitted on.
    """

    disclosures = (EARLIER_RUN,)

    inputs: EarlierInputSpec | None
    newest: EarlierProgress | None
    some_lack_a_result: bool
    recording_sites: list[str] | None

    def join(self, other: Self) -> "EarlierRunSummary":
        found = [progress for progress in (self.newest, other.newest) if progress]
        return EarlierRunSummary(
            inputs=self.inputs or other.inputs,
            newest=max(found, default=None),
            some_lack_a_result=self.some_lack_a_result or other.some_lack_a_result,
            recording_sites=self.recording_sites or other.recording_sites,
        )
