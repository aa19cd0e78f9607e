"""This module slows a real node to the speeds that the run file gives its device and links."""

import time

import numpy as np

from dsbo_node.engine.comm.timing_model import TimingModel
from dsbo_node.engine.comm.transport import Meter
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.graph.graph import Graph
from dsbo_node.net.engine_thread_status import EngineActivity
from dsbo_node.problems.oracles.base import Work


class TrafficShaper:
    """A shaper delays messages and stretches steps, by the simulator's model of time."""

    def __init__(self, graph: Graph, timing_model: TimingModel, agent: int, meter: Meter) -> None:
        self._timing_model = timing_model
        self._meter = meter
        self._agent = agent
        self._is_timed = graph.fleet.is_timed
        self._own_arcs = timing_model.arcs.source == agent
        self._device_free_at = 0.0

    def schedule_message(self, size: int, used_arcs: BoolArray, message_number: int) -> list[float]:
        """Return, for each of this node's arcs, when a message that is sent now may go out.

        The times are those of `time.monotonic`, or 0 if there is no delay.
        """
        if not self._is_timed or self._meter.paused:
            return [0.0] * len(self._meter.arcs)
        delays = self._timing_model.delays(size, used_arcs, message_number)[self._own_arcs]
        times: list[float] = (time.monotonic() + delays).tolist()
        return times

    def stretch_steps(self, steps: Work, activity: EngineActivity) -> None:
        """Sleep until the device would have done the steps that the engine has been busy with."""
        seconds_per_step = float(self._timing_model.step[self._agent])
        if seconds_per_step and not self._meter.paused:
            now = time.monotonic()
            began = max(self._device_free_at, now - activity.busy_for)
            self._device_free_at = began + float(np.sum(steps)) * seconds_per_step
            time.sleep(max(self._device_free_at - now, 0))
