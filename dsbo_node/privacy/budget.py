"""A site's budget is its only source of noise, and gives it out only against a ledger entry."""

import hashlib
import hmac
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.errors import RunError
from dsbo_node.config.run import Run
from dsbo_node.privacy.ledger import (
    MECHANISM_VERSION,
    PrivacyLedger,
    ReleasePosition,
    RowsFingerprint,
)
from dsbo_node.privacy.noise import NOISE_MARGIN, NoiseSource
from dsbo_node.privacy.planning import ChangedSincePlanningError, load_or_make_plan
from dsbo_node.summaries.disclosure import ReleaseKind


class PrivacyBudget:
    """A budget lets one site make the releases that its noise was planned for, and no more.

    The randomness of a release is a function of the ledger's key, the site's plan and the query.
    So a query that a recovery repeats gets the same answer, which tells nothing new and is free.
    Any other query gets fresh noise, which cannot cancel against earlier noise, and is charged.

    Args:
        ledger: Where the site's plan and its releases are recorded.
        run: The run, from which the plan is made at the site's first start.
        settings: The settings that must stay the same for as long as the ledger is used.
        site: The site's name.
        rows: The site's rows, which must stay the same too.
    """

    def __init__(
        self,
        ledger: PrivacyLedger,
        run: Run,
        settings: dict[str, Any],
        site: str,
        rows: RowsFingerprint,
    ) -> None:
        self.site = site
        self._ledger = ledger
        self._plan = load_or_make_plan(ledger, run, settings, site, rows)
        self.require_same_rows(rows)
        self.limit = self._plan.budget
        self.schedule = self._plan.schedule
        self._planned_counts = {
            kind: mechanism.count
            for mechanisms in self.schedule.values()
            for kind, mechanism in mechanisms.items()
        }
        self._plan_digest = _digest([MECHANISM_VERSION, site, settings, rows.digest])
        self._dependencies_digest = ""
        self._history_id = 0

    def require_same_rows(self, rows: RowsFingerprint) -> None:
        """Refuse other rows. One that has moved to another split would spend two budgets."""
        if rows != self._plan.rows:
            raise ChangedSincePlanningError(
                f"the rows of {self.site}, or the splits that they lie in, have"
            )

    def record_dependencies(self, *values: object) -> None:
        """Make the values part of every later query.

        Call it with whatever else shapes the rows or the losses, such as what the sites have
        agreed on. Another start may agree otherwise, and must then not get the same noise.
        """
        self._dependencies_digest = _digest([self._dependencies_digest, *values])

    def record_view_history(self, *history: object) -> None:
        """Note which members the run has had. Only with the same history can a step be repeated."""
        digest = _digest([self._plan_digest, self._dependencies_digest, *history])
        self._history_id = int(digest[:8], 16)

    def try_spend(
        self, kind: ReleaseKind, number: int, *query: NDArray[Any], columns: Sequence[str] = ()
    ) -> NoiseSource | None:
        """Pay for one release and return its randomness, or None if none of its kind is left.

        Args:
            kind: The kind of release.
            number: Its number among those of its kind, such as the step or the round.
            query: All that the answer depends on, beside the plan and the recorded dependencies.
            columns: The names of the raw columns that the query reads, if it reads only such
                columns. It then does not depend on the recorded dependencies.
        """
        shapes = [np.shape(part) for part in query]
        dependencies = columns or self._dependencies_digest
        header = [self._plan_digest, str(kind), number, dependencies, shapes]
        query_hash = hashlib.sha256(json.dumps(header).encode())
        for part in query:
            query_hash.update(np.ascontiguousarray(part).data)
        key = hmac.digest(self._ledger.key, query_hash.digest(), "sha256")

        digest = hashlib.sha256(key).hexdigest()[:32]
        already_made = self._ledger.releases[self.site, kind]
        if digest not in already_made:
            if len(already_made) >= self._planned_counts.get(kind, 0):
                return None
            position = ReleasePosition(self._history_id, number)
            self._ledger.add_release(self.site, kind, digest, position)
        return NoiseSource(key)

    def spend(
        self, kind: ReleaseKind, number: int, *query: NDArray[Any], columns: Sequence[str] = ()
    ) -> NoiseSource:
        """Pay for a release that the run cannot do without. See `try_spend` for the arguments."""
        noise = self.try_spend(kind, number, *query, columns=columns)
        if noise is None:
            raise RunError(
                f"{self.site} has no privacy budget left for its {kind}, since its machine, its "
                "version of dsbo or other sites' columns have changed, or work was lost too often; "
                "start a new run"
            )
        return noise

    def release_counts(
        self, kind: ReleaseKind, counts: NDArray[Any], columns: Sequence[str], number: int = 0
    ) -> NDArray[np.float64]:
        """Release counts of training rows, of which a row changes one by 1 for each column."""
        noise = self.spend(kind, number, counts, columns=columns)
        multiplier = self.schedule["train"][kind].noise
        return noise.add_noise(counts.astype(float), math.sqrt(len(columns)), multiplier)

    def compute_count_deviation(self, kind: ReleaseKind, columns: int) -> float:
        """Return the deviation of the noise that `release_counts` adds for so many columns."""
        return NOISE_MARGIN * self.schedule["train"][kind].noise * math.sqrt(columns)

    def release_sampled_histogram(
        self, bins: NDArray[np.int64], size: int
    ) -> tuple[NDArray[Any], float]:
        """Release a histogram of a Poisson sample of the training rows, for the price of a step.

        `bins` has each row's bin, which is below `size`. The result is the histogram, scaled up to
        all rows, and the deviation of its noise.
        """
        step = self.schedule["train"][ReleaseKind.STEP]
        noise = self.spend(ReleaseKind.STEP, 0, bins, np.array(size))
        counts = np.bincount(bins[noise.sample_rows(len(bins), step.sampling)], minlength=size)
        noised = noise.add_noise(counts.astype(float), 1.0, step.noise)
        return np.rint(noised / step.sampling), step.noise / step.sampling

    def count_steps_left(self, draws: int) -> int:
        """Return how many more steps the site can take after so many.

        Later steps that it has already paid for, under the same history, will be repeated free.
        """
        paid = self._ledger.releases[self.site, ReleaseKind.STEP].values()
        repeated = sum(step.history_id == self._history_id and step.number > draws for step in paid)
        return self._planned_counts[ReleaseKind.STEP] - len(paid) + repeated


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
