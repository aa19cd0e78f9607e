"""Reads checkpoints of format 1, which held every value under one flat name."""

from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from dsbo_node.algorithms.base import State
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.saving.tensor_files import under

_CURVATURE = {
    "curvature": "largest",
    "caution": "backoff",
    "slope": "gradient_norm",
    **{name: name for name in ("probe", "interval", "next_check")},
}
_STEP_SIZES = ("alpha", "eta_x", "eta_y", "eta_z", "steepest")


def from_format_1(tensors: dict[str, Tensor], values: dict[str, Any]) -> Snapshot:
    """The algorithm's state stays flat until `nest_state` knows whose it is."""
    flat: dict[str, Any] = tensors | values
    snapshot = Snapshot()
    parts = {
        "flat state": under("state.", flat),
        "progress": State(**{name: flat[name] for name in ("round", "horizon", "seconds")}),
        "stop": State(**flat["record"]),
        "oracle": State(draws=flat["draws"], calls=flat["oracle_calls"]),
        "mixer": State(exchanges=flat["exchanges"]),
        "meter": State(**{name: flat[name].numpy() for name in ("sent", "waited", "clock")}),
        "inputs": State(data=flat["data"]),
    }
    if copies := under("copies.", flat):
        parts["compression"] = State(copies=copies)
    if "description" in flat:
        parts |= {"description": flat["description"], "own": under("own.", flat)}
    for name, part in parts.items():
        snapshot.put(name, part)
    return snapshot


def nest_state(snapshot: Snapshot, fresh: Any) -> None:
    """Give a flat state the shape of `fresh`, which the algorithm has just started with."""
    if "flat state" not in snapshot.parts:
        return
    flat = snapshot.get("flat state")
    del snapshot.parts["flat state"]
    if is_dataclass(fresh) and type(fresh).__module__.startswith("dsbo_node."):
        if "probe" in flat:
            flat["curvature"] = State(**{new: flat.pop(old) for old, new in _CURVATURE.items()})
        if hasattr(fresh, "preconditioner"):
            directions = under("damped.", flat)
            flat = {name: value for name, value in flat.items() if not name.startswith("damped.")}
            flat["preconditioner"] = State(directions=directions)
        if hasattr(fresh, "steps"):
            names = flat.keys() & {*_STEP_SIZES, "curvature"}
            flat["steps"] = State(**{name: flat.pop(name) for name in names})
    snapshot.put("state", State(**flat))


def drop_ride_hops(packed: Any) -> None:
    """Remove `ride_hops` from the step sizes and the curvature in a packed state."""
    fields = packed.get("record", {}) if isinstance(packed, dict) else {}
    if "ride" in fields:
        fields.pop("ride_hops", None)
    for value in fields.values():
        drop_ride_hops(value)
