"""This module logs evaluations to TensorBoard, for `log_to: tensorboard`."""

import time
from typing import Any

from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder, Status
from dsbo_node.run_directory.metrics_file import Metrics


class TensorBoardStore:
    """This `MetricsStore` writes event files into the run directory's `tensorboard` folder."""

    is_remote = False

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._path = folder.path / "tensorboard"
        self._events = _import_submodule("compat.proto.event_pb2")
        self._loaders = _import_submodule("backend.event_processing.event_file_loader")
        self._writers = _import_submodule("summary.writer.event_file_writer")

    def open(self) -> set[int]:
        earlier_files = list(self._path.glob("*tfevents*"))
        self._writer = self._writers.EventFileWriter(str(self._path))
        rounds = set()
        for file in earlier_files:
            for event in self._loaders.LegacyEventFileLoader(str(file)).Load():
                if event.summary.value:
                    rounds.add(event.step)
        return rounds

    def add(self, metrics: Metrics) -> None:
        event = self._events.Event(wall_time=time.time(), step=metrics["round"])
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._writer.add_event(event)
        self._writer.flush()

    def close(self, status: Status) -> None:
        self._writer.close()


def _import_submodule(name: str) -> Any:
    return import_extra(f"tensorboard.{name}", "tensorboard", "log_to: tensorboard")
