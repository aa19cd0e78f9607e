"""This module declares and validates the keys of a comparison file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from dsbo_node.config.early_stopping import EarlyStoppingSettings
from dsbo_node.config.paths import resolve_path
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    Format,
    Number,
    Positive,
    Section,
    Whole,
    with_units,
    wrap_in_list,
)
from launcher.terminal.formatting import format_bytes


def _replace_none_by_empty(value: Any) -> Any:
    """Accept a label with nothing after its colon, which YAML reads as None."""
    return {} if value is None else value


def _resolve_run_source(value: Any, info: ValidationInfo) -> Any:
    """Accept a run's settings as they are, and anything else as the path of a run file."""
    if isinstance(value, Mapping):
        return value
    return str(resolve_path(value, info))


Overrides = Annotated[dict[str, Any], BeforeValidator(_replace_none_by_empty)]
ByteCount = Annotated[
    Positive, with_units({"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}, "20MB")
]


class MetricTarget(Section):
    """The key `target` asks what each method spends until this metric reaches this value."""

    metric: str
    value: Number


class CostLimit(Section):
    """The key `equal` names one cost, and the amount of it that every trial may spend."""

    oracle_calls: Count | None = None
    bytes_sent: ByteCount | None = None

    @model_validator(mode="before")
    @classmethod
    def _require_one_cost(cls, value: Any) -> Any:
        amounts = value.values() if isinstance(value, Mapping) else []
        if sum(amount is not None for amount in amounts) != 1:
            raise ValueError(
                "give one cost and its amount, such as {oracle_calls: 3000} or {bytes_sent: 20MB}"
            )
        return value

    @property
    def cost(self) -> str:
        """Return the name of the metric that counts the limited cost."""
        return "oracle_calls" if self.oracle_calls else "bytes_sent"

    @property
    def amount(self) -> float:
        """Return how much of that cost a trial may spend."""
        return float(getattr(self, self.cost))

    def format_amount(self, amount: float) -> str:
        """Format any amount of the limited cost with its unit."""
        if self.oracle_calls:
            return f"{amount:,.0f} oracle calls"
        return format_bytes(amount)


class ComparisonSettings(Section):
    """These are the validated keys of a comparison file, which docs/reference.md lists."""

    format: Format = FORMAT
    run: Annotated[Any, PlainValidator(_resolve_run_source)]
    methods: Annotated[dict[str, Overrides], Field(min_length=1)]
    scenarios: Annotated[dict[str, Overrides], Field(min_length=1)] = Field(default={"": {}})
    seeds: Annotated[list[Whole], Field(min_length=1)] = Field(default=[0, 1, 2])
    budget: Count | None = None
    select: str = "val_loss"
    target: MetricTarget | None = None
    equal: CostLimit | None = None
    figures: Annotated[list[str], BeforeValidator(wrap_in_list)] | None = None
    backend: Literal["sim", "local"] = "sim"

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        if not self.select.startswith(("val_", "holdout_")):
            raise BadKey("select", "test rows may choose nothing; name a holdout_ or a val_ metric")
        _require_known_direction("select", self.select)
        if self.target and self.target.metric:
            _require_known_direction("target", self.target.metric)
        return self

    @model_validator(mode="after")
    def _forbid_rounds_with_cost_limit(self) -> Self:
        if not self.equal:
            return self
        for section, key in (("methods", "rounds"), ("scenarios", "algorithm.rounds")):
            for label, overrides in getattr(self, section).items():
                if key in overrides:
                    raise BadKey((section, label, key), "`equal` decides the rounds; remove one")
        return self


def get_metric_sign(metric: str) -> int:
    """Return 1 if more of the metric is better and -1 if less is, or else raise ValueError."""
    return EarlyStoppingSettings(metric=metric, patience=1).sign


def _require_known_direction(key: str, metric: str) -> None:
    try:
        get_metric_sign(metric)
    except ValueError:
        raise BadKey(key, f"is more {metric} better? End its name in _loss or _accuracy") from None
