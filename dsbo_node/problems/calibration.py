"""`label-correction` predicts with scores / temperature + shift, where others use the scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.problem import ProblemSettings
from dsbo_node.data.input_spec import InputSpec
from dsbo_node.problems.class_weights import compute_class_weights

LOG_TEMPERATURE = "log_temperature"


def compute_class_shift(class_weights: Sequence[float]) -> NDArray[np.float64]:
    """Return what weighting the classes adds to each score. Two classes have only one score."""
    log_weights = np.log(class_weights)
    return log_weights if len(log_weights) > 2 else np.diff(log_weights)


@dataclass(frozen=True)
class Calibration:
    """This is a trained problem's temperature and shift, for those who fold them into weights."""

    temperature: float
    shift: NDArray[np.float64]

    @classmethod
    def of(cls, problem: ProblemSettings, input_spec: InputSpec, x: Mapping[str, Any]) -> Self:
        """Return those of a problem whose shared upper variables are `x`."""
        temperature, shift = 1.0, np.zeros(1)
        if problem.name == "label-correction" and (classes := input_spec["classes"]):
            temperature = math.exp(x.get(LOG_TEMPERATURE, 0.0))
            given: Any = problem.params.get("class_weights")
            if weights := compute_class_weights(classes, input_spec["class_counts"], given):
                shift = compute_class_shift(weights)
        return cls(temperature, shift)

    def fold_into(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return calibrated weights. They have the shape (functions, outputs), with 1 first."""
        calibrated = weights / self.temperature
        calibrated[0] += self.shift
        return calibrated
