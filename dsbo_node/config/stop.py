"""The `stop` section."""

from collections.abc import Container
from difflib import get_close_matches
from typing import Literal, Self

from pydantic import model_validator

from dsbo_node.config.section import BadKey, Count, NonNegative, Number, Section

_FRACTIONS = ("accuracy", "auc", "recall", "precision")
_HIGHER = (*_FRACTIONS, "r2")
_LOWER = ("loss", "norm", "disagreement")
_SCORES = ("loss", "balanced_accuracy", "average_precision", *_HIGHER)
_USUAL_METRICS = [
    *(f"{split}_{score}" for split in ("val", "holdout", "test") for score in _SCORES),
    *("train_loss", "hypergradient_norm", "disagreement"),
]


class StopSettings(Section):
    metric: str | None = None
    target: Number | None = None
    patience: Count | None = None
    tolerance: NonNegative = 0.001
    better: Literal["lower", "higher"] | None = None

    @model_validator(mode="after")
    def _is_a_condition(self) -> Self:
        if self.target is None and self.patience is None:
            raise BadKey("target", "missing; give a target, a patience in rounds, or both")
        if self.metric is None:
            return self
        if not self.better and not self.metric.endswith(_HIGHER + _LOWER):
            if meant := get_close_matches(self.metric.lower(), _USUAL_METRICS, n=1, cutoff=0.8):
                fix = f"did you mean '{meant[0]}'? A metric of your own needs `better`"
                raise BadKey("metric", f"dsbo has no metric '{self.metric}'; {fix}")
            raise BadKey("better", f"missing; say whether lower or higher {self.metric} is better")
        if self.metric.endswith(_FRACTIONS) and (self.target or 0) > 1:
            raise BadKey("target", f"{self.metric} is a fraction; write 0.9 for 90%")
        return self

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics that it may watch, in order of preference."""
        return (self.metric,) if self.metric else ("holdout_loss", "val_loss")

    def metric_in(self, available: Container[str]) -> str:
        """The name of the metric that it watches in an evaluation, which may also lack it."""
        return next((name for name in self.metrics if name in available), self.metrics[-1])

    @property
    def sign(self) -> int:
        """Times the metric, higher is better."""
        higher = self.better == "higher" if self.better else self.metrics[0].endswith(_HIGHER)
        return 1 if higher else -1

    def is_reached_by(self, value: float) -> bool:
        return self.target is not None and self.sign * (value - self.target) >= 0
