"""Summaries travel as JSON objects, in which every float, also NaN and infinity, stays exact."""

import base64
from functools import cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import CoreConfig, SchemaSerializer, core_schema

from dsbo_node.summaries.base import MalformedSummary, Summary, SummaryT

MOST_ZEROS = 2**22
LONG_INTEGER = "an integer of up to 1,000 bits"


def _as_base64(dtype: str) -> GetPydanticSchema:
    """Make pydantic send an array as its bytes, since millions of decimals fit no message.

    An array of zeros, as in a masked summary's skeleton, is sent as its length.
    """

    def decode(sent: str | int) -> NDArray[Any]:
        if isinstance(sent, int):
            return np.zeros(sent, dtype)
        return np.frombuffer(base64.b64decode(sent, validate=True), dtype)

    def encode(array: NDArray[Any]) -> str | int:
        if not array.any():
            return len(array)
        return base64.b64encode(array.astype(dtype).tobytes()).decode()

    schema = core_schema.no_info_after_validator_function(
        decode,
        core_schema.union_schema(
            [core_schema.str_schema(), core_schema.int_schema(ge=0, le=MOST_ZEROS)]
        ),
        serialization=core_schema.plain_serializer_function_ser_schema(encode),
    )
    return GetPydanticSchema(lambda _source, _handler: schema)


IntArray = Annotated[NDArray[np.int64], _as_base64("<i8")]
FloatArray = Annotated[NDArray[np.float64], _as_base64("<f8")]
Float32Array = Annotated[NDArray[np.float32], _as_base64("<f4")]
LongInteger = Annotated[int, LONG_INTEGER]
Bytes = Annotated[
    bytes,
    GetPydanticSchema(
        lambda _source, _handler: core_schema.no_info_after_validator_function(
            bytes.fromhex,
            core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(bytes.hex),
        )
    ),
]


@cache
def _adapter_for(summary_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(summary_type)


@cache
def _serializer_for(summary_type: type) -> SchemaSerializer:
    """Return a serializer that keeps NaN and infinity also in unions and in untyped values.

    For those, pydantic heeds only the outermost configuration, and would otherwise write null.
    """
    schema = _adapter_for(summary_type).core_schema
    return SchemaSerializer(schema, CoreConfig(ser_json_inf_nan="constants"))


def encode_summary(summary: Summary) -> bytes:
    """Return the summary as JSON, without the fields that have their default values."""
    summary_type: type = type(summary)
    return _serializer_for(summary_type).to_json(summary, exclude_defaults=True)


def decode_summary(summary_type: type[SummaryT], document: bytes) -> SummaryT:
    """Read another site's summary, or raise `MalformedSummary` with the first field at fault."""
    any_type: type = summary_type
    try:
        summary: SummaryT = _adapter_for(any_type).validate_json(document)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = ".".join(map(str, first["loc"]))[:80]  # The other site chose these keys.
        cause = f"{field!r}: {first['msg']}" if field else first["msg"]
        raise MalformedSummary(cause) from None
    return summary
