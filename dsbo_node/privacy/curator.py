"""The only source of a site's noise, which it gives out only against an entry in the ledger."""

import hashlib
import hmac
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.data import TableData
from dsbo_node.config.roles import difference
from dsbo_node.config.run import Run
from dsbo_node.errors import InputError, RunError
from dsbo_node.privacy.accounting import (
    CLASSES_SHARE,
    TABLE_SHARES,
    WEIGHTED_CLASSES_SHARE,
    Budget,
    ReleasePlan,
    Use,
    plan_releases,
)
from dsbo_node.privacy.ledger import MECHANISM_VERSION, PrivacyLedger, SiteRows, Terms
from dsbo_node.privacy.randomness import NOISE_MARGIN, Secret
from dsbo_node.privacy.statement import PrivacyStatement

SET_UP_STEPS = 7  # a start takes one or two, and a start with other members takes them again
LARGEST_DELTA_TIMES_ROWS = 0.1  # at 1, the guarantee would allow one row to be published


class Curator:
    """One site's. It never lets the site pass the counts that its noise was planned for.

    The randomness of a release is a function of the key, the site's terms and the query. So a
    query that a recovery repeats gets the same answer, which tells nothing new and is free. Any
    other gets fresh noise, which cannot cancel against earlier noise, and is charged.
    """

    def __init__(
        self, ledger: PrivacyLedger, run: Run, settings: dict[str, Any], site: str, rows: SiteRows
    ) -> None:
        """`settings` are those that must stay the same for as long as the ledger is used."""
        self._ledger, self.site = ledger, site
        self._course = 0  # see `follow`
        self._agreed = ""  # a digest; see `rely_on`
        self._terms = terms = _settle_terms(ledger, run, settings, site, rows)
        self.require_same_rows(rows)
        self.budget, self.schedule = terms.budget, terms.schedule
        self._counts = {use: m.count for own in self.schedule.values() for use, m in own.items()}
        self._terms_digest = _digest([MECHANISM_VERSION, site, settings, rows.digest])

    def require_same_rows(self, rows: SiteRows) -> None:
        """A row that has moved to another split would be charged to two budgets."""
        if rows != self._terms.rows:
            raise _changed(f"the rows of {self.site}, or the splits that they lie in, have")

    def rely_on(self, *agreed: object) -> None:
        """Call it with whatever else shapes the rows or the losses, such as what the sites agreed.

        It becomes part of every later query, since another start may agree otherwise.
        """
        self._agreed = _digest([self._agreed, *agreed])

    def follow(self, *views: object) -> None:
        """Say which members the run has had. Only on the same course can a step be repeated."""
        self._course = int(_digest([self._terms_digest, self._agreed, *views])[:8], 16)

    def ask(
        self, use: Use, number: int, *query: NDArray[Any], columns: Sequence[str] = ()
    ) -> Secret | None:
        """None if the budget for this use is spent.

        With the terms, `query` must hold all that the answer depends on. A query of raw `columns`
        does not depend on what the sites have agreed.
        """
        shapes = [*map(np.shape, query)]
        about = [self._terms_digest, str(use), number, columns or self._agreed, shapes]
        hashed = hashlib.sha256(json.dumps(about).encode())
        for part in query:
            hashed.update(np.ascontiguousarray(part).data)
        key = hmac.digest(self._ledger.key, hashed.digest(), "sha256")
        digest, made = hashlib.sha256(key).hexdigest()[:32], self._ledger.releases[self.site, use]
        if digest not in made:
            if len(made) >= self._counts.get(use, 0):
                return None
            self._ledger.add_release(self.site, use, digest, at=(self._course, number))
        return Secret(key)

    def demand(
        self, use: Use, number: int, *query: NDArray[Any], columns: Sequence[str] = ()
    ) -> Secret:
        if secret := self.ask(use, number, *query, columns=columns):
            return secret
        raise RunError(
            f"{self.site} has no privacy budget left for its {use}, since its machine, its version "
            "of dsbo or other sites' columns have changed, or work was lost too often; "
            "start a new run"
        )

    def deviation_of_counts(self, use: Use, columns: int) -> float:
        """Give the deviation of the noise that `noised_counts` adds for so many columns."""
        return NOISE_MARGIN * self.schedule["train"][use].noise * math.sqrt(columns)

    def noised_counts(
        self, use: Use, counts: NDArray[Any], columns: Sequence[str], number: int = 0
    ) -> NDArray[np.float64]:
        """Release counts of training rows, of which a row changes one by 1 for each column."""
        secret = self.demand(use, number, counts, columns=columns)
        multiplier = self.schedule["train"][use].noise
        return secret.noised(counts.astype(float), math.sqrt(len(columns)), multiplier)

    def sampled_histogram(self, bins: NDArray[np.int64], size: int) -> tuple[NDArray[Any], float]:
        """Of each training row's bin, for the price of a step. Gives the deviation too."""
        step = self.schedule["train"][Use.STEP]
        secret = self.demand(Use.STEP, 0, bins, np.array(size))
        counts = np.bincount(bins[secret.sample(len(bins), step.sampling)], minlength=size)
        noised = secret.noised(counts.astype(float), 1.0, step.noise)
        return np.rint(noised / step.sampling), step.noise / step.sampling

    def steps_left(self, done: int) -> int:
        """After so many draws. Later ones that were made on this course will be repeated free."""
        made = self._ledger.releases[self.site, Use.STEP].values()
        ahead = sum(course == self._course and number > done for course, number in made)
        return self._counts[Use.STEP] - len(made) + ahead

    def statement(self) -> PrivacyStatement:
        return PrivacyStatement.of(self._ledger, self.site)


def requested_budget(run: Run, site: str) -> Budget:
    assert run.privacy
    own = run.topology.nodes[site].privacy
    return Budget(
        (own and own.epsilon) or run.privacy.epsilon, (own and own.delta) or run.privacy.delta
    )


def budget_for_rows(requested: Budget, rows: int) -> Budget:
    """Lower δ where a site has so many rows that it would be too large to mean much.

    It is rounded down to one digit, so that a simulated fleet needs only a few calibrations.
    """
    digit, _, exponent = f"{LARGEST_DELTA_TIMES_ROWS / rows:.9e}".partition("e")
    return replace(requested, delta=min(requested.delta, float(f"{digit[0]}e{exponent}")))


def _settle_terms(
    ledger: PrivacyLedger, run: Run, settings: dict[str, Any], site: str, rows: SiteRows
) -> Terms:
    """Plan the site's noise at its first start. Later starts must ask for the same."""
    requested, terms = requested_budget(run, site), ledger.terms.get(site)
    if terms is None:
        budget = budget_for_rows(requested, rows.total)
        terms = Terms(requested, budget, _schedule(run, budget, rows), rows, settings)
        ledger.add_terms(site, terms)
    if terms.requested != requested:
        raise _changed(f"the privacy budget of {site} has")
    # What another mechanism released stays charged, and none of its noise is drawn again.
    is_same_size = (terms.rows.train, terms.rows.val) == (rows.train, rows.val)
    if terms.mechanism != MECHANISM_VERSION and is_same_size:
        terms = replace(terms, rows=rows, settings=settings, mechanism=MECHANISM_VERSION)
        ledger.add_terms(site, terms)
    if is_same_size and (change := difference(terms.settings, "in the ledger", settings, "now")):
        raise _changed(f"{change}, so the settings of {site} have")
    return terms


def _changed(what_has: str) -> InputError:
    return InputError(
        f"cannot go on with this private run: {what_has} changed since the noise was planned; "
        "undo the change, or start a new run in another folder, which spends a budget of its own"
    )


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _schedule(run: Run, budget: Budget, rows: SiteRows) -> ReleasePlan:
    sizes, rounds = run.algorithm.batch_rows, run.algorithm.rounds

    def rate(size: int | None, rows: int) -> float:
        """Rounded, so that a simulated fleet needs only a few calibrations."""
        if not size or size >= rows:
            return 1.0
        return float(2 ** (round(2 * math.log2(size / rows)) / 2))

    shares = dict(TABLE_SHARES) if isinstance(run.data, TableData) else {}
    if run.data and not run.data.is_regression:
        is_weighted = run.problem.params.get("class_weights")
        shares[Use.CLASSES] = WEIGHTED_CLASSES_SHARE if is_weighted else CLASSES_SHARE
    return plan_releases(
        budget,
        sampling={"train": rate(sizes["train"], rows.train), "val": rate(sizes["val"], rows.val)},
        steps=rounds * run.algorithm.private_steps + SET_UP_STEPS,
        evaluations=math.ceil(rounds / run.eval_every) + 1,
        set_up_shares=shares,
    )
