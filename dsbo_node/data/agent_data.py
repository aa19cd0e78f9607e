"""These types describe an agent, the rows that it holds, and what is known about those rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.devices import to_device_non_blocking
from dsbo_node.common.size_limits import require_dense_targets_fit
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.earlier_splits import SplitRecord
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.input_spec import PretrainedRecord
from dsbo_node.data.sparse_tensors import slice_rows
from dsbo_node.summaries.rows import RowCounts

_TARGET_KEYS = ("labels", "label", "target", "y")

# Each of these tensors has the rows on its first axis. The features are first, and the target last.
Rows = tuple[Tensor, ...]
# By split, this has the number of a site's rows and bytes that stand for their content.
SplitContents = Mapping[str, tuple[int, Iterable[memoryview]]]


@dataclass(frozen=True)
class Agent:
    """An agent is one participant in a run. `Problem.load` is told which one it loads rows for.

    Attributes:
        index: The agent's number, counted from 0.
        count: The number of agents in the run.
        name: The name of the agent's node in the topology.
    """

    index: int
    count: int
    name: str


@dataclass(frozen=True)
class Data:
    """This holds one agent's rows. `Problem.load` returns it, and `Problem.init` receives it.

    Each split is a tuple of tensors, (features, ..., target), with the rows on the first axis. A
    split may also be a dict of tensors, or a map-style Dataset whose rows are tuples or dicts.

    Attributes:
        train: The rows for `Problem.lower`.
        val: The rows for `Problem.upper`.
        test: Rows that are only scored, if there are any.
        classes: The names of the labels 0, 1, ... of a classification task.
        features: The names of the features' columns.
        ids: A name for each training row, by which the user can find the row again.
    """

    train: Any
    val: Any
    test: Any = None
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    ids: Any = field(default=None, kw_only=True)


@dataclass(frozen=True)
class BatchFormat:
    """This converts between the tuples in which rows are stored and the batches a problem expects.

    Attributes:
        keys: The keys of a batch if `Problem.load` gave dicts, with the target's key last. If
            there are none, a batch is a tuple.
    """

    keys: tuple[str, ...] = ()

    @classmethod
    def of(cls, batch: Any) -> "BatchFormat":
        """Return the form of an example batch."""
        if not isinstance(batch, Mapping):
            return cls()
        for target_key in _TARGET_KEYS:
            if target_key in batch:
                other_keys = [key for key in batch if key != target_key]
                return cls((*other_keys, target_key))
        return cls(tuple(batch))

    def batch(self, rows: Rows) -> Any:
        """Return stored rows as the problem's losses expect them."""
        return dict(zip(self.keys, rows, strict=True)) if self.keys else rows

    def features(self, rows: Rows) -> Any:
        """Return what `Problem.predict` gets: one tensor, or a dict if there are several inputs."""
        if len(self.keys) > 2:
            return dict(zip(self.keys[:-1], rows, strict=False))
        return rows[0]

    def rows(self, batch: Any) -> Rows:
        """Return a problem's batch as it is stored."""
        return tuple(batch[key] for key in self.keys) if self.keys else tuple(batch)


@dataclass(frozen=True)
class LazyRowLoaders:
    """This loads rows batch by batch. The tensors that are stored start with the rows' numbers.

    Attributes:
        loaders: For each split, a function from stored rows to loaded rows.
        example: Two loaded rows, which show the shapes and types.
        fingerprint: A quick checksum of a part of the rows, which every checkpoint holds.
        full_checksum: A function that reads every row at its first call, and returns a checksum.
        is_pure: Whether the loaders draw no random numbers, so that they may run at any time.
    """

    loaders: Mapping[str, Callable[[Rows], Rows]]
    example: Rows
    fingerprint: int
    full_checksum: Callable[[], int]
    is_pure: bool = False


@dataclass(frozen=True)
class RowIdentifiers:
    """These let a user find the rows of a split in their file again.

    Attributes:
        numbers: The number of each row in its file, counted from 1.
        ids: An Arrow array of the rows' ids, if the table has an id column.
    """

    numbers: NDArray[np.int64]
    ids: Any = None


@dataclass(frozen=True)
class DataInfo:
    """This is what is known about an agent's rows, beside their values.

    Attributes:
        unchecked: By split, the rows whose labels may be wrong. Those include the training rows.
        true_labels: The training labels as they were before `label_noise` changed them.
        trusted: False if the validation rows are only a random share of the training file.
        divisor: The number by which the stored features were divided.
        schema: A table's preprocessing.
        row_counts: The numbers of rows at all agents together.
        sources: The names of the sources. If there are any, each row's second tensor is the
            number of its source.
        form: The form in which the problem expects its batches.
        lazy: How to load the rows, if they are loaded batch by batch.
        as_given: What `Problem.load` returned, for `init`. It keeps its splits only if they are
            lazy.
        base: The fingerprint of the pretrained network that prepared the features, if one did.
        pretrained: What a result records of that network.
        split_record: Which split each row is in, for a later run that starts from this one.
        groups: By split, a number for each row, which the rows of one group have in common. A
            split is missing if no rows of its file belong together. Each file has its own numbers.
        cell_formats: How the site's training file writes numbers and dates, as JSON.
        basis: The functions of a table's features that batches hold in their place, if any.
    """

    unchecked: Mapping[str, RowIdentifiers]
    true_labels: Tensor | None = None
    trusted: bool = True
    divisor: float = 1.0
    schema: dict[str, Any] | None = None
    row_counts: RowCounts = field(default_factory=RowCounts)
    sources: tuple[str, ...] = ()
    form: BatchFormat = BatchFormat()
    lazy: LazyRowLoaders | None = None
    as_given: Data | None = None
    base: int | None = None
    pretrained: PretrainedRecord | None = None
    split_record: SplitRecord | None = None
    groups: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    cell_formats: dict[str, Any] | None = None
    basis: Basis | None = None

    @property
    def rates(self) -> EventRates | None:
        """The usual rates of events, if the task is counts or survival."""
        return EventRates.from_schema(self.schema)


@dataclass(frozen=True)
class DataWithInfo(Data):
    """This is `Data` as the engine holds it: tuples of tensors, and what is known about them.

    It also has the `holdout` rows, on which neither level of the problem is fitted.
    """

    train: Rows
    val: Rows
    test: Rows | None = None
    info: DataInfo = field(default_factory=lambda: DataInfo({}))
    holdout: Rows | None = None


def number_agents(names: Iterable[str], all_names: Sequence[str]) -> list[Agent]:
    """Return the agents with these names, numbered by their places in `all_names`."""
    index_by_name = {name: index for index, name in enumerate(all_names)}
    return [Agent(index_by_name[name], len(all_names), name) for name in names]


def move_rows_to_device(rows: Rows, device: str | torch.device) -> Rows:
    """Return the rows on the device, with floats of the run's type and sparse tensors as COO."""
    tensors = []
    for tensor in rows:
        dtype = torch.get_default_dtype() if tensor.is_floating_point() else None
        moved = to_device_non_blocking(tensor.detach().to(dtype=dtype), device)
        if moved.layout != torch.strided:
            moved = moved.to_sparse_coo().coalesce()
        tensors.append(moved)
    if len(tensors) > 1 and tensors[-1].is_sparse:  # The metrics need dense targets.
        require_dense_targets_fit(tensors[-1].numel())
        tensors[-1] = tensors[-1].to_dense()
    return tuple(tensors)


def prepare_for_init(data: Data) -> Data:
    """Return the data in the form that `Problem.init` is promised."""
    info = get_data_info(data)
    if info.lazy:
        example = info.lazy.example
        return info.as_given or replace(data, train=example, val=example, test=example)
    return replace(
        info.as_given or data,
        train=info.form.batch(data.train),
        val=info.form.batch(data.val),
        test=info.form.batch(data.test),
    )


def make_empty_split(like: Rows) -> Rows:
    """Return a split without rows, whose tensors have the types and widths of those in `like`."""
    return tuple(slice_rows(tensor, 0, 0) for tensor in like)


def with_data_info(data: Data) -> DataWithInfo:
    """Return the data as `DataWithInfo`. Plain `Data` gets its training rows numbered from 1."""
    if isinstance(data, DataWithInfo):
        return data
    row_numbers = np.arange(len(data.train[0])) + 1
    return DataWithInfo(
        train=data.train,
        val=data.val,
        test=data.test,
        classes=data.classes,
        features=data.features,
        info=DataInfo(unchecked={"train": RowIdentifiers(row_numbers)}),
    )


def get_data_info(data: Data) -> DataInfo:
    """Return what is known about the rows, which is little for plain `Data`."""
    return with_data_info(data).info
