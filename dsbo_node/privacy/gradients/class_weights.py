"""A row's clipping bound is multiplied by its class weight, or clipping would cancel the weight."""

import numpy as np

from dsbo_node.common.errors import SettingError
from dsbo_node.problems.problem import Array, Problem


class RowWeights:
    """These are the weights that the "lower" or the "upper" loss gives rows, by their class.

    Attributes:
        depend_on_class: Whether the loss has class weights at all. If not, every row weighs 1.
        largest: The largest weight, for which the noise must be made.
    """

    def __init__(self, problem: Problem, level: str) -> None:
        weights = np.array(problem.class_weights_in(level), np.float32)
        # The weights are checked because other sites' counts go into them.
        if not ((weights > 1e-9) & (weights < 1e9)).all():
            raise SettingError("problem", "under privacy, class weights must be from 1e-9 to 1e9")
        self._by_class = weights
        self.depend_on_class = len(weights) > 0
        self.largest = float(weights.max()) if self.depend_on_class else 1.0

    def look_up(self, labels: Array) -> Array | float:
        """Return each row's weight, or one number for all rows."""
        if not self.depend_on_class:
            return 1.0
        if labels.size != len(labels):
            raise SettingError("problem", "`class_weights_in` needs one class for each row")
        return self._by_class.take(labels.reshape(-1).astype(np.int64), mode="clip")
