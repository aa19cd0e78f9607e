"""`Section` is the base class of every mapping in a run file. The values that they share follow."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from dsbo_node.common.errors import suggest_choice

FORMAT = 1
LARGEST_NUMBER = 1e30  # This leaves float32 some room above it.


class BadKey(ValueError):
    """With this error, the validator of a whole mapping points at one key inside it."""

    def __init__(self, key: str | tuple[str | int, ...], message: str) -> None:
        super().__init__(message)
        self.key = (key,) if isinstance(key, str) else key


def with_one_message(message: str) -> WrapValidator:
    """Return a validator that gives this message, where pydantic has one for each of a union."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(message) from None

    return WrapValidator(validate)


class IdentityRole(Enum):
    """A role takes a setting out of the run's identity, or says how else it is compared.

    A setting without a role decides the result. It must be the same at all nodes, and cannot change
    when the run is resumed.
    """

    NOT_IN_IDENTITY = auto()  # It may change on resuming, and differ between nodes.
    SAME_AT_ALL_NODES = auto()  # It may change on resuming, but only at all nodes alike.
    IN_GRAPH_DIGEST = auto()  # It decides the result through the graph, whose digest is compared.


T = TypeVar("T")
NotInIdentity = Annotated[T, IdentityRole.NOT_IN_IDENTITY]
SameAtAllNodes = Annotated[T, IdentityRole.SAME_AT_ALL_NODES]
InGraphDigest = Annotated[T, IdentityRole.IN_GRAPH_DIGEST]


class Section(BaseModel):
    """A section is a validated mapping of a run file. It is frozen, and has no unknown keys."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in known:
                    raise BadKey(str(key), f"unknown key; {suggest_choice(str(key), known)}")
        return value


S = TypeVar("S", bound=Section)


def validate_by_name(classes: Mapping[str, type[S]], value: Any, info: ValidationInfo) -> S:
    """Validate a mapping as the class of section that its key `name` picks from `classes`."""
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a mapping such as {{name: {next(iter(classes))}}}")
    if value.get("name") is None:
        raise BadKey("name", f"missing; choose from {', '.join(classes)}")
    name = str(value["name"])
    if name not in classes:
        raise BadKey("name", f"unknown name '{name}'; {suggest_choice(name, classes)}")
    return classes[name].model_validate(value, context=info.context)


def wrap_in_list(value: Any) -> Any:
    """Let a list of one text or mapping be written without its brackets."""
    return [value] if isinstance(value, str | Mapping) else value


def parse_percentage(value: Any) -> Any:
    """Let a share be written as a percentage, such as 10%."""
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    return value


def describe_value(value: Any) -> str:
    """Quote a short, plain value for a message, and name only the type of any other.

    A table that was given in the wrong place must not show its rows.
    """
    items = list(value.values()) if isinstance(value, Mapping) else value
    if isinstance(items, list | tuple):
        is_plain = all(isinstance(item, str | int | float | None) for item in items)
        may_show = is_plain and len(items) <= 8
    else:
        may_show = isinstance(value, str | int | float | Path | None)
    return repr(str(value)[:60]) if may_show else f"a {type(value).__name__}"


def with_units(units: Mapping[str, float], example: str) -> BeforeValidator:
    """Build the validator of a quantity such as `40ms`, from each unit's size in base units.

    A bare number other than 0 is refused, since its unit would be a guess.
    """

    def parse(value: Any, info: ValidationInfo) -> Any:
        if info.mode == "json" or not info.context:  # Stored settings are in base units already.
            return value
        found = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)\s*(\D+)", str(value).strip())
        if found and found[2] in units:
            return float(found[1]) * units[found[2]]
        if value == 0:
            return 0.0
        raise ValueError(
            f"expected a number and one of the units {', '.join(units)}, "
            f"such as {example}; got {value!r}"
        )

    return BeforeValidator(parse)


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


def _check_size(value: float) -> float:
    if abs(value) > LARGEST_NUMBER:
        raise ValueError(f"expected a size of at most {LARGEST_NUMBER:g}, got {value:g}")
    return value


def _check_format(value: int) -> int:
    if value != FORMAT:
        raise ValueError(f"this dsbo reads format {FORMAT}, not {value}; upgrade dsbo")
    return value


def _parse_batch_size(value: Any) -> Any:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if value != "full" and not (type(value) is int and 1 <= value <= 2**24):
        raise ValueError(f"expected 'full' or a number of rows from 1 to 2^24, got {value!r}")
    return value


_NOT_BOOL = BeforeValidator(_refuse_bool)
_NOT_HUGE = AfterValidator(_check_size)
Count = Annotated[int, Field(ge=1, le=2**53), _NOT_BOOL]
Whole = Annotated[int, Field(ge=0, le=2**53), _NOT_BOOL]
Number = Annotated[float, _NOT_BOOL, _NOT_HUGE]
Positive = Annotated[float, Field(gt=0), _NOT_BOOL, _NOT_HUGE]
NonNegative = Annotated[float, Field(ge=0), _NOT_BOOL, _NOT_HUGE]
Format = NotInIdentity[Annotated[int, AfterValidator(_check_format)]]
BatchSize = Annotated[int | Literal["full"], BeforeValidator(_parse_batch_size)]
Seconds = Annotated[
    float,
    Field(ge=0, le=1e8),
    with_units({"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}, "30s"),
]
