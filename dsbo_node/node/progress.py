"""The engine's observer in a node: reports to the launcher and the log, and waits at gates."""

import math
import threading
import time
from typing import Any

import structlog

from dsbo_node.errors import RunError
from dsbo_node.folders import Metrics
from dsbo_node.net.epoch import Abandoned
from dsbo_node.net.mesh import Mesh
from dsbo_node.node.tether import Tether

log = structlog.get_logger()


class Progress:
    def __init__(self, lead: int, patience: float, is_root: bool, tether: Tether | None) -> None:
        self._lead, self._patience, self._is_root, self._tether = lead, patience, is_root, tether
        self.stop_requested = False
        self.done = 0
        self.metrics: Metrics = {}
        self.at_gate = False
        self.moved_at = time.perf_counter()
        self._gate = math.inf
        self._gate_moved = threading.Event()
        self._reported = 0

    def follow(self, mesh: Mesh) -> None:
        """Blocks until the mesh is whole, and takes its epoch for the rounds to come."""
        self.epoch = mesh.usable_epoch()
        self.moved_at = time.perf_counter()

    def open_gate(self, through: float) -> None:
        self._gate = through
        self._gate_moved.set()

    def started(self, done: int, facts: dict[str, Any]) -> None:
        log.info("started", round=done, **facts["steps"])
        self.done = self._reported = done
        if self._tether:
            self._gate = done + self._lead  # all nodes start from this round together
            self._tether.tell("started", round=done, **facts)

    def reached(self, done: int) -> None:
        self.done, self.moved_at = done, time.perf_counter()
        if not self._tether:
            return
        # Reporting twice a lead lets the gate move on before anyone reaches it.
        if done - self._reported >= max(self._lead // 2, 1):
            self._reported = done
            self._tether.tell("progress", round=done)
        if done >= self._gate:
            self._wait_at_gate(done)

    def _wait_at_gate(self, done: int) -> None:
        self.at_gate = True
        try:
            while done >= self._gate and not self.stop_requested:
                if self.epoch.abandoned:
                    raise Abandoned
                if time.perf_counter() - self.moved_at > self._patience:
                    raise RunError(f"the launcher held round {done + 1} back for too long")
                self._gate_moved.wait(0.05)
                self._gate_moved.clear()
        finally:
            self.at_gate, self.moved_at = False, time.perf_counter()

    def measure(self, work: object, x: object, y: object) -> Metrics:
        return {}

    def evaluated(self, metrics: Metrics) -> None:
        self.metrics, self.done = metrics, metrics["round"]
        shown = ("val_loss", "test_accuracy", "disagreement")
        log.info(
            "evaluated", round=self.done, **{k: f"{metrics[k]:.4g}" for k in shown if k in metrics}
        )
        if self._tether and self._is_root:
            self._tether.tell("metrics", metrics=metrics)

    def warn(self, message: str) -> None:
        log.warning(message)
        if self._tether:
            self._tether.tell("warning", message=message)
