"""This hook refuses a run that changes what no checkpoint holds, since it could not recover.

That is an algorithm which keeps state on `self`, or a module whose buffers change as it trains.
"""

import json
import zlib
from contextlib import suppress

from torch import nn

from dsbo_node.common.errors import SettingError, join_limited
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.state.state_registry import Snapshot, UnsaveableStateError
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner


class UncheckpointedStateCheck(Hook):
    """This hook watches the algorithm's attributes, and the buffers of the problem's modules."""

    def __init__(self) -> None:
        self._attributes: UnchangedAttributesCheck | None = None
        self._buffers: UnchangedBuffersCheck | None = None

    def on_view_start(self, runner: AlgorithmRunner, history: ViewHistory) -> None:
        # The checksums are taken only once, since a fleet may change its view in every round.
        if self._attributes is None:
            self._attributes = UnchangedAttributesCheck(runner.algorithm)
            self._buffers = UnchangedBuffersCheck(runner.setup)

    def on_round_end(self, runner: AlgorithmRunner) -> None:
        # The usual mistake shows in the first round, and need not wait for a checkpoint.
        if runner.done == 1:
            assert self._attributes
            self._attributes.require_unchanged()

    def on_checkpoint(self, runner: AlgorithmRunner) -> None:
        assert self._attributes and self._buffers
        self._attributes.require_unchanged()
        self._buffers.require_unchanged()


class UnchangedAttributesCheck:
    """This class checks that an algorithm's attributes still have their first values."""

    def __init__(self, algorithm: object) -> None:
        self._algorithm = algorithm
        self._at_start = _compute_attribute_checksums(algorithm)

    def require_unchanged(self) -> None:
        now = _compute_attribute_checksums(self._algorithm)
        changed = [f"self.{name}" for name in now if now[name] != self._at_start.get(name)]
        if changed:
            raise SettingError(
                "algorithm",
                f"it changes {', '.join(changed)}, which no checkpoint holds, so a run that "
                "recovers or resumes would go wrong; keep all that changes in the State",
                public=True,
            )


def _compute_attribute_checksums(algorithm: object) -> dict[str, int]:
    """Return a checksum of each attribute that a checkpoint could hold, by its name."""
    found = {}
    for name, value in vars(algorithm).items():
        with suppress(UnsaveableStateError):  # The oracle is one such attribute.
            snapshot = Snapshot()
            snapshot.put(name, value)
            of_text = zlib.crc32(json.dumps(snapshot.parts).encode())
            found[name] = checksum(snapshot.tensors.values(), of_text)
    return found


class UnchangedBuffersCheck:
    """This class checks that the modules' buffers still have the values that they had at the start.

    Only BatchNorm's buffers are pooled and saved. Any other that changed would differ from site to
    site and after a resume, and the result would hold whatever it had kept of one site's rows.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._at_start = self._compute_checksums()

    def require_unchanged(self) -> None:
        now = self._compute_checksums()
        if changed := [name for name in now if now[name] != self._at_start.get(name)]:
            raise SettingError(
                "problem",
                f"training changes the buffer {join_limited(changed)}, which is neither mixed nor "
                "saved; make it a parameter, or keep it constant",
                public=True,
            )

    def _compute_checksums(self) -> dict[str, int]:
        """Return a checksum of each buffer that must stay constant, by its name."""
        setup = self._setup
        pooled = {id(buffer) for layer in setup.batch_norms.layers for buffer in layer.buffers()}
        checksums = {}
        for level, layout in (("x", setup.x), ("y", setup.y)):
            for name, tensor in layout.untrained().items():
                if not isinstance(tensor, nn.Parameter) and id(tensor) not in pooled:
                    checksums[f"{level}.{name}"] = checksum([tensor])
        return checksums
