"""The `algorithm` section: one model for each method."""

from typing import Annotated, Any, Literal

from pydantic import PlainValidator, SerializeAsAny, ValidationInfo

from dsbo_node.config.section import BatchSize, Count, NonNegative, Positive, Section, Whole, choose


class AlgorithmSettings(Section):
    name: str
    rounds: Count = 1000
    batch_size: BatchSize = 128


class DsgdaGtSettings(AlgorithmSettings):
    inner_steps: Count = 1
    alpha: Positive
    eta_x: NonNegative
    eta_y: Positive
    eta_z: Positive
    warm_start: Whole = 0
    schedule: Literal["constant", "theorem"] = "constant"


_KINDS: dict[str, type[AlgorithmSettings]] = {"dsgda-gt": DsgdaGtSettings}


def _algorithm(value: Any, info: ValidationInfo) -> AlgorithmSettings:
    return choose("name", _KINDS, value, info)


AnyAlgorithm = Annotated[AlgorithmSettings, PlainValidator(_algorithm), SerializeAsAny()]
