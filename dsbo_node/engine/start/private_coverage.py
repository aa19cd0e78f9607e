"""What `privacy` cannot cover in a user's code. The run file's own settings are checked earlier."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dsbo_node.data.rows import Data, origin_of
from dsbo_node.data.seeding import seeded
from dsbo_node.data.sparse import stored
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.start.setup import Setup
from dsbo_node.errors import SettingError
from dsbo_node.problems.problem import defines
from dsbo_node.problems.user_code import user_code


def require_plain_rows(loaded: Sequence[Data]) -> None:
    for data in loaded:
        if origin_of(data).lazy:
            raise _uncovered("a Dataset, whose rows load lazily; give tensors")
        if any(tensor.layout != torch.strided for tensor in data.train):
            raise _uncovered("sparse rows; give dense tensors")


def require_covered(setup: Setup) -> None:
    if setup.x.per_row:
        raise _uncovered(f"the per_row variable '{setup.x.per_row[0]}'; use a local one")
    if defines(setup.problem, "augment_training_batch"):
        raise _uncovered("`augment_training_batch`, which may mix rows; augment inside `lower`")
    for module, _ in (*setup.x.modules(), *setup.y.modules()):
        is_norm = isinstance(module, _BatchNorm) or getattr(module, "track_running_stats", False)
        if is_norm and (module.training or not module.track_running_stats):
            raise _uncovered(
                f"{type(module).__name__}, which mixes rows; use LayerNorm or GroupNorm"
            )
    if setup.run.problem.names_code:
        _require_no_memory(setup)


def _require_no_memory(setup: Setup) -> None:
    """What the code keeps of one row would reach other rows' gradients, or the result, unclipped.

    So the losses are called on two batches of made-up rows, and must leave the same state behind.
    """
    owners = [setup.problem, *(module for module, _ in (*setup.x.modules(), *setup.y.modules()))]
    states = []
    for value in (0, 1):
        # Whole numbers after the features are classes or sources, of which there may be only one.
        rows = tuple(
            tensor.new_full((2, *tensor.shape[1:]), value * (not at or tensor.is_floating_point()))
            for at, tensor in enumerate(setup.train.rows_of(0))
        )
        _call_losses(setup, setup.call.form.batch(rows))
        states.append([_state_of(owner) for owner in owners])
    for owner, before, after in zip(owners, *states, strict=True):
        if changed := [name for name in after if before.get(name) != after[name]]:
            raise _uncovered(
                f"{type(owner).__name__}, which keeps something of its inputs in `{changed[0]}`; "
                "remove it, or make it keep nothing between calls"
            )


def _call_losses(setup: Setup, batch: Any) -> None:
    problem, x, y = setup.problem, setup.start.x[0], setup.start.y[0]
    with user_code(), torch.no_grad(), seeded(0):
        setup.call.of_flat(lambda x, y: problem.lower(x, y, batch))(x, y)
        with setup.x.evaluating(), setup.y.evaluating():
            setup.call.of_flat(lambda x, y: problem.upper(x, y, batch))(x, y)


def _state_of(owner: object) -> dict[str, object]:
    """Summarise the attributes and buffers that could hold a row. A count of calls cannot."""
    buffers = dict(owner.named_buffers(recurse=False)) if isinstance(owner, nn.Module) else {}
    state: dict[str, object] = {}
    for name, value in (vars(owner) | buffers).items():
        if isinstance(value, Tensor):
            state[name] = checksum(stored(value))
        elif isinstance(value, np.ndarray | np.floating | float):
            state[name] = np.asarray(value).tobytes()
        elif isinstance(value, list | dict | deque):
            state[name] = len(value)
    return state


def _uncovered(what: str) -> SettingError:
    return SettingError("privacy", f"it does not cover {what}")
