"""These functions make an `InputSpec` of a run's rows, and blank rows from one."""

import torch

from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import BatchFormat, Data, DataInfo, DataWithInfo, Rows
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.input_spec import InputSpec
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.summaries.rows import RowCounts


def compute_base_checksum(of_inputs: int | None, *layouts: VariableLayout) -> int | None:
    """Return a checksum of all that is pretrained, and so is not in a result.

    `of_inputs` is the checksum of a network that has prepared the features, if one has.
    """
    frozen = [tensor for layout in layouts for tensor in layout.pretrained()]
    return checksum(frozen, of_inputs or 0) if frozen else of_inputs


def describe_inputs(
    data: DataWithInfo, example: Rows, run: Run, *layouts: VariableLayout
) -> InputSpec:
    """Describe one agent's rows. The result is the same at every agent."""
    info = data.info
    spec = InputSpec(
        classes=data.classes,
        classifies=bool(data.classes) or not example[-1].is_floating_point(),
        features=data.features,
        tensors=[[str(part.dtype).removeprefix("torch."), *part.shape[1:]] for part in example],
        divisor=info.divisor,
        schema=info.schema,
    )
    if run.problem.needs_trusted_rows:
        spec["sources"] = info.sources
        spec["class_counts"] = info.row_counts.by_class
    if info.row_counts.holdout:
        spec["held_out"] = [run.seed, info.row_counts.train, info.row_counts.holdout]
    if info.basis:
        spec["basis"] = info.basis.to_json()
    if info.form.keys:
        spec["keys"] = info.form.keys
    if info.lazy and info.as_given:
        spec["dataset"] = True
    if sparse := [position for position, tensor in enumerate(example) if tensor.is_sparse]:
        spec["sparse"] = sparse
    base = compute_base_checksum(info.base, *layouts)
    if base is not None:
        spec["base"] = base
    if info.pretrained:
        spec["pretrained"] = info.pretrained
    return spec


def make_blank_data(spec: InputSpec, device: str = "cpu") -> Data:
    """Return two rows of zeros like the run's, for `init` where the real ones are not at hand."""
    tensors = []
    for position, (dtype, *shape) in enumerate(spec["tensors"]):
        zeros = torch.zeros(2, *shape, dtype=getattr(torch, dtype), device=device)
        tensors.append(zeros.to_sparse() if position in spec.get("sparse", ()) else zeros)
    form = BatchFormat(tuple(spec.get("keys", ())))
    split = form.batch(tuple(tensors))
    if spec.get("dataset"):
        split = [form.batch(row) for row in zip(*tensors, strict=True)]

    classes = tuple(spec["classes"] or ())
    features = tuple(spec["features"] or ())
    by_class = spec.get("class_counts", [1] * len(classes))
    info = DataInfo(
        unchecked={},
        schema=spec["schema"],
        row_counts=RowCounts(agents=1, train=2, val=2, by_class=tuple(by_class)),
        sources=tuple(spec.get("sources", ())),
        basis=Basis.from_json(spec["basis"]) if "basis" in spec else None,
    )
    return DataWithInfo(split, split, split, classes or None, features or None, info)
