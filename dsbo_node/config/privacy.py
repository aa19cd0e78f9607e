"""The `privacy` section gives a run's budget of differential privacy. A node may tighten it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from dsbo_node.config.section import BadKey, Number, Section

Epsilon = Annotated[Number, Field(ge=0.05, le=100)]
Delta = Annotated[Number, Field(ge=1e-12, le=0.01)]


class NodePrivacyBudget(Section):
    """This is one node's own, stricter budget. What it leaves out is the run's."""

    epsilon: Epsilon | None = None
    delta: Delta | None = None


class PrivacySettings(Section):
    """These settings give each site's (ε, δ), and the public `ranges` of any columns."""

    epsilon: Epsilon
    delta: Delta = 1e-5
    ranges: dict[str, tuple[Number, Number]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if not low < high:
                raise BadKey(("ranges", name), "expected [lowest, highest], such as [0, 120]")
        return self
