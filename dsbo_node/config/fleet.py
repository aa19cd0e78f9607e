"""Devices and links: how fast and how reliable the fleet is."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from dsbo_node.config.section import (
    BadKey,
    FilePath,
    NonNegative,
    Number,
    Positive,
    Seconds,
    Section,
    listed,
    percent,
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


BytesPerSecond = Annotated[float, Field(ge=1), with_units(_RATES, "20Mbit/s")]
Watts = Annotated[NonNegative, with_units({"mW": 1e-3, "W": 1, "kW": 1e3}, "2W")]
JoulesPerByte = Annotated[NonNegative, with_units({"J/MB": 1e-6, "J/GB": 1e-9}, "3J/MB")]
Chance = Annotated[NonNegative, Field(lt=1), BeforeValidator(percent)]


class Available(Section):
    """When a device is there, by the simulator's clock."""

    share: Annotated[Number, Field(ge=0, le=1), BeforeValidator(percent)] | None = None
    cycle: Annotated[Seconds, Field(gt=0)] = 86400.0
    start: Seconds | None = None  # within the cycle; without it, each device has its own
    spread: Seconds = 0.0  # each device starts later by up to this much
    trace: FilePath | None = None
    lifetime: Annotated[Seconds, Field(gt=0)] | None = None  # the mean, until it leaves for good

    @model_validator(mode="after")
    def _has_one_pattern(self) -> Self:
        if self.trace and self.share is not None:
            raise BadKey("trace", "give either share, for a cycle, or trace")
        if self.share is None and not (self.trace or self.lifetime):
            raise BadKey("share", "missing; give share, trace or lifetime")
        if self.share is None and (self.start is not None or self.spread):
            raise BadKey("share", "missing; start and spread place it within the cycle")
        return self


class Profile(Section):
    """Values given beside a `preset` replace the preset's."""

    presets: ClassVar[dict[str, dict[str, float]]]
    preset: str | None = None
    share: Annotated[Positive, BeforeValidator(percent)] = 1.0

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


class DeviceProfile(Profile):
    # Estimates, for 10,000 parameters and batches of 128. Measure your own before you buy.
    presets = {  # noqa: RUF012 (a ClassVar of the base)
        "server": {"step": 0.001, "uplink": 1000 * MBIT, "downlink": 1000 * MBIT, "power": 150},
        "laptop": {"step": 0.003, "uplink": 40 * MBIT, "downlink": 200 * MBIT, "power": 25},
        "phone": {"step": 0.015, "uplink": 10 * MBIT, "downlink": 50 * MBIT, "power": 3},
        "single-board": {"step": 0.03, "uplink": 20 * MBIT, "downlink": 50 * MBIT, "power": 5},
        "sensor": {"step": 0.25, "uplink": 0.5 * MBIT, "downlink": 1 * MBIT, "power": 0.2},
    }
    step: Seconds | None = None
    uplink: BytesPerSecond | None = None
    downlink: BytesPerSecond | None = None
    power: Watts | None = None  # while it computes
    available: Available | None = None


class LinkProfile(Profile):
    # Estimates. They lose nothing, because TCP resends; give `loss` for rounds that are missed.
    presets = {  # noqa: RUF012 (a ClassVar of the base)
        "lan": {"latency": 0.0003, "bandwidth": 1000 * MBIT, "energy": 0.01e-6},
        "wifi": {"latency": 0.004, "jitter": 0.004, "bandwidth": 100 * MBIT, "energy": 0.2e-6},
        "wan": {"latency": 0.04, "jitter": 0.005, "bandwidth": 100 * MBIT, "energy": 0.1e-6},
        "cellular": {"latency": 0.05, "jitter": 0.03, "bandwidth": 20 * MBIT, "energy": 1e-6},
        "satellite": {"latency": 0.3, "jitter": 0.03, "bandwidth": 5 * MBIT, "energy": 60e-6},
    }
    latency: Seconds | None = None
    jitter: Seconds | None = None
    bandwidth: BytesPerSecond | None = None
    loss: Chance | None = None
    energy: JoulesPerByte | None = None  # that the sender spends


def _by_name(value: Any) -> Any:
    return {"preset": value} if isinstance(value, str) else value


OneDevice = Annotated[DeviceProfile, BeforeValidator(_by_name)]
OneLink = Annotated[LinkProfile, BeforeValidator(_by_name)]
Devices = Annotated[list[OneDevice], BeforeValidator(listed)]
Links = Annotated[list[OneLink], BeforeValidator(listed)]
