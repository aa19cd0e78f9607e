"""The `compression` setting is "none", a quantiser's name, or a section for sparsification."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, SerializeAsAny, ValidationInfo

from dsbo_node.common.errors import suggest_choice
from dsbo_node.config.section import (
    Positive,
    Section,
    describe_value,
    parse_percentage,
    validate_by_name,
)

_DENSE_NAMES = ("none", "8-bit", "4-bit")
_SPARSE_NAMES = ("top-k", "random-k")


class Sparsification(Section):
    """Under sparsification, only a `share` of each vector's entries travels in an exchange."""

    name: Literal["top-k", "random-k"]
    share: Annotated[Positive, Field(le=1), BeforeValidator(parse_percentage)] = 0.1
    gain: Annotated[Positive, Field(le=1)] | None = None

    @property
    def relative_mixing_rate(self) -> float:
        """About how fast the agents come to agree, where 1 is the rate with all entries sent."""
        return min(2 * self.share, 1.0)


def _validate_compression(value: Any, info: ValidationInfo) -> str | Sparsification:
    if isinstance(value, Mapping):
        return validate_by_name(dict.fromkeys(_SPARSE_NAMES, Sparsification), value, info)
    if value in _SPARSE_NAMES:
        return Sparsification(name=value)
    if value not in _DENSE_NAMES:
        fix = suggest_choice(str(value), _DENSE_NAMES + _SPARSE_NAMES)
        raise ValueError(f"unknown kind {describe_value(value)}; {fix}")
    return str(value)


AnyCompression = Annotated[Any, PlainValidator(_validate_compression), SerializeAsAny()]
