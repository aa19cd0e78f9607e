"""This module logs settings and evaluations to MLflow, for `log_to: mlflow`."""

import os
import re
import time
from urllib.parse import urlsplit

from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder, Status
from dsbo_node.run_directory.metrics_file import Metrics

_MLFLOW_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class MlflowStore:
    """This `MetricsStore` is one MLflow run, whose id is kept in mlflow.json for resuming.

    MLflow's own environment variables name the server and the experiment, so that no secret needs
    to be in a run file.
    """

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = import_extra("mlflow", "mlflow", "log_to: mlflow")
        self._plan = plan
        self._folder = folder
        self._run_id_file = folder.path / "mlflow.json"
        scheme = urlsplit(self._mlflow.get_tracking_uri()).scheme
        self.is_remote = scheme not in ("", "file", "sqlite")

    def open(self) -> set[int]:
        self._client = self._mlflow.MlflowClient()
        self._run_id = self._find_earlier_run() or self._create_run()
        self._client.update_run(self._run_id, status="RUNNING")
        self._log_missing_settings()
        return {metric.step for metric in self._client.get_metric_history(self._run_id, "round")}

    def add(self, metrics: Metrics) -> None:
        milliseconds = int(1000 * time.time())
        batch = [
            self._mlflow.entities.Metric(
                key=_to_mlflow_key(name), value=value, timestamp=milliseconds, step=metrics["round"]
            )
            for name, value in metrics.items()
        ]
        self._client.log_batch(self._run_id, batch, synchronous=True)

    def close(self, status: Status) -> None:
        self._client.set_terminated(self._run_id, _MLFLOW_STATUSES[status])

    def _find_earlier_run(self) -> str | None:
        """Return the id in mlflow.json, unless the server lacks that run or it was deleted."""
        stored = read_json(self._run_id_file)
        if not stored:
            return None
        try:
            info = self._client.get_run(stored["run_id"]).info
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return str(info.run_id) if info.lifecycle_stage == "active" else None

    def _create_run(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "dsbo")
        if experiment := self._client.get_experiment_by_name(name):
            experiment_id = experiment.experiment_id
        else:
            experiment_id = self._client.create_experiment(name)
        run = self._client.create_run(experiment_id, run_name=self._folder.path.resolve().name)
        write_json(self._run_id_file, {"run_id": run.info.run_id})
        return str(run.info.run_id)

    def _log_missing_settings(self) -> None:
        """Log the settings as params. An earlier run lacks them if it was killed at its start."""
        logged = self._client.get_run(self._run_id).data.params
        settings = {_to_mlflow_key(key): str(value) for key, value in self._plan.identity().items()}
        params = [
            self._mlflow.entities.Param(key, value)
            for key, value in settings.items()
            if key not in logged
        ]
        self._client.log_batch(self._run_id, params=params)


def _to_mlflow_key(name: str) -> str:
    """Replace the characters that MLflow refuses in a key, and keep to its limit of length."""
    return re.sub(r"[^\w\-. ]", "_", name)[:250]
