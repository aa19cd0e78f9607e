"""A tuned model is a model together with the penalty on it that x tunes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dsbo_node.data.agent_data import Data
from dsbo_node.problems.losses import Loss
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import NamedTensors, Variable, Variables


@dataclass(frozen=True)
class StepHints:
    """These tell `dsgda-local` what it cannot measure cheaply about a model.

    Attributes:
        whitening_rank: How many of the features' main directions are evened out.
        whitening_rows: How many rows each agent estimates those from.
        fewest_whitening_rows: An agent with fewer training rows is left out of that estimate.
        loss_curvature: The curvature of the loss in the scores, roughly.
        has_site_effects: Whether the shared weight is followed by a local one that is added to it.
        fewest_local_steps: The fewest local steps of a round, however much the sites differ.
        smallest_alpha: The lower limit of the automatic α.
        always_fits_last: Whether the run must end with a last fit in which a validation row counts
            fully as a training row does.
        penalty_variables: The variables of x that only `Problem.penalty` reads, if δ in them is to
            be taken at the averaged model. They must have entries of their own for what their
            other entries have in common, since their means are not favoured.
    """

    whitening_rank: int = 32
    whitening_rows: int = 256
    fewest_whitening_rows: int = 0
    loss_curvature: float = 0.25
    has_site_effects: bool = False
    fewest_local_steps: int = 3
    smallest_alpha: float = 10.0
    always_fits_last: bool = False
    penalty_variables: tuple[str, ...] = ()


class TunedModel(ABC):
    """The problems that take a `model` get y and its penalty from one of these.

    Attributes:
        is_linear: Whether the scores that x is tuned for are linear in y. `init` sets it.
        feature_count: About how many numbers the model learns for each output. `init` sets it.
        priors: The priors of the model's own variables in x. `init` may set them.
    """

    is_linear: bool
    feature_count: int
    priors: Mapping[str, Prior] = {}
    step_hints = StepHints()

    @abstractmethod
    def init(
        self, data: Data, loss: Loss, wide_data_factor: float
    ) -> tuple[dict[str, Variable], Variables]:
        """Return the penalty's variables of x, and y.

        A linear model's first penalty is `wide_data_factor` times stronger if it has more features
        than there are validation rows.
        """

    @abstractmethod
    def compute_scores(self, y: Any, features: Tensor) -> Tensor:
        """Return the scores that f and g judge, with the shape (rows, outputs + baseline)."""

    def predict(self, y: Any, features: Tensor) -> Tensor:
        """Return the scores of the whole model, which may have a part that x does not tune."""
        return self.compute_scores(y, features)

    @abstractmethod
    def penalty(self, x: NamedTensors, y: Any) -> Tensor:
        """Return `Problem.penalty`."""

    @abstractmethod
    def stiffness(self, x: NamedTensors) -> NamedTensors:
        """Return `Problem.stiffness`."""
