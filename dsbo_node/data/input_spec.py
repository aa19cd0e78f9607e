"""A result describes its model's inputs, so that the model can be rebuilt without any rows."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from dsbo_node.config.task import Task
from dsbo_node.data.event_rates import EventRates


class PretrainedRecord(TypedDict):
    """This says which pretrained model has prepared the features, beyond its weights.

    Attributes:
        commit: Its commit on the Hugging Face Hub, or None for a folder.
        rules: A checksum of how it cuts texts into tokens.
    """

    commit: str | None
    rules: int


class InputSpec(TypedDict):
    """This describes the rows that a model takes. Results and checkpoints store it as JSON.

    The optional keys stand only where they apply.

    Attributes:
        classes: The names of the classes.
        classifies: Whether the targets are classes, with or without names.
        features: The names of the features.
        tensors: The dtype, and then the shape, of each part of a row.
        divisor: What the stored features were divided by.
        schema: A table's preprocessing.
        sources: The names of the sources.
        class_counts: The number of training rows of each class.
        held_out: The seed and the counts that decide which rows are held out.
        keys: The keys of a batch that is a dict.
        dataset: Whether `load` gave Datasets.
        sparse: The positions of the sparse parts of a row.
        base: The result of `compute_base_checksum`.
        pretrained: What else is known of a pretrained model.
        basis: The `Basis` whose functions the model takes in place of the `features`.
    """

    classes: Sequence[str] | None
    classifies: bool
    features: Sequence[str] | None
    tensors: list[list[Any]]
    divisor: float
    schema: dict[str, Any] | None
    sources: NotRequired[Sequence[str]]
    class_counts: NotRequired[Sequence[int]]
    held_out: NotRequired[list[int]]
    keys: NotRequired[Sequence[str]]
    dataset: NotRequired[bool]
    sparse: NotRequired[list[int]]
    base: NotRequired[int]
    pretrained: NotRequired[PretrainedRecord]
    basis: NotRequired[dict[str, Any]]


def get_target_scaling(spec: InputSpec) -> tuple[float, float]:
    """Return the shift and the scale by which a table's numeric target was standardised."""
    target = (spec["schema"] or {}).get("target", {})
    return target.get("shift", 0.0), target.get("scale", 1.0)


def get_pretrained_rules(spec: InputSpec) -> int | None:
    return spec["pretrained"]["rules"] if "pretrained" in spec else None


def get_task(spec: InputSpec) -> Task:
    """Return what the model predicts. A user's own rows are classes, or else a regression."""
    if rates := EventRates.from_schema(spec["schema"]):
        return rates.task
    return "classification" if spec["classifies"] else "regression"
