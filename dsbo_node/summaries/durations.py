"""From these counts, sites agree on the usual rate of events, and on where a hazard may change."""

from dataclasses import dataclass

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.encoding import IntArray


def models_survival(run: Run) -> bool:
    return isinstance(run.data, TableData) and run.data.task == "survival"


def _models_rates(run: Run) -> bool:
    return run.data is not None and run.data.models_rates


@dataclass(frozen=True)
class DurationHistogram(Sum):
    """These count the training rows, and their events, by the logarithm of the time followed."""

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            plain=(
                "for survival, a histogram of the times followed and of their events, in which no "
                "bin has only a few rows"
            ),
            applies_to=models_survival,
        ),
    )

    rows: IntArray
    events: IntArray


@dataclass(frozen=True)
class NoisedEventHistograms(Sum):
    """These count the training rows by the power of two of their events, and of their durations.

    `rows` is exact, and `noise_variance` is the variance of the noise in each count.
    """

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            private="for counts and survival, noised histograms of the target and the duration",
            paid_by=(ReleaseKind.EVENT_RATES,),
            applies_to=_models_rates,
        ),
    )

    rows: int
    by_events: IntArray
    by_duration: IntArray
    noise_variance: float
