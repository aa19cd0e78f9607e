"""The `fold` section makes a run one fold of a cross-validation. `--cross-validate` writes it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from dsbo_node.config.section import BadKey, Count, Section
from dsbo_node.config.topology import NodeName

MAX_FOLDS = 100


class Fold(Section):
    """A fold is the same run without some rows, on which its model is then scored.

    Attributes:
        number: The fold's number, from 1 to `count`.
        count: The number of folds.
        site: The site that is left out, and so is not in the topology. Without one, every site
            sets a part of its rows aside as its test rows.
        roster: The nodes among which the whole run divides one file, if it does.
    """

    number: Count
    count: Annotated[Count, Field(ge=2, le=MAX_FOLDS)]
    site: NodeName | None = None
    roster: list[NodeName] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_number(self) -> Self:
        if self.number > self.count:
            raise BadKey("number", f"expected at most {self.count}, the number of folds")
        return self
