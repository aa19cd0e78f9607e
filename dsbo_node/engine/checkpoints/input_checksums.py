"""This module notices rows or frozen layers that have changed since a checkpoint was written."""

import math
from dataclasses import dataclass, field

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.settings_comparison import describe_first_difference
from dsbo_node.data.sparse_tensors import get_storage_tensors
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.start.numerics import describe_numerics
from dsbo_node.engine.start.setup import Setup

ENTRIES_AT_ONCE = 2**20  # A large layer is never copied whole.


@dataclass
class InputChecksums:
    """These checksums cover what a checkpoint was computed from, apart from the settings.

    Only what both a checkpoint and the present run have recorded is compared.
    """

    # The norm of the frozen parameters and the constant buffers.
    untrained: float | None = None
    # The libraries' versions and kernels.
    numerics: dict[str, str] | None = None
    # A checksum of each node's rows, which stays right when other nodes come or go.
    by_node: dict[str, int] = field(default_factory=dict)
    # A checksum of each node's rows that are loaded lazily.
    lazy_by_node: dict[str, int] = field(default_factory=dict)
    # An upgraded checkpoint may have these in place of `by_node`. The upgrade cannot turn them
    # into those, since it runs before any rows are read.
    by_tensor: list[int] | None = None

    @classmethod
    def of(cls, setup: Setup) -> "InputChecksums":
        inputs = cls(untrained=_norm_of_untrained(setup), numerics=describe_numerics(setup.run))
        for held, (agent, info) in enumerate(zip(setup.agents, setup.data_infos, strict=True)):
            inputs.by_node[agent.name] = _checksum_of_rows(setup, held)
            if info.lazy:
                inputs.lazy_by_node[agent.name] = info.lazy.full_checksum()
        return inputs

    def require_same_as(self, before: "InputChecksums", setup: Setup, warn: Warn) -> None:
        """Refuse other rows or frozen layers than `before` had, and warn of other libraries."""
        name = setup.agents[0].name
        changed = _changed_nodes(before.by_node, self.by_node)
        changed = changed or _changed_nodes(before.lazy_by_node, self.lazy_by_node)
        if before.by_tensor is not None and before.by_tensor != _checksums_by_tensor(setup):
            changed = [name]
        if changed:
            raise InputError(
                f"cannot resume: the data of {join_limited(changed)} has changed since the "
                "checkpoint; put it back, or start a new run with init_from"
            )
        # Another processor may round a layer's starting values in another way.
        if before.untrained and not math.isclose(
            before.untrained, self.untrained or 0, rel_tol=1e-5
        ):
            raise InputError(
                f"cannot resume: the frozen layers or buffers of {name} have changed since "
                "the checkpoint; put back what they came from, and draw them only with torch"
            )
        if before.numerics and (
            change := describe_first_difference(
                before.numerics, "before", self.numerics or {}, "now"
            )
        ):
            message = f"{change}, so the result may differ from an unbroken run's in its last bits"
            warn(RunWarning(WarningKind.OTHER_NUMERICS, message))


def _changed_nodes(before: dict[str, int], now: dict[str, int]) -> list[str]:
    """List the nodes that have a checksum in both, and not the same one."""
    return [node for node, found in now.items() if before.get(node, found) != found]


def _norm_of_untrained(setup: Setup) -> float:
    """Return the norm of all that is not trained, except for BatchNorm's measured statistics."""
    measured = {id(buffer) for layer in setup.batch_norms.layers for buffer in layer.buffers()}
    norms = []
    for layout in (setup.x, setup.y):
        for tensor in layout.untrained().values():
            if id(tensor) not in measured:
                pieces = tensor.flatten().split(ENTRIES_AT_ONCE)
                norms += [float(piece.float().nan_to_num(0, 0, 0).norm()) for piece in pieces]
    return math.hypot(*norms)


def _checksum_of_rows(setup: Setup, held: int) -> int:
    splits = (setup.train, setup.val, setup.test, setup.holdout)
    tensors = (tensor for split in splits for tensor in split.rows_of(held))
    lazy = setup.data_infos[held].lazy
    return checksum(tensors, lazy.fingerprint if lazy else 0)


def _checksums_by_tensor(setup: Setup) -> list[int]:
    """Return a checksum for each tensor of each split, over all the held agents' rows."""
    splits = [setup.train, setup.val, setup.test]
    if setup.split_totals.holdout:
        splits.append(setup.holdout)
    return [
        checksum([part])
        for split in splits
        for rows in split.tensors
        for part in get_storage_tensors(rows)
    ]
