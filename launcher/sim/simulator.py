"""The `sim` backend."""

import time
from typing import Any

from torch import Tensor

from dsbo_node.ending import STOP_GRACE, Ending
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.workspace import Workspace, torch_settings
from dsbo_node.errors import DsboError, SettingError, explained
from dsbo_node.folders import Metrics, RunFolder
from dsbo_node.plan import Plan
from dsbo_node.problems.second_order import NoSecondDerivative
from launcher.display import Display
from launcher.interrupts import Interrupts
from launcher.sim.pooled import CannotSolve, Pooled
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
        if self._interrupts.count > 1 or time.monotonic() > self._interrupts.first_at + STOP_GRACE:
            raise KeyboardInterrupt
        self._display.reached(done)

    def measure(self, work: Workspace, x: Tensor, y: Tensor) -> Metrics:
        """The paper's Definition 1: ‖∇Φ‖ at the agents' mean x."""
        if not work.run.true_hypergradient:
            return {}
        try:
            return {"true_hypergradient_norm": float(Pooled(work).hypergradient(x, y).norm())}
        except NoSecondDerivative as error:
            raise SettingError("true_hypergradient", f"{error.cause}; turn it off") from None
        except CannotSolve as error:
            self.warn(f"true_hypergradient_norm is left out where {error}")
            return {}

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
