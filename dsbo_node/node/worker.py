"""The engine's thread. It runs the engine again after every recovery."""

from pathlib import Path
from typing import Literal

import numpy as np
import structlog

from dsbo_node.engine.engine import Engine, barrier
from dsbo_node.engine.workspace import torch_settings
from dsbo_node.folders import RunFolder, Status, read_json, write_json
from dsbo_node.net.epoch import Abandoned
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.transport import LinkTransport
from dsbo_node.node.progress import Progress
from dsbo_node.plan import Plan

Written = Literal["nowhere", "here", "everywhere"]

log = structlog.get_logger()


def patience(plan: Plan) -> float:
    """How long to wait for a linked neighbour: long enough for a stuck node to name itself."""
    return 2 * plan.run.timeouts.step + 5


class Worker:
    def __init__(
        self, plan: Plan, agent: int, folder: RunFolder, mesh: Mesh, progress: Progress
    ) -> None:
        self._plan, self._agent, self._folder = plan, agent, folder
        self._mesh, self._progress = mesh, progress
        self._private = folder.node(plan.graph.names[agent]).private
        self.phase = "loading"
        marker = read_json(self._marker) or {}
        same_end = marker.get("schedule") == plan.schedule()
        # Where the final outputs are known to be. A restarted node needs this if its peers left.
        self.written: Written = marker["written"] if same_end else "nowhere"

    @property
    def _marker(self) -> Path:
        return self._private / "finished.json"

    def run(self) -> Status:
        held = range(self._agent, self._agent + 1)
        np.seterr(all="ignore")  # for this thread; the engine explains values that are not finite
        with torch_settings(self._plan.run):
            engine = Engine(self._plan, held, self._folder, self._private, self._progress)
            while True:
                self.phase = "connecting"
                self._progress.follow(self._mesh)
                try:
                    return self._attempt(engine)
                except Abandoned:
                    log.debug("epoch abandoned", epoch=self._progress.epoch.number)

    def _attempt(self, engine: Engine) -> Status:
        plan, timeouts = self._plan, self._plan.run.timeouts
        transport = LinkTransport(self._mesh, self._progress.epoch, plan, self._agent)
        # A far node may be hours late. Its own neighbours watch that deadline and name it.
        transport.patience = max(timeouts.start, timeouts.reconnect) + patience(plan)
        barrier(transport)
        transport.patience, self.phase = patience(plan), "running"
        if self.written == "nowhere":
            self._marker.unlink(missing_ok=True)
        status = engine.run(transport)
        for written in ("here", "everywhere"):
            if status == "finished":
                write_json(self._marker, {"schedule": plan.schedule(), "written": written})
                self.written = written
            barrier(transport)
        return status
