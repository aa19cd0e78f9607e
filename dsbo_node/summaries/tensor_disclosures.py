"""This module declares what the tensors hold that sites mix, swap and agree on."""

from enum import Enum

from dsbo_node.config.run import Run
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.setup import EARLIER_RUN


def _measures_step_sizes(run: Run) -> bool:
    return run.algorithm.measures_step_sizes


def _may_have_batch_norm(run: Run) -> bool:
    return bool(run.problem.names_code)


SHARED_VARIABLES = Disclosure(
    Topic.VARIABLES,
    plain="the shared variables and their trackers, which are built from gradients",
    private="the shared variables and their trackers, built from clipped gradients with noise",
    paid_by=(ReleaseKind.STEP,),
)
_STEP_SIZE_MEASUREMENTS = Disclosure(
    Topic.STEP_SIZES,
    plain="curvatures, mean gradients, their norms and squares, and sketches of second moments",
    is_left_out_under_privacy=True,
    applies_to=_measures_step_sizes,
)
_BATCH_NORM_STATISTICS = Disclosure(
    Topic.BATCH_NORM,
    plain="the statistics of any BatchNorm layers",
    applies_to=_may_have_batch_norm,
)


class TensorDisclosureKind(Enum):
    """Every call to `Transport.mix`, `swap` or `agree` names one of these as its `content`."""

    # An algorithm sees rows only through its oracle, which adds the noise under `privacy`.
    ALGORITHM_MESSAGE = (SHARED_VARIABLES, _STEP_SIZE_MEASUREMENTS)
    # The engine averages an algorithm's variables, and hands its state to members that join.
    VARIABLES = (SHARED_VARIABLES,)
    BATCH_NORM_MOMENTS = (_BATCH_NORM_STATISTICS,)
    EARLIER_VARIABLES = (EARLIER_RUN,)

    @property
    def disclosures(self) -> tuple[Disclosure, ...]:
        disclosures: tuple[Disclosure, ...] = self.value
        return disclosures
