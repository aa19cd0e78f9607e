"""Notices rows or frozen layers that have changed since a checkpoint."""

import math
from dataclasses import dataclass, field

from dsbo_node.config.roles import difference
from dsbo_node.data.sparse import stored
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.numerics import describe_numerics
from dsbo_node.engine.start.setup import Setup
from dsbo_node.errors import InputError, some
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind


@dataclass
class Inputs:
    """What a checkpoint was computed from, beside the settings. Older formats lack some."""

    data: list[int] = field(default_factory=list)  # checksums of the rows
    untrained: float | None = None  # the norm of frozen parameters and constant buffers
    numerics: dict[str, str] | None = None
    by_node: dict[str, int] | None = None  # they stay right when other nodes come or go
    lazy_by_node: dict[str, int] = field(default_factory=dict)  # of all rows that load lazily

    @classmethod
    def of(cls, setup: Setup) -> "Inputs":
        splits = [setup.train, setup.val, setup.test, *[setup.holdout] * bool(setup.rows.holdout)]
        measured = {id(buffer) for layer in setup.batch_norms.layers for buffer in layer.buffers()}
        norms = (
            float(piece.float().nan_to_num(0, 0, 0).norm())
            for layout in (setup.x, setup.y)
            for tensor in layout.untrained().values()
            if id(tensor) not in measured
            for piece in tensor.flatten().split(2**20)  # a large layer is never copied whole
        )
        data = [checksum([t]) for split in splits for rows in split.tensors for t in stored(rows)]
        data += [origin.lazy.fingerprint for origin in setup.origins if origin.lazy]
        by_node = {
            agent.name: _own_checksum(setup, held) for held, agent in enumerate(setup.agents)
        }
        lazy_by_node = {
            agent.name: origin.lazy.full_checksum()
            for agent, origin in zip(setup.agents, setup.origins, strict=True)
            if origin.lazy
        }
        return cls(data, math.hypot(*norms), describe_numerics(setup.run), by_node, lazy_by_node)

    def require_same_as(self, before: "Inputs", plan: Plan, name: str, warn: Warn) -> None:
        old, new = before.by_node, self.by_node or {}
        # The simulator's older checksums are of all nodes' rows together.
        is_comparable = len(new) == 1 or not plan.former_rosters
        changed = _changed(old or {}, new) or _changed(before.lazy_by_node, self.lazy_by_node)
        if changed or (not old and is_comparable and before.data != self.data):
            raise InputError(
                f"cannot resume: the data of {some(changed or [name])} has changed since the "
                "checkpoint; put it back, or start a new run with init_from"
            )
        # Another processor may round a layer's starting values in another way.
        if not math.isclose(
            before.untrained or self.untrained or 0, self.untrained or 0, rel_tol=1e-5
        ):
            raise InputError(
                f"cannot resume: the frozen layers or buffers of {name} have changed since "
                "the checkpoint; put back what they came from, and draw them only with torch"
            )
        if before.numerics and (
            change := difference(before.numerics, "before", self.numerics or {}, "now")
        ):
            message = f"{change}, so the result may differ from an unbroken run's in its last bits"
            warn(RunWarning(WarningKind.OTHER_NUMERICS, message))


def _changed(before: dict[str, int], now: dict[str, int]) -> list[str]:
    """List the nodes that have a checksum in both, and not the same one."""
    return [node for node, found in now.items() if before.get(node, found) != found]


def _own_checksum(setup: Setup, held: int) -> int:
    lazy, splits = setup.origins[held].lazy, (setup.train, setup.val, setup.test, setup.holdout)
    rows = (rows for split in splits for rows in split.rows_of(held))
    return checksum(
        (part for each in rows for part in stored(each)), lazy.fingerprint if lazy else 0
    )
