"""The one list of what leaves a site.

`dsbo check --name` prints it and the manual is tested against it. Under `privacy`, the gate lets
nothing pass unless it is sent within `disclosing`, as an item that has a private form.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.privacy.accounting import Use


@dataclass(frozen=True)
class Forms:
    """What is sent without `privacy`, and with it. None where nothing is.

    `paid_by` lists the releases that a private form is made from. Without any, that form is public.
    """

    plain: str | None
    private: str | None
    applies: Callable[[Run], object] = lambda run: True
    paid_by: tuple[Use, ...] = ()


def _has_table(run: Run) -> bool:
    return isinstance(run.data, TableData)


def _measures_steps(run: Run) -> bool:
    given = (getattr(run.algorithm, key, None) for key in ("eta_y", "eta_z"))
    is_papers = run.algorithm.name == "dsgda-gt" and any(given)
    return bool(run.privacy) or (run.algorithm.name.startswith("dsgda") and not is_papers)


_SETTINGS = (
    "The run file's settings, the variables' shapes, and checksums of code and pretrained networks"
)
_WARNINGS = "Those that concern all sites, which are made of the above"
_PROGRESS = "Rounds, checkpoints held, members, and bytes sent"


class Disclosure(Enum):
    """One kind of thing that a site sends, in its forms without and with `privacy`."""

    SETTINGS = Forms(_SETTINGS, _SETTINGS)
    ROW_COUNTS = Forms("The number of rows in each split", "The number of rows in each split")
    COLUMNS = Forms(
        "Names and kinds, and each column's number of filled cells and of levels",
        "Names and kinds",
        _has_table,
    )
    INDICES = Forms(
        "From a LIBSVM file, the range of its indices, and each common one's count and total size",
        None,
        _has_table,
    )
    LEVELS = Forms(
        "The classes, sources and levels that enough rows hold, unless `levels` lists them",
        "A feature's levels whose noised count passes a threshold, unless `levels` lists them",
        _has_table,
        paid_by=(Use.LEVELS,),
    )
    MOMENTS = Forms(
        "Each numeric column's count, mean and variance, if enough of its cells are filled",
        "Each numeric column's noised count, mean and variance, unless `ranges` has the column",
        _has_table,
        paid_by=(Use.RANGES,),
    )
    CLASS_COUNTS = Forms(
        "The number of rows of each class",
        "A noised count of each class among the training rows",
        lambda run: run.data and getattr(run.data, "task", None) != "regression",
        paid_by=(Use.CLASSES,),
    )
    EARLIER_RUN = Forms(
        "The shared variables and the preprocessing of `init_from`, and its sites' names",
        None,
        lambda run: run.init_from,
    )
    STEP_SIZES = Forms(
        "Curvatures, mean gradients, their norms and squares, and sketches of second moments",
        "One noised histogram of the rows' gradient norms",
        _measures_steps,
        paid_by=(Use.STEP,),
    )
    VARIABLES = Forms(
        "The shared variables and their trackers, which are built from gradients",
        "The shared variables and their trackers, built from clipped gradients with noise",
        paid_by=(Use.STEP,),
    )
    BATCH_NORM = Forms(
        "The statistics of any BatchNorm layers", None, lambda run: run.problem.names_code
    )
    SCORES = Forms(
        "Sums of losses and metrics, counts by true and predicted class, and smoothed scores",
        "Noised sums of bounded losses, right answers and histograms, but none of training rows",
        paid_by=(Use.SCORES, Use.LAST_SCORES),
    )
    TIMES = Forms("Seconds spent computing and waiting", None)
    PROGRESS = Forms(_PROGRESS, f"{_PROGRESS}; the budget spent")
    WARNINGS = Forms(_WARNINGS, _WARNINGS)
    ERRORS = Forms(
        "The kind of a failure, and its cause only where that is made of the above",
        "That the site has failed",
    )

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")

    def form_in(self, run: Run) -> str | None:
        forms: Forms = self.value
        return (forms.private if run.privacy else forms.plain) if forms.applies(run) else None


being_disclosed: ContextVar[Disclosure | None] = ContextVar("being_disclosed", default=None)


@contextmanager
def disclosing(item: Disclosure) -> Iterator[None]:
    token = being_disclosed.set(item)
    try:
        yield
    finally:
        being_disclosed.reset(token)
