"""TensorBoard's and MLflow's stores. Each is asked what it holds, so a crash repeats nothing."""

import os
import re
import time
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from dsbo_node.extras import require
from dsbo_node.folders import RunFolder, Status
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan
from dsbo_node.storage import read_json, write_json


class Store(Protocol):
    """A logging service. `Logs` calls it from one thread."""

    is_remote: bool  # whether it waits for a server, which may never answer

    def open(self) -> set[int]:
        """Gives the rounds that it has."""

    def add(self, metrics: Metrics) -> None:
        """All of them or none, with the round as the step."""

    def close(self, status: Status) -> None: ...


class TensorBoard:
    is_remote = False

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        def module(name: str) -> Any:
            return require(f"tensorboard.{name}", "tensorboard", "log_to: tensorboard")

        self._path = folder.path / "tensorboard"
        self._event = module("compat.proto.event_pb2").Event
        self._loader = module("backend.event_processing.event_file_loader").LegacyEventFileLoader
        self._new_writer = module("summary.writer.event_file_writer").EventFileWriter

    def open(self) -> set[int]:
        files = list(self._path.glob("*tfevents*"))
        self._writer = self._new_writer(str(self._path))
        events = (event for file in files for event in self._loader(str(file)).Load())
        return {event.step for event in events if event.summary.value}

    def add(self, metrics: Metrics) -> None:
        event = self._event(wall_time=time.time(), step=metrics["round"])
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._writer.add_event(event)
        self._writer.flush()

    def close(self, status: Status) -> None:
        self._writer.close()


class Mlflow:
    """MLflow's own variables name the server and the experiment, so no secret is in a run file."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = require("mlflow", "mlflow", "log_to: mlflow")
        self._plan, self._folder, self._note = plan, folder, folder.path / "mlflow.json"
        scheme = urlsplit(self._mlflow.get_tracking_uri()).scheme
        self.is_remote = scheme not in ("", "file", "sqlite")

    def open(self) -> set[int]:
        self._client = client = self._mlflow.MlflowClient()
        self._run_id = self._earlier_run() or self._new_run()
        client.update_run(self._run_id, status="RUNNING")
        # Not only in a new run, since a kill may have come right after it was made.
        known = client.get_run(self._run_id).data.params
        settings = {_key(key): str(value) for key, value in self._plan.identity().items()}
        params = [self._mlflow.entities.Param(k, v) for k, v in settings.items() if k not in known]
        client.log_batch(self._run_id, params=params)
        return {metric.step for metric in client.get_metric_history(self._run_id, "round")}

    def _earlier_run(self) -> str | None:
        if not (note := read_json(self._note)):
            return None
        try:
            info = self._client.get_run(note["run_id"]).info
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return str(info.run_id) if info.lifecycle_stage == "active" else None

    def _new_run(self) -> str:
        client, name = self._client, os.environ.get("MLFLOW_EXPERIMENT_NAME", "dsbo")
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        run = client.create_run(experiment, run_name=self._folder.path.resolve().name)
        write_json(self._note, {"run_id": run.info.run_id})
        return str(run.info.run_id)

    def add(self, metrics: Metrics) -> None:
        metric, now = self._mlflow.entities.Metric, int(1000 * time.time())
        batch = [metric(_key(name), v, now, metrics["round"]) for name, v in metrics.items()]
        self._client.log_batch(self._run_id, batch, synchronous=True)

    def close(self, status: Status) -> None:
        spelt = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
        self._client.set_terminated(self._run_id, spelt[status])


def _key(name: str) -> str:
    """MLflow refuses most signs."""
    return re.sub(r"[^\w\-. ]", "_", name)[:250]


STORES: dict[str, type[TensorBoard | Mlflow]] = {"tensorboard": TensorBoard, "mlflow": Mlflow}


def require_stores(plan: Plan) -> None:
    """Names a missing extra before any folder is made."""
    for name in plan.run.log_to or ():
        STORES[name](plan, RunFolder(Path()))
