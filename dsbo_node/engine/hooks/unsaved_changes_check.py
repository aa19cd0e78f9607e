"""This hook refuses a run that changes what no checkpoint holds, since it could not recover."""

from dsbo_node.engine.hooks.attribute_check import UnchangedAttributesCheck
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.hooks.buffer_check import UnchangedBuffersCheck
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner


class UnsavedChangesCheck(Hook):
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
