"""This module exports a model together with its preprocessing as one ONNX graph.

torch exports everything that works on numbers, in `onnx_tracing` and `onnx_encoding`. It has no
tensors of text, so `onnx_inputs` writes the nodes that turn a column's text into one-hot features
and apply a site's `onnx_columns`, and puts them in front. `onnx_outputs` appends those that name
the predicted class.

The onnx package is optional, so the functions that need it are given the module as an argument.
"""

import json
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.config.table_files import Dialect
from launcher.prediction.event_predictions import list_event_outputs, parse_survival_times
from launcher.prediction.onnx_columns import list_input_columns
from launcher.prediction.onnx_inputs import replace_graph_inputs
from launcher.prediction.onnx_outputs import replace_graph_outputs
from launcher.prediction.onnx_tracing import trace_model
from launcher.prediction.trained_model import TrainedModel

# Every name inside the graph begins with this, so that none can clash with a column's name.
_INTERNAL_PREFIX = "dsbo/"
# This is the version of the file format that came with the operators' version, in onnxruntime 1.17.
IR_VERSION = 9


def export_to_onnx(model: TrainedModel, dialect: Dialect, at: Any = None) -> bytes:
    """Return the content of an ONNX file that predicts from columns in this dialect.

    A survival model also gets an output for each of the times `at`.
    """
    times = parse_survival_times(at, model.rates)
    onnx = import_extra("onnx", "onnx", "an ONNX file")
    import_extra("onnxscript", "onnx", "an ONNX file")
    if model.table_settings.media:
        raise InputError(
            "ONNX cannot hold the reading of text or images; use result.module(), or with lora "
            "export the adapters to a folder"
        )
    encoder = model.encoder
    fields = list(encoder.columns) if encoder else []
    exposure = encoder.duration if encoder and encoder.task == "counts" else None
    if encoder and encoder.indexed and (fields or exposure):
        raise InputError("ONNX takes either named columns or indexed ones, and this model has both")
    with model.inference_context():
        traced = trace_model(
            model,
            [field for field in fields if field.feature_names],
            has_exposure=bool(exposure),
            times=times,
        )
    if exposure:
        fields.append(exposure)
    exported = onnx.compose.add_prefix(traced, _INTERNAL_PREFIX)
    columns = list_input_columns(fields, dialect)
    replace_graph_inputs(onnx, exported.graph, columns, has_exposure=bool(exposure))
    value_names = list_event_outputs(bool(exposure), times) if model.rates else ["prediction"]
    replace_graph_outputs(onnx, exported.graph, model.input_spec, _INTERNAL_PREFIX, value_names)
    onnx.helper.set_model_props(exported, {"classes": json.dumps(model.input_spec["classes"])})
    _convert_to_oldest_format(exported)
    content: bytes = exported.SerializeToString()
    return content


def _convert_to_oldest_format(exported: Any) -> None:
    """Let the model have `IR_VERSION`, since a runtime refuses a format that is newer than itself.

    Of the later formats, torch uses only the notes on each part, which quote the exporter's paths.
    """
    exported.ir_version = IR_VERSION
    graph = exported.graph
    for part in (graph, *graph.node, *graph.initializer, *graph.value_info):
        part.ClearField("metadata_props")
