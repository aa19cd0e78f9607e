"""A disclosure says, in words for users, what a message tells about the site that sends it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from dsbo_node.config.run import Run


class Topic(StrEnum):
    """A topic is one line of the list of what leaves a site. The list has this order."""

    SETTINGS = "settings"
    ROW_COUNTS = "row counts"
    COLUMNS = "columns"
    INDICES = "indices"
    LEVELS = "levels"
    MOMENTS = "moments"
    CLASS_COUNTS = "class counts"
    EARLIER_RUN = "earlier run"
    STEP_SIZES = "step sizes"
    VARIABLES = "variables"
    BATCH_NORM = "batch norm"
    SCORES = "scores"
    INTERVALS = "intervals"
    TIMES = "times"
    PROGRESS = "progress"
    WARNINGS = "warnings"
    ERRORS = "errors"


class ReleaseKind(StrEnum):
    """These are the kinds of noised release that a private site pays for. Ledgers store them.

    To add one, see `privacy.planning`.
    """

    # A step's gradients, or one of the set-up's histograms of a sample of the rows.
    STEP = "step"
    # The number of training rows in each class.
    CLASSES = "classes"
    # The number of rows with each level of the categorical columns, which decides the names sent.
    LEVELS = "levels"
    # A histogram of each numeric column's magnitudes. The setting `privacy.ranges` is something
    # else: it states a column's range in the run file, so that the column need not be measured.
    RANGES = "ranges"
    # One step of the bisection that finds the numeric columns' medians.
    MEDIANS = "medians"
    # A histogram of each numeric column's distances from its median, which gives its spread.
    MOMENTS = "moments"
    # For counts and survival, a histogram of the rows' events and one of their durations.
    EVENT_RATES = "event rates"
    # A histogram of each encoded column, which places an additive model's knots.
    KNOTS = "knots"
    # One gradient of the rough fit of the curves, whose residuals choose the pairs.
    ROUGH_FIT = "rough fit"
    # The sums of those residuals times the products of two columns.
    PAIRS = "pairs"
    # The sums of one evaluation during the run.
    SCORES = "scores"
    # The sums of the final evaluation, which has a share of its own and so less noise.
    LAST_SCORES = "last scores"


def _always(run: Run) -> bool:
    return True


@dataclass(frozen=True)
class Disclosure:
    """A disclosure describes one thing that a message holds, without and with `privacy`.

    Attributes:
        topic: The line of the list on which the description stands.
        plain: What is sent without `privacy`, or None if only private runs send it.
        private: What is sent under `privacy`. If it is None, a private run refuses the message.
        is_left_out_under_privacy: The sender omits or zeroes this part in a private run, so the
            rest of the message may pass although this part has no private form.
        paid_by: The noised releases that the private form is made from. Without any, that form is
            public, and outside the guarantee.
        applies_to: Says whether a run with the given settings can send it at all.
    """

    topic: Topic
    plain: str | None = None
    private: str | None = None
    is_left_out_under_privacy: bool = False
    paid_by: tuple[ReleaseKind, ...] = ()
    applies_to: Callable[[Run], bool] = _always

    @classmethod
    def public(cls, topic: Topic, description: str) -> "Disclosure":
        """Describe something that is sent in the same form with and without `privacy`."""
        return cls(topic, plain=description, private=description)


def are_allowed_under_privacy(disclosures: Iterable[Disclosure]) -> bool:
    """Say whether a private run may send a message that makes all of these disclosures."""
    return all(each.private or each.is_left_out_under_privacy for each in disclosures)
