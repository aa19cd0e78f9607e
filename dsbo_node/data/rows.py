"""What an agent is and what it holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.sparse import row_range

Rows = tuple[Tensor, ...]
Merge = Callable[[Any, Callable[[Any, Any], Any]], Any]  # `Transport.merge`


@dataclass(frozen=True)
class Agent:
    """Agent number `index` (from 0) of `count`, called `name` in the topology."""

    index: int
    count: int
    name: str


@dataclass(frozen=True)
class Data:
    """One agent's rows. Each split is a tuple of tensors, rows first: features, ..., target.

    `classes` names the labels 0, 1, ... of a classification task, and `features` the columns.
    """

    train: Rows
    val: Rows
    test: Rows | None = None
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None


@dataclass(frozen=True)
class RowNames:
    """How a user finds some rows again."""

    numbers: NDArray[np.int64]  # each one's row in its file, from 1
    ids: Any = None  # an Arrow array, if the table has an id column


@dataclass(frozen=True)
class Census:
    """Counts of rows: of some agents, and after an agreement of all."""

    agents: int = 0
    train: int = 0
    val: int = 0
    holdout: int = 0
    by_class: Sequence[int] = ()  # of the training rows
    by_class_but_test: Sequence[int] = ()
    squares: float = 0.0  # the sum over the training features, if they are sparse

    def join(self, other: "Census") -> "Census":
        return Census(
            self.agents + other.agents,
            self.train + other.train,
            self.val + other.val,
            self.holdout + other.holdout,
            [a + b for a, b in zip(self.by_class, other.by_class, strict=True)],
            [a + b for a, b in zip(self.by_class_but_test, other.by_class_but_test, strict=True)],
            self.squares + other.squares,
        )


@dataclass(frozen=True)
class Origin:
    """Where an agent's rows came from."""

    # By split, the rows whose labels nobody vouches for. The training rows are always among them.
    unchecked: Mapping[str, RowNames]
    true_labels: Tensor | None = None  # of the training rows, before `label_noise`
    trusted: bool = True  # False if the validation rows are a random share of the same file
    divisor: float = 1.0  # what the stored features were divided by
    schema: dict[str, Any] | None = None  # a table's preprocessing
    census: Census = Census()  # of all agents
    sources: tuple[str, ...] = ()  # if any, each row's second tensor is its source's number


@dataclass(frozen=True)
class SourcedData(Data):
    """From the run file's `data`. Neither level of the problem is fitted on `holdout`."""

    origin: Origin = field(default_factory=lambda: Origin({}))
    holdout: Rows | None = None


def no_rows(like: Rows) -> Rows:
    return tuple(row_range(tensor, 0, 0) for tensor in like)


def with_origin(data: Data) -> SourcedData:
    if isinstance(data, SourcedData):
        return data
    origin = Origin({"train": RowNames(np.arange(len(data.train[0])) + 1)})
    return SourcedData(data.train, data.val, data.test, data.classes, data.features, origin)


def origin_of(data: Data) -> Origin:
    return with_origin(data).origin
