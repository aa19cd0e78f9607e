"""These checks refuse what the guarantee cannot cover in a user's code and rows.

The run file's own settings are checked earlier, by `config.compatibility`.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dsbo_node.common.errors import SettingError
from dsbo_node.data.agent_data import DataWithInfo, Rows
from dsbo_node.data.global_rng_seeding import seeded
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.start.setup import Setup
from dsbo_node.problems.problem import defines
from dsbo_node.problems.user_code import user_code


class NotCoveredError(SettingError):
    """The run has something that `privacy` does not cover. `what` names it, and then the fix."""

    def __init__(self, what: str) -> None:
        super().__init__("privacy", f"it does not cover {what}")


def require_covered_rows(data: DataWithInfo) -> None:
    """Refuse rows from a problem's own `load` unless they are dense tensors."""
    if data.info.lazy:
        raise NotCoveredError("a Dataset, whose rows load lazily; give tensors")
    if any(tensor.layout != torch.strided for tensor in data.train):
        raise NotCoveredError("sparse rows; give dense tensors")


def require_covered_problem(setup: Setup) -> None:
    """Refuse a problem in which one row could act on more than its own clipped gradient."""
    if setup.x.per_row:
        raise NotCoveredError(f"the per_row variable '{setup.x.per_row[0]}'; use a local one")
    if defines(setup.problem, "augment_training_batch"):
        raise NotCoveredError(
            "`augment_training_batch`, which may mix rows; augment inside `lower`"
        )
    for module in _list_modules(setup):
        is_norm = isinstance(module, _BatchNorm) or getattr(module, "track_running_stats", False)
        if is_norm and (module.training or not module.track_running_stats):
            raise NotCoveredError(
                f"{type(module).__name__}, which mixes rows; use LayerNorm or GroupNorm"
            )
    if setup.run.problem.names_code:
        _require_no_memory(setup)


def _list_modules(setup: Setup) -> list[nn.Module]:
    return [module for module, _ in (*setup.x.modules(), *setup.y.modules())]


def _require_no_memory(setup: Setup) -> None:
    """Refuse code that keeps something of its inputs between two calls.

    What it keeps of one row would reach other rows' gradients, or the result, unclipped. So the
    losses are called on two batches of made-up rows, and must leave the same state behind.
    """
    owners = [setup.problem, *_list_modules(setup)]
    states = []
    for value in (0, 1):
        _call_losses(setup, setup.call.form.batch(_make_up_rows(setup.train.example, value)))
        states.append([_summarize_state(owner) for owner in owners])
    for owner, before, after in zip(owners, *states, strict=True):
        if changed := [name for name in after if before.get(name) != after[name]]:
            raise NotCoveredError(
                f"{type(owner).__name__}, which keeps something of its inputs in `{changed[0]}`; "
                "remove it, or make it keep nothing between calls"
            )


def _make_up_rows(like: Rows, value: int) -> Rows:
    """Return two rows of the same shapes and types, filled with the value."""
    rows = []
    for position, tensor in enumerate(like):
        # Whole numbers after the features are classes or sources, of which there may be only one.
        is_label = position > 0 and not tensor.is_floating_point()
        rows.append(tensor.new_full((2, *tensor.shape[1:]), 0 if is_label else value))
    return tuple(rows)


def _call_losses(setup: Setup, batch: Any) -> None:
    problem = setup.problem
    x, y = setup.start.x[0], setup.start.y[0]
    with user_code(), torch.no_grad(), seeded(0):
        setup.call.wrap_for_flat_vectors(lambda x, y: problem.lower(x, y, batch))(x, y)
        with setup.x.evaluating(), setup.y.evaluating():
            setup.call.wrap_for_flat_vectors(lambda x, y: problem.upper(x, y, batch))(x, y)


def _summarize_state(owner: object) -> dict[str, object]:
    """Summarise the attributes and buffers that could hold a row. A count of calls cannot."""
    buffers = dict(owner.named_buffers(recurse=False)) if isinstance(owner, nn.Module) else {}
    state: dict[str, object] = {}
    for name, value in (vars(owner) | buffers).items():
        if isinstance(value, Tensor):
            state[name] = checksum([value])
        elif isinstance(value, np.ndarray | np.floating | float):
            state[name] = np.asarray(value).tobytes()
        elif isinstance(value, list | dict | deque):
            state[name] = len(value)
    return state
