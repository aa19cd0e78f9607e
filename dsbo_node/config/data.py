"""The `data` section."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, SerializeAsAny, ValidationInfo

from dsbo_node.config.section import Count, FilePath, NonNegative, Positive, Section, choose

Partition = Literal["iid", "by-label", "dirichlet"]


class DataSettings(Section):
    name: str
    partition: Partition = "iid"
    concentration: Positive = 0.5


class SyntheticData(DataSettings):
    features: Annotated[Count, Field(le=1_000_000)] = 100
    rows: Annotated[Count, Field(le=10_000_000)] = 1000
    noise: NonNegative = 0.1
    scale: Positive = 1.0


class ImageData(DataSettings):
    path: FilePath | None = None
    train_rows: Count = 50_000
    val_rows: Count = 10_000


_KINDS: dict[str, type[DataSettings]] = {
    "synthetic": SyntheticData,
    "mnist": ImageData,
    "fashion-mnist": ImageData,
}


def _data(value: Any, info: ValidationInfo) -> DataSettings | None:
    return None if value is None else choose("name", _KINDS, value, info)


AnyData = Annotated[DataSettings | None, PlainValidator(_data), SerializeAsAny()]
