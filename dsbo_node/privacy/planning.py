"""A site plans all its releases at its first start, and is held to that plan at every later one.

To add a kind of release:

1. Add it to `ReleaseKind`, in `summaries.disclosure`, and name it in `paid_by` of the disclosure of
   the summary that carries it.
2. Give it a share of the budget below, which the steps then lack. A site may make it once, unless
   `_schedule_releases` gives it another count.
3. Get its noise from the site's `PrivacyBudget`, as `setup.table_levels` does by `release_counts`.
4. Raise `MECHANISM_VERSION`, in `ledger`.

A ledger that exists keeps its schedule, also under a new version, and so has no budget for the new
kind. A run must be able to go on without a release that its `PrivacyBudget.schedule` lacks.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.config.settings_comparison import describe_first_difference
from dsbo_node.privacy.accounting import (
    EpsilonDelta,
    GaussianMechanism,
    ReleaseSchedule,
    calibrate_single_release,
    calibrate_steps,
)
from dsbo_node.privacy.ledger import MECHANISM_VERSION, PrivacyLedger, RowsFingerprint, SpendingPlan
from dsbo_node.summaries.disclosure import ReleaseKind

# These are shares of a split's budget, measured in 1 / σ². The steps take what they leave.
TABLE_SHARES = {
    ReleaseKind.LEVELS: 0.05,
    ReleaseKind.RANGES: 0.06,
    ReleaseKind.MEDIANS: 0.04,
    ReleaseKind.MOMENTS: 0.04,
}
EVENT_RATES_SHARE = 0.04
KNOTS_SHARE = 0.045
PAIR_SHARES = {ReleaseKind.ROUGH_FIT: 0.02, ReleaseKind.PAIRS: 0.04}
CLASSES_SHARE = 0.003
WEIGHTED_CLASSES_SHARE = 0.03  # Class weights need more exact counts.
VAL_SHARES = {ReleaseKind.SCORES: 0.1, ReleaseKind.LAST_SCORES: 0.1}
TEST_SHARES = {ReleaseKind.SCORES: 0.49, ReleaseKind.LAST_SCORES: 0.49}

BISECTIONS = 16  # The search for a column's median makes this many releases.
ROUGH_FIT_STEPS = 20  # The fit whose residuals choose the pairs makes this many.
# A site pays for pairs only if it has this many training rows for each unit of the noise that one
# release with the whole budget would need. With fewer, the noise would hide nearly any pair.
ROWS_PER_NOISE_FOR_PAIRS = 750
SET_UP_STEPS = 7  # A start takes one or two steps, and a start with other members takes them again.
LARGEST_DELTA_TIMES_ROWS = 0.1  # At 1, the guarantee would allow one row to be published.


class ChangedSincePlanningError(InputError):
    """Something that a site's noise was planned for has changed. `what_has` ends in a verb."""

    def __init__(self, what_has: str) -> None:
        super().__init__(
            f"cannot go on with this private run: {what_has} changed since the noise was planned; "
            "undo the change, or start a new run in another folder, which spends a budget of its "
            "own"
        )


def find_requested_limit(run: Run, site: str) -> EpsilonDelta:
    """Return the run's ε and δ, or the stricter ones that the site has set for itself."""
    assert run.privacy, "only a private run has a budget"
    own = run.topology.nodes[site].privacy
    if own is None:
        return EpsilonDelta(run.privacy.epsilon, run.privacy.delta)
    return EpsilonDelta(own.epsilon or run.privacy.epsilon, own.delta or run.privacy.delta)


def load_or_make_plan(
    ledger: PrivacyLedger, run: Run, settings: dict[str, Any], site: str, rows: RowsFingerprint
) -> SpendingPlan:
    """Return the site's plan from the ledger, or enter a new one at its first start.

    A later start is refused if it asks for another budget, or has other `settings`.
    """
    requested = find_requested_limit(run, site)
    plan = ledger.plans.get(site)
    if plan is None:
        limit = _lower_delta(requested, rows.total)
        plan = SpendingPlan(
            requested=requested,
            budget=limit,
            schedule=_schedule_releases(run, limit, rows),
            rows=rows,
            settings=settings,
        )
        ledger.add_plan(site, plan)
    if plan.requested != requested:
        raise ChangedSincePlanningError(f"the privacy budget of {site} has")
    if (plan.rows.train, plan.rows.val) != (rows.train, rows.val):
        return plan  # `PrivacyBudget` refuses such rows, which says more than a setting would.
    if plan.mechanism != MECHANISM_VERSION:
        # What another mechanism released stays charged, and none of its noise is drawn again.
        plan = replace(plan, rows=rows, settings=settings, mechanism=MECHANISM_VERSION)
        ledger.add_plan(site, plan)
    if change := describe_first_difference(plan.settings, "in the ledger", settings, "now"):
        raise ChangedSincePlanningError(f"{change}, so the settings of {site} have")
    return plan


def _lower_delta(requested: EpsilonDelta, rows: int) -> EpsilonDelta:
    """Lower δ where a site has so many rows that it would be too large to mean much.

    It is rounded down to one digit, so that a simulated fleet needs only a few calibrations.
    """
    digits, _, exponent = f"{LARGEST_DELTA_TIMES_ROWS / rows:.9e}".partition("e")
    return replace(requested, delta=min(requested.delta, float(f"{digits[0]}e{exponent}")))


def _schedule_releases(run: Run, limit: EpsilonDelta, rows: RowsFingerprint) -> ReleaseSchedule:
    """Decide the number and the noise of each kind of release, for each split."""
    algorithm = run.algorithm
    whole_budget_noise = calibrate_single_release(limit)
    counts = {
        ReleaseKind.SCORES: math.ceil(algorithm.rounds / run.eval_every) + 1,
        ReleaseKind.MEDIANS: BISECTIONS,
        ReleaseKind.ROUGH_FIT: ROUGH_FIT_STEPS,
    }

    def divide_budget(shares: Mapping[ReleaseKind, float]) -> dict[str, GaussianMechanism]:
        mechanisms: dict[str, GaussianMechanism] = {}
        for kind, share in shares.items():
            count = counts.get(kind, 1)
            noise = whole_budget_noise * math.sqrt(count / share)
            mechanisms[kind] = GaussianMechanism(noise, count)
        return mechanisms

    schedule = {
        "train": divide_budget(_find_setup_shares(run, rows.train / whole_budget_noise)),
        "val": divide_budget(VAL_SHARES),
        "test": divide_budget(TEST_SHARES),
    }
    steps = algorithm.rounds * algorithm.private_steps + SET_UP_STEPS
    for split, count in (("train", rows.train), ("val", rows.val)):
        others = tuple(schedule[split].values())
        sampling = _choose_sampling_rate(algorithm.batch_rows[split], count)
        schedule[split][ReleaseKind.STEP] = calibrate_steps(others, limit, steps, sampling)
    return schedule


def _find_setup_shares(run: Run, rows_per_noise: float) -> dict[ReleaseKind, float]:
    """Return the shares of the set-up's releases, all of which read only training rows."""
    shares: dict[ReleaseKind, float] = {}
    if isinstance(run.data, TableData):
        shares |= TABLE_SHARES
    if run.data and run.data.models_rates:
        shares[ReleaseKind.EVENT_RATES] = EVENT_RATES_SHARE
    if run.problem.has_curves:
        shares[ReleaseKind.KNOTS] = KNOTS_SHARE
        if rows_per_noise >= ROWS_PER_NOISE_FOR_PAIRS:
            shares |= PAIR_SHARES
    if run.data and not run.data.has_numeric_target:
        is_weighted = run.problem.params.get("class_weights")
        shares[ReleaseKind.CLASSES] = WEIGHTED_CLASSES_SHARE if is_weighted else CLASSES_SHARE
    return shares


def _choose_sampling_rate(batch_size: int | None, rows: int) -> float:
    """Return a power of √2, so that a simulated fleet needs only a few calibrations."""
    if not batch_size or batch_size >= rows:
        return 1.0
    return float(2 ** (round(2 * math.log2(batch_size / rows)) / 2))
