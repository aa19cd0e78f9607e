"""This module has what both ends of the Control service (`proto/control.proto`) must know."""

from dsbo_node.lifecycle.ending import SavedProgress
from dsbo_node.net.gen import control_pb2
from dsbo_node.run_directory.metrics_file import Metrics

CONTROL_SERVICE = control_pb2.DESCRIPTOR.services_by_name["Control"].full_name


def encode_evaluation(metrics: Metrics) -> control_pb2.Evaluation:
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return control_pb2.Evaluation(round=metrics["round"], metrics=numbers)


def encode_saved_progress(saved: SavedProgress) -> control_pb2.SavedProgress:
    return control_pb2.SavedProgress(
        checkpoint=saved.checkpoint,
        has_result=saved.has_result,
        absent=saved.absent,
        is_outdated=saved.is_outdated,
    )


def decode_saved_progress(saved: control_pb2.SavedProgress) -> SavedProgress:
    return SavedProgress(
        checkpoint=saved.checkpoint if saved.HasField("checkpoint") else None,
        has_result=saved.has_result,
        absent=tuple(saved.absent),
        is_outdated=saved.is_outdated,
    )
