"""What an agent is and what it holds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.earlier_splits import SplitRecord
from dsbo_node.data.sparse import row_range
from dsbo_node.limits import require_dense_targets_fit
from dsbo_node.summaries.rows import RowCounts

_TARGET_KEYS = ("labels", "label", "target", "y")

Rows = tuple[Tensor, ...]
# By split, this has the number of a site's rows and bytes that stand for their content.
SplitContents = Mapping[str, tuple[int, Iterable[memoryview]]]


@dataclass(frozen=True)
class Agent:
    """Agent number `index` (from 0) of `count`, called `name` in the topology."""

    index: int
    count: int
    name: str


@dataclass(frozen=True)
class Data:
    """One agent's rows. Each split is a tuple of tensors, rows first: features, ..., target.

    It may also be a dict of tensors, or a map-style Dataset whose rows are tuples or dicts.
    `classes` names the labels 0, 1, ... of a classification task, `features` the columns, and
    `ids` the training rows.
    """

    train: Any
    val: Any
    test: Any = None
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    ids: Any = field(default=None, kw_only=True)


@dataclass(frozen=True)
class BatchForm:
    """Rows are stored as tuples. A problem whose `load` gave dicts gets dicts with these keys."""

    keys: tuple[str, ...] = ()  # the target's comes last

    @classmethod
    def of(cls, batch: Any) -> "BatchForm":
        if not isinstance(batch, Mapping):
            return cls()
        target = next((key for key in _TARGET_KEYS if key in batch), None)
        return cls(tuple(sorted(batch, key=lambda key: key == target)))

    def batch(self, rows: Rows) -> Any:
        return dict(zip(self.keys, rows, strict=True)) if self.keys else rows

    def features(self, rows: Rows) -> Any:
        """What `predict` gets."""
        return dict(zip(self.keys[:-1], rows, strict=False)) if len(self.keys) > 2 else rows[0]

    def rows(self, batch: Any) -> Rows:
        return tuple(batch[key] for key in self.keys) if self.keys else tuple(batch)


@dataclass(frozen=True)
class LazyRows:
    """For rows that are loaded batch by batch. What is stored of them starts with their numbers."""

    loaders: Mapping[str, Callable[[Rows], Rows]]  # by split
    example: Rows  # two loaded rows, for their shapes and types
    fingerprint: int  # a quick checksum of a part of the rows, which all checkpoints hold
    full_checksum: Callable[[], int]  # reads every row at its first call


@dataclass(frozen=True)
class RowNames:
    """How a user finds some rows again."""

    numbers: NDArray[np.int64]  # each one's row in its file, from 1
    ids: Any = None  # an Arrow array, if the table has an id column


@dataclass(frozen=True)
class Origin:
    """Where an agent's rows came from."""

    # By split, the rows whose labels nobody vouches for. The training rows are always among them.
    unchecked: Mapping[str, RowNames]
    true_labels: Tensor | None = None  # of the training rows, before `label_noise`
    trusted: bool = True  # False if the validation rows are a random share of the same file
    divisor: float = 1.0  # what the stored features were divided by
    schema: dict[str, Any] | None = None  # a table's preprocessing
    row_counts: RowCounts = field(default_factory=RowCounts)  # of all agents
    sources: tuple[str, ...] = ()  # if any, each row's second tensor is its source's number
    form: BatchForm = BatchForm()
    lazy: LazyRows | None = None
    as_given: Data | None = None  # by `load`, for `init`; it keeps its splits only if they are lazy
    base: int | None = None  # the fingerprint of a pretrained network that prepared the features
    split_record: SplitRecord | None = None  # for a later run that starts from this one


@dataclass(frozen=True)
class SourcedData(Data):
    """From the run file's `data`. Neither level of the problem is fitted on `holdout`."""

    train: Rows
    val: Rows
    test: Rows | None = None
    origin: Origin = field(default_factory=lambda: Origin({}))
    holdout: Rows | None = None


def agents_of(names: Iterable[str], everyone: Sequence[str]) -> list[Agent]:
    place = {name: index for index, name in enumerate(everyone)}
    return [Agent(place[name], len(everyone), name) for name in names]


def placed(rows: Rows, device: str | torch.device) -> Rows:
    """On the device, with floats of the run's type, and sparse tensors in one layout."""
    dtype = torch.get_default_dtype()
    tensors = [t.detach().to(device, dtype if t.is_floating_point() else None) for t in rows]
    tensors = [t if t.layout == torch.strided else t.to_sparse_coo().coalesce() for t in tensors]
    if len(tensors) > 1 and tensors[-1].is_sparse:  # scores are counted on dense targets
        require_dense_targets_fit(tensors[-1].numel())
        tensors[-1] = tensors[-1].to_dense()
    return tuple(tensors)


def for_init(data: Data) -> Data:
    """As a problem's `init` is promised it."""
    origin = origin_of(data)
    if origin.lazy:
        example = origin.lazy.example
        return origin.as_given or replace(data, train=example, val=example, test=example)
    train, val, test = map(origin.form.batch, (data.train, data.val, data.test))
    return replace(origin.as_given or data, train=train, val=val, test=test)


def no_rows(like: Rows) -> Rows:
    return tuple(row_range(tensor, 0, 0) for tensor in like)


def with_origin(data: Data) -> SourcedData:
    if isinstance(data, SourcedData):
        return data
    origin = Origin({"train": RowNames(np.arange(len(data.train[0])) + 1)})
    return SourcedData(data.train, data.val, data.test, data.classes, data.features, origin)


def origin_of(data: Data) -> Origin:
    return with_origin(data).origin
