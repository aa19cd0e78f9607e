"""What a result records of its rows, so that its model can be rebuilt without them."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import torch

from dsbo_node.config.run import Run
from dsbo_node.data.rows import (
    BatchForm,
    Data,
    Origin,
    Rows,
    SourcedData,
    origin_of,
)
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.summaries.rows import RowCounts


class Description(TypedDict):
    """Stored as JSON in results and checkpoints. The optional keys stand only where they apply."""

    classes: Sequence[str] | None
    classifies: bool
    features: Sequence[str] | None
    tensors: list[list[Any]]  # the dtype, and then the shape, of each part of a row
    divisor: float
    schema: dict[str, Any] | None  # a table's preprocessing
    sources: NotRequired[Sequence[str]]
    class_counts: NotRequired[Sequence[int]]
    held_out: NotRequired[list[int]]  # the seed and counts that decide which rows are held out
    keys: NotRequired[Sequence[str]]  # of a batch that is a dict
    dataset: NotRequired[bool]  # `load` gave Datasets
    sparse: NotRequired[list[int]]  # the positions of the sparse parts of a row
    base: NotRequired[int]  # see `base_checksum`


def base_checksum(of_inputs: int | None, *layouts: VariableLayout) -> int | None:
    """Of all that is pretrained, and so not in a result."""
    frozen = [tensor for layout in layouts for tensor in layout.pretrained()]
    return checksum(frozen, of_inputs or 0) if frozen else of_inputs


def describe(data: Data, example: Rows, run: Run, *layouts: VariableLayout) -> Description:
    """It is the same at every agent."""
    origin = origin_of(data)
    description = Description(
        classes=data.classes,
        classifies=bool(data.classes) or not example[-1].is_floating_point(),
        features=data.features,
        tensors=[[str(t.dtype).removeprefix("torch."), *t.shape[1:]] for t in example],
        divisor=origin.divisor,
        schema=origin.schema,
    )
    if run.problem.needs_trusted_rows:
        description["sources"] = origin.sources
        description["class_counts"] = origin.census.by_class
    if origin.census.holdout:
        description["held_out"] = [run.seed, origin.census.train, origin.census.holdout]
    if origin.form.keys:
        description["keys"] = origin.form.keys
    if origin.lazy and origin.as_given:
        description["dataset"] = True
    if sparse := [position for position, tensor in enumerate(example) if tensor.is_sparse]:
        description["sparse"] = sparse
    if (base := base_checksum(origin.base, *layouts)) is not None:
        description["base"] = base
    return description


def blank_data(description: Description) -> Data:
    """Two rows of zeros like the run's, for `init` where the real ones are not at hand."""
    rows = tuple(
        torch.zeros(2, *shape, dtype=getattr(torch, dtype))
        for dtype, *shape in description["tensors"]
    )
    rows = tuple(
        t.to_sparse() if i in description.get("sparse", ()) else t for i, t in enumerate(rows)
    )
    classes = tuple(description["classes"] or ()) or None
    names = tuple(description["features"] or ()) or None
    by_class = description.get("class_counts", [1] * len(classes or ()))
    census = RowCounts(agents=1, train=2, val=2, by_class=tuple(by_class))
    sources = tuple(description.get("sources", ()))
    origin = Origin({}, schema=description["schema"], census=census, sources=sources)
    form = BatchForm(tuple(description.get("keys", ())))
    split = form.batch(rows)
    if description.get("dataset"):
        split = [form.batch(row) for row in zip(*rows, strict=True)]
    return SourcedData(split, split, split, classes, names, origin)
