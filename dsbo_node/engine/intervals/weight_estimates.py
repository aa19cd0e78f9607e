"""A result stores the exact fit of its model's weights and their covariance, or why it has none."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.partition import Indices

Floats = NDArray[np.float64]

# This is the key in a result's header and in the summary, and the prefix of the tensors' names.
INTERVALS = "intervals"
_ARRAYS = ("weights", "estimated", "covariance", "undetermined", "held_variances")
# A contrast is undetermined if so much of its squared length lies in undetermined directions.
UNDETERMINED_SHARE = 1e-5


class CategoryReference(TypedDict):
    """This names a category's commonest level, which its other levels are compared with.

    Attributes:
        column: The name of the table's column.
        features: The positions of the levels among the features.
        reference: The position of that level among the features.
        has_gaps: Whether some rows have none of the levels.
    """

    column: str
    features: list[int]
    reference: int
    has_gaps: bool


@dataclass(frozen=True)
class NoEstimates:
    """This says why a model has no intervals, as the end of "There are none because ..."."""

    reason: str

    def describe(self) -> dict[str, Any]:
        return {"left_out": self.reason}

    def summarize(self) -> dict[str, Any]:
        return self.describe()

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {}


@dataclass(frozen=True)
class WeightEstimates:
    """These are the estimates of a model's weights, which apply to its scaled features.

    A linear model's functions are 1 and its features, and an additive model's those of its basis.

    Attributes:
        weights: The exact fit, in the shape (outputs, functions).
        estimated: The positions of the functions that were fitted again. The others were held at
            the model's weights.
        covariance: That of the estimated functions' weights, for each output in turn.
        undetermined: Its columns are the directions of those that the rows do not determine.
        held_variances: For each held function of a curve, the variance of its weight by itself.
        rows: The number of rows that the fit is of.
        degrees_of_freedom: Those of Student's distribution, which gives an interval's width.
        is_robust: Whether the covariance is the sandwich.
    """

    weights: Floats
    estimated: Indices
    covariance: Floats
    undetermined: Floats
    held_variances: Floats
    rows: int
    degrees_of_freedom: int
    is_robust: bool
    references: list[CategoryReference]

    def describe(self) -> dict[str, Any]:
        """Return all but the arrays, for the result's header."""
        return {name: value for name, value in vars(self).items() if name not in _ARRAYS}

    def summarize(self) -> dict[str, Any]:
        """Return what summary.json says of the intervals."""
        return {"rows": self.rows, "is_robust": self.is_robust}

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"{INTERVALS}.{name}": getattr(self, name) for name in _ARRAYS}

    @property
    def quantile(self) -> float:
        """A 95% interval reaches so many standard errors to each side."""
        from scipy.special import stdtrit  # Only those who read intervals need this import.

        return float(stdtrit(self.degrees_of_freedom, 0.975))

    def compute_standard_errors(self, of_functions: Floats, of_outputs: Floats) -> Floats:
        """Return the errors of `of_functions @ weights.T @ of_outputs.T`, or NaN if unknown."""
        shape = len(self.weights), len(self.estimated)
        estimated = of_functions[:, self.estimated]
        covariance = self.covariance.reshape(*shape, *shape)
        directions = self.undetermined.reshape(*shape, self.undetermined.shape[1])
        errors = []
        for mix in of_outputs:
            mixed = np.einsum("a,b,aibj->ij", mix, mix, covariance)
            variances = ((estimated @ mixed) * estimated).sum(1).clip(0)
            variances += (mix @ mix) * np.square(of_functions) @ self.held_variances
            undetermined = np.square(estimated @ np.tensordot(mix, directions, 1)).sum(1)
            limits = UNDETERMINED_SHARE * (mix @ mix) * np.square(estimated).sum(1)
            errors.append(np.where(undetermined > limits, np.nan, np.sqrt(variances)))
        return np.column_stack(errors)


def read_estimates(
    stored: Mapping[str, NDArray[Any]], header: Mapping[str, Any]
) -> WeightEstimates | NoEstimates:
    """Return what a result stores about the intervals of its coefficients or curves."""
    description = header.get(
        INTERVALS, {"left_out": "the release that made this result had none; resume it for a round"}
    )
    if "left_out" in description:
        return NoEstimates(description["left_out"])
    arrays: dict[str, Any] = {name: stored[f"{INTERVALS}.{name}"] for name in _ARRAYS}
    return WeightEstimates(**arrays, **description)
