"""This module gives an ONNX graph its outputs: `prediction`, and for classes `probabilities`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsbo_node.data.input_spec import InputSpec


def replace_graph_outputs(
    onnx: Any, graph: Any, input_spec: InputSpec, prefix: str, value_names: Sequence[str]
) -> None:
    """Replace the traced outputs by named ones. New values inside the graph begin with `prefix`.

    `value_names` are the names of the traced outputs of a model without classes.
    """
    helper = onnx.helper
    traced_outputs = list(graph.output)
    del graph.output[:]
    input_names = {graph_input.name for graph_input in graph.input}

    def add_output(name: str, operator: str, inputs: list[str], value_type: Any) -> None:
        if name in input_names:  # One of the user's columns has this name.
            name += "_"
        graph.node.append(helper.make_node(operator, inputs, [name]))
        graph.output.append(helper.make_value_info(name, value_type))

    if not input_spec["classifies"]:
        for name, traced in zip(value_names, traced_outputs, strict=True):
            add_output(name, "Identity", [traced.name], traced.type)
        return
    (traced,) = traced_outputs
    _, *target_shape = input_spec["tensors"][-1]
    if target_shape:  # A row has several labels, so there is no single class to name.
        add_output("scores", "Identity", [traced.name], traced.type)
        return

    add_output("probabilities", "Identity", [traced.name], traced.type)
    class_count = traced.type.tensor_type.shape.dim[1].dim_value
    names = [str(name) for name in input_spec["classes"] or range(class_count)]
    class_names = f"{prefix}classes"
    best_class = f"{prefix}best"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(names, object), class_names))
    graph.node.append(helper.make_node("ArgMax", [traced.name], [best_class], axis=1, keepdims=0))
    text_type = helper.make_tensor_type_proto(onnx.TensorProto.STRING, ["rows"])
    add_output("prediction", "Gather", [class_names, best_class], text_type)
