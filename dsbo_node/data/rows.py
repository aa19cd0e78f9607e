"""What an agent is and what it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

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
class Origin:
    """Where an agent's training rows came from."""

    numbers: NDArray[np.int64]  # each one's row in its file, from 1
    ids: Any = None  # an Arrow array, if the table has an id column
    true_labels: Tensor | None = None  # before `label_noise`
    trusted: bool = True  # False if the validation rows are a random share of the same file
    divisor: float = 1.0  # what the stored features were divided by
    schema: dict[str, Any] | None = None  # a table's preprocessing
    all_val_rows: int = 0  # of a table, over all agents


@dataclass(frozen=True)
class SourcedData(Data):
    origin: Origin = field(default_factory=lambda: Origin(np.arange(0)))


def origin_of(data: Data) -> Origin:
    if isinstance(data, SourcedData):
        return data.origin
    return Origin(np.arange(len(data.train[0])) + 1)
