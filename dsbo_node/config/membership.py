"""These settings say who takes part when, both where that is planned and where it is not."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from dsbo_node.config.section import BadKey, Count, Seconds, Section, Whole, wrap_in_list


class AwayPeriod(Section):
    """A node is away in these rounds, which are counted from 1.

    Both ends belong to the period. Without `to`, the node never returns.
    """

    first: Whole = Field(alias="from")
    last: Whole | None = Field(None, alias="to")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.last is not None and self.last < self.first:
            raise BadKey("to", f"lies before from ({self.first}); give the last round away")
        return self

    def includes(self, round_number: int) -> bool:
        return self.first <= round_number and (self.last is None or round_number <= self.last)


AwayPeriods = Annotated[list[AwayPeriod], BeforeValidator(wrap_in_list)]


class RecordedView(Section):
    """This is one entry of a summary's `views`. It says what changed before the round `from`."""

    first: Count = Field(alias="from")
    left: list[str] = Field(default_factory=list)
    joined: list[str] = Field(default_factory=list)
    fresh: list[str] = Field(default_factory=list)  # These have lost their state.
    cut: list[tuple[str, str]] = Field(default_factory=list)  # These are all edges that are down.


class AbsenceSettings(Section):
    """With these settings, a run goes on without a node that has been silent for `after`.

    Where too few nodes remain, they wait for a majority for up to `patience`.
    """

    after: Annotated[Seconds, Field(ge=0.1)]
    patience: Annotated[Seconds, Field(ge=0.1)] = 86400.0
