"""The `sim` backend."""

from typing import Any

from dsbo_node.ending import Ending
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.workspace import torch_settings
from dsbo_node.errors import DsboError, explained
from dsbo_node.folders import Metrics, RunFolder
from dsbo_node.plan import Plan
from launcher.display import Display
from launcher.interrupts import Interrupts
from launcher.sim.transport import SimTransport


class SimObserver:
    def __init__(self, display: Display, interrupts: Interrupts) -> None:
        self._display, self._interrupts = display, interrupts

    @property
    def stop_requested(self) -> bool:
        return self._interrupts.count > 0

    def started(self, done: int, facts: dict[str, Any]) -> None:
        self._display.started(done, facts)

    def reached(self, done: int) -> None:
        if self._interrupts.count > 1:
            raise KeyboardInterrupt
        self._display.reached(done)

    def evaluated(self, metrics: Metrics) -> None:
        self._display.evaluated(metrics)

    def warn(self, message: str) -> None:
        self._display.warn(message)


def simulate(plan: Plan, folder: RunFolder, display: Display, interrupts: Interrupts) -> Ending:
    observer, agents = SimObserver(display, interrupts), range(len(plan.graph))
    try:
        with torch_settings(plan.run):
            engine = Engine(plan, agents, folder, folder.simulator, observer)
            return Ending(engine.run(SimTransport(plan)))
    except KeyboardInterrupt:
        return Ending("stopped")
    except DsboError as error:
        return Ending.of(explained(error, plan.source))
