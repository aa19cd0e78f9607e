"""Under the rule for small numbers, no statistic of fewer than `MIN_ROWS` rows leaves a node.

A site sends nothing about a split that is smaller, nor about a column that has fewer values. It
cannot do without its training rows, so a site that has too few of those is refused.

The simulator follows the rule whenever real nodes would accept the run, so that both give one
result. For any other run, and under `privacy`, whose noise protects every row, the functions that
take `min_rows` get `NO_MINIMUM`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dsbo_node.common.errors import SettingError

MIN_ROWS = 10
NO_MINIMUM = 1
# Sums of products give away as many rows as there are features. Texts and images have more
# features than most sites have rows, so this many rows are enough for any number of features.
ROWS_FOR_ANY_FEATURES = 50


def training_rows_needed(features: int) -> int:
    """Return the fewest training rows that a site with so many features may have."""
    return max(MIN_ROWS, min(features + 1, ROWS_FOR_ANY_FEATURES))


def rows_allowed(count: int, min_rows: int) -> int:
    """Return how many of a split's rows may go into a statistic that is sent: all, or none."""
    return count if count >= min_rows else 0


@dataclass(frozen=True)
class SiteSize:
    """These are a site's numbers of training rows, validation rows and features.

    A table's `features` are its columns, since a site must be able to count them alone.
    """

    name: str
    train: int
    val: int
    features: int


def find_too_small_site_error(
    sites: Sequence[SiteSize], eval_rows: int | None
) -> SettingError | None:
    """Return the error with which real nodes would refuse these sites, or None if they accept."""
    if eval_rows and eval_rows < MIN_ROWS:
        message = f"scores of fewer than {MIN_ROWS} rows would give those rows away; raise it"
        return SettingError("eval_rows", message, public=True)
    for site in sites:
        needed = training_rows_needed(site.features)
        if site.train < needed:
            fewer = " or fewer features" if site.train >= MIN_ROWS else ""
            return SettingError(
                "data",
                f"{site.name} has too few training rows ({site.train:,}, where it needs {needed}), "
                f"so what it sends would give them away; give it more rows{fewer}, or leave it "
                "out. The simulator (--backend sim) takes sites of any size",
                public=True,
            )
    return None


def make_too_few_validation_rows_error() -> SettingError:
    """Return the error for a run in which no site has enough validation rows."""
    return SettingError(
        "data",
        f"no site has {MIN_ROWS} validation rows, and gradients of fewer would give those rows "
        "away; give that many to at least one site. The simulator (--backend sim) takes fewer",
        public=True,
    )


def adjust_random_split_sizes(total: int, val: int, holdout: int, features: int) -> tuple[int, int]:
    """Adjust the numbers of validation and held-out rows that a site draws from its `total`.

    A split that is too small grows to `MIN_ROWS`, if half of the rows still train. Otherwise
    validation rows become training rows, and held-out rows stay few, for the site's own scores.
    Both give way to the training rows that the site needs.
    """
    spare = max(total - training_rows_needed(features), 0)
    room_to_grow = min(spare, total // 2)
    val = min(val, spare)
    if 0 < val < MIN_ROWS:
        val = MIN_ROWS if room_to_grow >= MIN_ROWS else 0
    holdout = min(holdout, spare - val)
    if 0 < holdout < MIN_ROWS and val + MIN_ROWS <= room_to_grow:
        holdout = MIN_ROWS
    return val, holdout


def adjust_holdout_size(total: int, holdout: int, min_rows: int) -> int:
    """Adjust how many of the user's validation rows are held out. Validation comes first."""
    if total < min_rows or not holdout:
        return holdout
    if total >= 2 * min_rows:
        holdout = max(holdout, min_rows)
    return min(holdout, total - min_rows)
