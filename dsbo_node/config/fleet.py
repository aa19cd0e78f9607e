"""Profiles say how fast and how reliable a topology's devices and links are."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from dsbo_node.common.errors import suggest_choice
from dsbo_node.config.paths import FilePath
from dsbo_node.config.section import (
    BadKey,
    NonNegative,
    Number,
    Positive,
    Seconds,
    Section,
    parse_percentage,
    with_units,
    wrap_in_list,
)

MBIT = 1e6 / 8  # This is a megabit in bytes.
_PREFIXES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_RATE_UNITS = {
    f"{prefix}{unit}": factor * size
    for unit, size in (("bit/s", 1 / 8), ("bps", 1 / 8), ("B/s", 1))
    for prefix, factor in _PREFIXES.items()
}


BytesPerSecond = Annotated[float, Field(ge=1), with_units(_RATE_UNITS, "20Mbit/s")]
Watts = Annotated[NonNegative, with_units({"mW": 1e-3, "W": 1, "kW": 1e3}, "2W")]
JoulesPerByte = Annotated[NonNegative, with_units({"J/MB": 1e-6, "J/GB": 1e-9}, "3J/MB")]
Probability = Annotated[NonNegative, Field(lt=1), BeforeValidator(parse_percentage)]


class AvailabilitySettings(Section):
    """These settings say when a device is there, by the simulator's clock."""

    share: Annotated[Number, Field(ge=0, le=1), BeforeValidator(parse_percentage)] | None = None
    cycle: Annotated[Seconds, Field(gt=0)] = 86400.0
    start: Seconds | None = None  # It lies within the cycle, and by default is random by device.
    spread: Seconds = 0.0  # A device starts later than that by at most this much.
    trace: FilePath | None = None
    lifetime: Annotated[Seconds, Field(gt=0)] | None = None  # It leaves after this on average.

    @model_validator(mode="after")
    def _check_pattern(self) -> Self:
        if self.trace and self.share is not None:
            raise BadKey("trace", "give either share, for a cycle, or trace")
        if self.share is None and not (self.trace or self.lifetime):
            raise BadKey("share", "missing; give share, trace or lifetime")
        if self.share is None and (self.start is not None or self.spread):
            raise BadKey("share", "missing; start and spread place it within the cycle")
        return self


class Profile(Section):
    """A profile describes a `share` of the devices or links. Its own values override a preset's."""

    presets: ClassVar[dict[str, dict[str, float]]]
    preset: str | None = None
    share: Annotated[Positive, BeforeValidator(parse_percentage)] = 1.0

    @model_validator(mode="after")
    def _check_preset(self) -> Self:
        if self.preset is not None and self.preset not in self.presets:
            raise BadKey(
                "preset",
                f"unknown preset '{self.preset}'; {suggest_choice(self.preset, self.presets)}",
            )
        return self

    def value(self, name: str, default: float) -> float:
        """Return the setting with this name: as it is given, else the preset's, else `default`."""
        given: float | None = getattr(self, name)
        if given is not None:
            return given
        if self.preset is not None:
            return self.presets[self.preset].get(name, default)
        return default


class DeviceProfile(Profile):
    """A device's profile gives the time of one gradient step, and the rates of its connection."""

    # These are estimates, for 10,000 parameters and batches of 128 rows.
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
    power: Watts | None = None  # The device draws this while it computes.
    available: AvailabilitySettings | None = None


class LinkProfile(Profile):
    """A link's profile gives its delay and bandwidth, and the chance that an exchange is lost."""

    # These are estimates. They have no `loss`, because TCP sends a lost packet again.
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
    loss: Probability | None = None
    energy: JoulesPerByte | None = None  # The sender spends this.


def _expand_preset_name(value: Any) -> Any:
    return {"preset": value} if isinstance(value, str) else value


OneDevice = Annotated[DeviceProfile, BeforeValidator(_expand_preset_name)]
OneLink = Annotated[LinkProfile, BeforeValidator(_expand_preset_name)]
Devices = Annotated[list[OneDevice], BeforeValidator(wrap_in_list)]
Links = Annotated[list[OneLink], BeforeValidator(wrap_in_list)]
