"""The `stop` section ends a run early, when a metric reaches a target or stops improving.

It can watch any metric of an evaluation. `engine.hooks.early_stopping` applies it.
"""

from collections.abc import Container
from difflib import get_close_matches
from typing import Literal, Self

from pydantic import model_validator

from dsbo_node.common.leading_scores import LEADING_SCORES
from dsbo_node.config.section import BadKey, Count, NonNegative, Number, Section

# The end of a metric's name says which way is better.
_FRACTIONS = ("accuracy", "auc", "recall", "precision", "concordance", "deviance_explained")
_HIGHER_IS_BETTER = (*_FRACTIONS, *LEADING_SCORES)
_LOWER_IS_BETTER = ("loss", "rmse", "mae", "deviance", "norm", "disagreement", "consensus_error")

# These names are only suggested for a misspelt metric, and are not all that `stop` accepts. Each
# must have one of the endings above.
_SCORES = ("loss", "rmse", "mae", "balanced_accuracy", "average_precision", *_HIGHER_IS_BETTER)
_SPELLING_HINTS = [
    *(f"{split}_{score}" for split in ("val", "holdout", "test") for score in _SCORES),
    "train_loss",
    "hypergradient_norm",
    "disagreement",
    "x_disagreement",
    "consensus_error",
]


class EarlyStoppingSettings(Section):
    """These settings give a `target` for a metric, a `patience` in rounds, or both."""

    metric: str | None = None
    target: Number | None = None
    patience: Count | None = None
    tolerance: NonNegative = 0.001
    better: Literal["lower", "higher"] | None = None

    @model_validator(mode="after")
    def _check_condition(self) -> Self:
        if self.target is None and self.patience is None:
            raise BadKey("target", "missing; give a target, a patience in rounds, or both")
        if self.metric is None:
            return self
        if not self.better and not self.metric.endswith(_HIGHER_IS_BETTER + _LOWER_IS_BETTER):
            if meant := get_close_matches(self.metric.lower(), _SPELLING_HINTS, n=1, cutoff=0.8):
                fix = f"did you mean '{meant[0]}'? A metric of your own needs `better`"
                raise BadKey("metric", f"dsbo has no metric '{self.metric}'; {fix}")
            raise BadKey("better", f"missing; say whether lower or higher {self.metric} is better")
        if self.metric.endswith(_FRACTIONS) and (self.target or 0) > 1:
            raise BadKey("target", f"{self.metric} is a fraction; write 0.9 for 90%")
        return self

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics that may be watched, in order of preference."""
        return (self.metric,) if self.metric else ("holdout_loss", "val_loss")

    def metric_in(self, available: Container[str]) -> str:
        """Name the first of `metrics` that an evaluation has, or the last if it has none."""
        for name in self.metrics:
            if name in available:
                return name
        return self.metrics[-1]

    @property
    def sign(self) -> int:
        """1 if a higher value of the metric is better, and -1 if a lower one is."""
        if self.better:
            return 1 if self.better == "higher" else -1
        return 1 if self.metrics[0].endswith(_HIGHER_IS_BETTER) else -1

    def is_reached_by(self, value: float) -> bool:
        """Say whether there is a target, and this value of the metric is at least as good."""
        return self.target is not None and self.sign * (value - self.target) >= 0
