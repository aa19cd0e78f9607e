"""What an agent is and what it holds."""

from dataclasses import dataclass

from torch import Tensor

Rows = tuple[Tensor, ...]


@dataclass(frozen=True)
class Agent:
    """Agent number `index` (from 0) of `count`, called `name` in the topology."""

    index: int
    count: int
    name: str


@dataclass(frozen=True)
class Data:
    """One agent's rows. Each split is a tuple of tensors, rows first: features, ..., target.

    `classes` names the labels 0, 1, ... of a classification task.
    """

    train: Rows
    val: Rows
    test: Rows | None = None
    classes: tuple[str, ...] | None = None
