"""Sites exchange these summaries when they score stored models, beside the sums of `scores`."""

from dataclasses import dataclass, replace
from typing import Self

from dsbo_node.common.errors import InputError
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum, Summary
from dsbo_node.summaries.calibration import CalibrationSums, ScoreMoments
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.inventory import FolderInventories
from dsbo_node.summaries.mask_keys import MaskKeys
from dsbo_node.summaries.paired_losses import PairedLosses
from dsbo_node.summaries.rows import SmallSplitCounts
from dsbo_node.summaries.scores import EXACT_SCORES, ConfusionCounts, SplitScores


def _is_evaluation(run: Run) -> bool:
    return isinstance(run, EvaluationRun)


@dataclass(frozen=True)
class ModelChecksums(Summary):
    """This checks that all sites hold the same models, in the same order."""

    disclosures = (
        Disclosure(
            Topic.SETTINGS,
            plain="for `dsbo evaluate`, the models' checksums",
            applies_to=_is_evaluation,
        ),
    )

    site: str
    checksums: tuple[str, ...]

    def join(self, other: Self) -> Self:
        if self.checksums == other.checksums:
            return self
        cause = "other models than"
        if sorted(self.checksums) == sorted(other.checksums):
            cause = "the models in another order than"
        raise InputError(
            f"{other.site} has {cause} {self.site}; give every site a copy of the same run "
            "directories, in the same order",
            public=True,
        )


@dataclass(frozen=True)
class ScoredRowCounts(Sum):
    """These say how many rows are scored, and why others are not. A tuple counts for each model.

    Attributes:
        scored: The rows whose sums are sent.
        withheld: The rows of sites that have too few to send any sum.
        unlabelled: The rows without a target, or with a wild one.
        fitted_left_out: The rows that a model's run has used, in files that are not called `test`.
        sites: The sites that send sums.
        fitted: The scored rows that the model was fitted on.
        possibly_fitted: The scored rows of which no record says whether it was.
        sites_with_effects: Those of the `sites` that predict with effects of their own.
    """

    disclosures = (
        Disclosure(
            Topic.ROW_COUNTS,
            plain="for `dsbo evaluate`, how many rows are scored, lack a label or were fitted, "
            "and whether the site has effects of its own",
            applies_to=_is_evaluation,
        ),
    )

    scored: int
    withheld: int
    unlabelled: int
    fitted_left_out: int
    sites: int
    fitted: tuple[int, ...]
    possibly_fitted: tuple[int, ...]
    sites_with_effects: tuple[int, ...]

    @classmethod
    def zero(cls, models: int) -> Self:
        """Return the counts of a site without rows, for so many models."""
        return cls(
            scored=0,
            withheld=0,
            unlabelled=0,
            fitted_left_out=0,
            sites=0,
            fitted=(0,) * models,
            possibly_fitted=(0,) * models,
            sites_with_effects=(0,) * models,
        )

    def withhold_if_few(self, min_rows: int) -> Self:
        """Return one site's counts as it sends them. With too few rows, it scores none."""
        if self.scored >= min_rows:
            return self
        return replace(
            self.zero(len(self.fitted)),
            withheld=self.scored,
            unlabelled=self.unlabelled,
            fitted_left_out=self.fitted_left_out,
        )


@dataclass(frozen=True)
class PlacementSums(Sum):
    """These two sums over all of a site's rows refine an AUC; see `launcher.evaluation.auc`.

    Attributes:
        ordered_pairs: The site's part of the pairs of rows that the model puts in the right order.
        placements: The sum of each row's placement over the number of rows of its class.
    """

    disclosures = (EXACT_SCORES,)

    ordered_pairs: float = 0.0
    placements: float = 0.0


@dataclass(frozen=True)
class PairedMetrics(Sum):
    """For each metric that is a mean over rows, this pairs a model's values with a reference's."""

    by_name: dict[str, PairedLosses]


# An evaluation sends these types, and no others.
EVALUATION_SUMMARIES = (
    FolderInventories,
    MaskKeys,
    ModelChecksums,
    SmallSplitCounts,
    ScoredRowCounts,
    SplitScores,
    PlacementSums,
    PairedMetrics,
    ScoreMoments,
    ConfusionCounts,
    CalibrationSums,
)
