"""These exact sums score a model of counts by its deviance, and one of survival by concordance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsbo_node.summaries.base import MalformedSummary, Sum
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.durations import models_survival


@dataclass(frozen=True)
class DevianceMoments(Sum):
    """These sums give the Poisson deviance, the share of it that is explained, and their errors.

    Each row has four terms: its deviance, y log(y / t), its count y and its exposure t. `totals`
    has their sums, and `products` those of each two of them. The last three give the deviance of
    the trivial prediction, whose one rate only all rows together can tell.
    """

    rows: int
    totals: tuple[float, ...]
    products: tuple[float, ...]

    def __post_init__(self) -> None:
        if (len(self.totals), len(self.products)) != (4, 16):
            raise MalformedSummary("a deviance needs the sums of 4 terms and of their products")

    def metrics(self) -> dict[str, float]:
        totals, products = np.array(self.totals), np.reshape(self.products, (4, 4))
        deviance, _, events, exposure = self.totals
        deviations = max(products[0, 0] - deviance * deviance / self.rows, 0)
        found = {
            "poisson_deviance": deviance / self.rows,
            "poisson_deviance_se": math.sqrt(deviations) / self.rows,
        }
        if not (events > 0 and exposure > 0):
            return found
        rate = events / exposure
        trivial_terms = 2 * np.array([0, 1, -1 - math.log(rate), rate])
        trivial = float(trivial_terms @ totals)
        if not trivial > 1e-9 * events:  # All rows have the same rate.
            return found
        # By the delta method, the ratio's error is that of Σ (deviance − ratio × trivial deviance).
        residual_terms = np.eye(4)[0] - deviance / trivial * trivial_terms
        variance = max(float(residual_terms @ products @ residual_terms), 0)
        return found | {
            "trivial_poisson_deviance": trivial / self.rows,
            "deviance_explained": 1 - deviance / trivial,
            "deviance_explained_se": math.sqrt(variance) / trivial,
        }


@dataclass(frozen=True)
class SurvivalHistogram(Sum):
    """These count rows by their time and their risk, which gives Harrell's concordance.

    Two rows can be compared if one had its event while the other was still followed. They are
    concordant if that one has the higher risk, and count half if their risks are in one bin.

    Within one bin of time, the order of two rows is unknown. Their times may also be equal, and
    then two events cannot be compared, but an event and a censored row can. Each site therefore
    counts how often that is so among its own rows.

    Attributes:
        censored: For each bin of time in turn, the censored rows in each bin of risk.
        events: The same for the rows that had the event.
        rows_by_time: The rows in each bin of time.
        close_pairs: The pairs of one site's events that share a bin of time.
        tied_pairs: Those of them whose times are equal.
    """

    disclosures = (
        Disclosure(
            Topic.SCORES,
            plain="for survival, counts of rows and events by their smoothed risk and time",
            applies_to=models_survival,
        ),
    )

    censored: tuple[int, ...]
    events: tuple[int, ...]
    rows_by_time: tuple[int, ...]
    close_pairs: int = 0
    tied_pairs: int = 0

    def __post_init__(self) -> None:
        times = len(self.rows_by_time)
        if len(self.censored) != len(self.events) or not times or len(self.events) % times:
            raise MalformedSummary("the counts are not for each bin of time and of risk")

    def metrics(self) -> dict[str, float]:
        counts = np.reshape([self.censored, self.events], (2, len(self.rows_by_time), -1))
        tied_share = self.tied_pairs / max(self.close_pairs, 1)
        return estimate_concordance(counts.astype(np.float64), tied_share) | {
            "events": sum(self.events)
        }


def estimate_concordance(
    counts: NDArray[np.float64], tied_share: float = 0.0, noise_variance: float = 0.0
) -> dict[str, float]:
    """Return the concordance and its standard error, or nothing if no rows can be compared.

    Args:
        counts: The censored rows and the events, in the shape (2, bins of time, bins of risk).
        tied_share: The share of the pairs within a bin of time whose times are equal.
        noise_variance: The variance of any noise in each count.
    """
    censored, events = counts
    rows = censored + events
    # These shares of the pairs within a bin of time can be compared, in one given order.
    of_censored, of_events = (1 + tied_share) / 2, (1 - tied_share) / 2
    later = rows[::-1].cumsum(0)[::-1] - rows + of_censored * censored + of_events * events
    earlier = events.cumsum(0) - events
    earlier_by_kind = np.stack([earlier + of_censored * events, earlier + of_events * events])

    # For a row in each cell, these count the pairs that it is in, and the concordant ones.
    comparable = earlier_by_kind.sum(2, keepdims=True) + np.zeros_like(counts)
    concordant = comparable - (earlier_by_kind.cumsum(2) - earlier_by_kind / 2)
    comparable[1] += later.sum(1, keepdims=True) - 2 * of_events  # No row is paired with itself.
    concordant[1] += later.cumsum(1) - later / 2 - of_events

    pairs = float((counts * comparable).sum()) / 2
    if not pairs > 1e-9:
        return {}
    concordance = float((counts * concordant).sum()) / 2 / pairs
    influences = (concordant - concordance * comparable) / pairs
    variance = float(((counts.clip(0) + noise_variance) * influences**2).sum())
    # A few pairs may all be in one order, and then show no variance although they tell little.
    least_error = 1 / max(min(float(events.sum()), pairs), 2)
    return {
        "concordance": min(max(concordance, 0.0), 1.0),
        "concordance_se": max(math.sqrt(variance), least_error),
        "trivial_concordance": 0.5,
    }
