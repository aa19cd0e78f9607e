"""The `algorithm` section: one model for each method."""

from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, SerializeAsAny, ValidationInfo, model_validator

from dsbo_node.config.section import (
    BadKey,
    BatchSize,
    Count,
    NonNegative,
    Positive,
    Section,
    Whole,
    choose,
)


class AlgorithmSettings(Section):
    name: str
    rounds: Count = 1000
    batch_size: BatchSize = 128


class DsgdaGtSettings(AlgorithmSettings):
    inner_steps: Count = 1
    alpha: Positive | None = None
    eta_x: NonNegative | None = None
    eta_y: Positive | None = None
    eta_z: Positive | None = None
    warm_start: Whole = 0
    schedule: Literal["constant", "theorem"] = "constant"

    @model_validator(mode="after")
    def _theorem_has_its_constants(self) -> Self:
        for key in ("alpha", "eta_x", "eta_y", "eta_z"):
            if self.schedule == "theorem" and getattr(self, key) is None:
                raise BadKey(key, "missing; schedule: theorem multiplies the four constants given")
        return self


class DsgdaFastSettings(AlgorithmSettings):
    alpha: Positive | None = None
    eta_x: NonNegative | None = None
    eta_z: Positive | None = None


_KINDS: dict[str, type[AlgorithmSettings]] = {
    "dsgda-fast": DsgdaFastSettings,
    "dsgda-gt": DsgdaGtSettings,
}


def _algorithm(value: Any, info: ValidationInfo) -> AlgorithmSettings:
    return choose("name", _KINDS, value, info)


AnyAlgorithm = Annotated[AlgorithmSettings, PlainValidator(_algorithm), SerializeAsAny()]
