"""Devices and links: how fast and how reliable the fleet is."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from dsbo_node.config.section import (
    BadKey,
    Count,
    NonNegative,
    Positive,
    Seconds,
    Section,
    Whole,
    with_units,
)
from dsbo_node.errors import suggest

MBIT = 1e6 / 8
_PREFIXES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_RATES = {
    f"{prefix}{unit}": factor * size
    for unit, size in (("bit/s", 1 / 8), ("bps", 1 / 8), ("B/s", 1))
    for prefix, factor in _PREFIXES.items()
}


def _percent(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


BytesPerSecond = Annotated[float, Field(ge=1), with_units(_RATES, "20Mbit/s")]
Chance = Annotated[NonNegative, Field(lt=1), BeforeValidator(_percent)]


class Offline(Section):
    """A period of `rounds`: from round `start`, or else at random for a `share` of the time."""

    rounds: Count
    start: Whole | None = None
    share: Chance | None = None

    @model_validator(mode="after")
    def _is_placed(self) -> Self:
        if (self.start is None) == (self.share is None):
            raise BadKey("start", "give either start, for one period, or share, for random ones")
        return self


class Profile(Section):
    """Values given beside a `preset` replace the preset's."""

    presets: ClassVar[dict[str, dict[str, float]]]
    preset: str | None = None
    share: Annotated[Positive, BeforeValidator(_percent)] = 1.0

    @model_validator(mode="after")
    def _preset_exists(self) -> Self:
        if self.preset is not None and self.preset not in self.presets:
            raise BadKey(
                "preset", f"unknown preset '{self.preset}'; {suggest(self.preset, self.presets)}"
            )
        return self

    def value(self, name: str, otherwise: float) -> float:
        given: float | None = getattr(self, name)
        return (
            self.presets.get(self.preset or "", {}).get(name, otherwise) if given is None else given
        )


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


class DeviceProfile(Profile):
    # Estimates, for a model of about 10,000 parameters. Measure your own before you buy.
    presets = {  # noqa: RUF012 (a ClassVar of the base)
        "server": {"step": 0.001, "uplink": 1000 * MBIT, "downlink": 1000 * MBIT},
        "laptop": {"step": 0.003, "uplink": 40 * MBIT, "downlink": 200 * MBIT},
        "phone": {"step": 0.015, "uplink": 10 * MBIT, "downlink": 50 * MBIT},
        "single-board": {"step": 0.03, "uplink": 20 * MBIT, "downlink": 50 * MBIT},
        "sensor": {"step": 0.25, "uplink": 0.5 * MBIT, "downlink": 1 * MBIT},
    }
    step: Seconds | None = None
    uplink: BytesPerSecond | None = None
    downlink: BytesPerSecond | None = None
    offline: Annotated[list[Offline], BeforeValidator(_listed)] = Field(default_factory=list)


class LinkProfile(Profile):
    # Estimates. They lose nothing, because TCP resends; give `loss` for rounds that are missed.
    presets = {  # noqa: RUF012 (a ClassVar of the base)
        "lan": {"latency": 0.0003, "bandwidth": 1000 * MBIT},
        "wifi": {"latency": 0.004, "jitter": 0.004, "bandwidth": 100 * MBIT},
        "wan": {"latency": 0.04, "jitter": 0.005, "bandwidth": 100 * MBIT},
        "cellular": {"latency": 0.05, "jitter": 0.03, "bandwidth": 20 * MBIT},
        "satellite": {"latency": 0.3, "jitter": 0.03, "bandwidth": 5 * MBIT},
    }
    latency: Seconds | None = None
    jitter: Seconds | None = None
    bandwidth: BytesPerSecond | None = None
    loss: Chance | None = None


def _by_name(value: Any) -> Any:
    return {"preset": value} if isinstance(value, str) else value


OneDevice = Annotated[DeviceProfile, BeforeValidator(_by_name)]
OneLink = Annotated[LinkProfile, BeforeValidator(_by_name)]
Devices = Annotated[list[OneDevice], BeforeValidator(_listed)]
Links = Annotated[list[OneLink], BeforeValidator(_listed)]
