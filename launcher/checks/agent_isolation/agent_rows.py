"""This module selects one agent's rows from nested tensors, and compares them up to rounding."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.problems.oracles.base import Batch

TOLERANCE_ULPS = 100  # This is in units in the last place of a tensor's largest entry.


@dataclass(frozen=True)
class AgentRowSelector:
    """This picks the row of `agent` from every tensor in a value, or all rows if that is None.

    A tensor whose first axis does not have the length `agent_count` is left whole.
    """

    agent: int | None
    agent_count: int

    def select(self, value: Any) -> Any:
        """Return the value with only this agent's row of each tensor."""
        return _map_tensors(value, self._select_row)

    def broadcast(self, value: Any) -> Any:
        """Return a read-only copy in which all rows are this agent's, in the memory of one row."""

        def broadcast_row(tensor: Tensor) -> Tensor:
            return _copy_tensor(self._select_row(tensor)).expand_as(tensor)

        return _map_tensors(value, broadcast_row)

    def repeat(self, value: Any) -> Any:
        """Return a copy in which all rows are this agent's, and which may be written to."""
        return copy_tensors(self.broadcast(value))

    def _select_row(self, tensor: Tensor) -> Tensor:
        has_agent_axis = tensor.dim() > 0 and len(tensor) == self.agent_count
        if self.agent is None or not has_agent_axis:
            return tensor
        return tensor[self.agent, None]


def copy_tensors(value: Any) -> Any:
    """Return the value with a contiguous copy of each tensor.

    The algorithm and its shadows must get one layout in memory, since that decides how sums round.
    """
    return _map_tensors(value, _copy_tensor)


def flatten(value: Any) -> Iterator[Any]:
    """Yield the leaves of nested dataclasses, mappings, lists and tuples."""
    if isinstance(value, Batch):
        yield value.draw  # The draw identifies a batch.
    elif is_dataclass(value):
        for field in fields(value):
            yield from flatten(getattr(value, field.name))
    elif isinstance(value, Mapping):
        yield from flatten(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from flatten(item)
    else:
        yield value


def are_close(first: Any, second: Any) -> bool:
    """Compare nested values up to rounding, by which even values that all agents share differ."""
    first_leaves = list(flatten(first))
    second_leaves = list(flatten(second))
    if len(first_leaves) != len(second_leaves):
        return False
    return all(map(_are_leaves_close, first_leaves, second_leaves))


def _are_leaves_close(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _are_tensors_close(a, b)
    if isinstance(a, float) and isinstance(b, float):
        tolerance = TOLERANCE_ULPS * torch.finfo().eps
        return math.isclose(a, b, rel_tol=tolerance) or (math.isnan(a) and math.isnan(b))
    if type(a) is not type(b):
        return False
    if isinstance(a, int | str):
        return bool(a == b)
    return True  # Other objects, such as functions, cannot be compared between instances.


def _are_tensors_close(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if torch.equal(a, b):
        return True
    if not a.is_floating_point():
        return False
    largest = float(a.nan_to_num(nan=0, posinf=0, neginf=0).abs().max())
    tolerance = TOLERANCE_ULPS * torch.finfo(a.dtype).eps * largest
    return torch.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True)


def _copy_tensor(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: _map_tensors(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_tensors(item, function) for item in value]
    if isinstance(value, tuple):
        return tuple(_map_tensors(item, function) for item in value)
    return value
