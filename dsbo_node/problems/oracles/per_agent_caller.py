"""A problem's functions are written for one agent. This module runs them for many at once."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.agent_data import BatchFormat, Rows
from dsbo_node.data.counter_rng import RandomStreamId, fold_in, hash_counters
from dsbo_node.data.global_rng_seeding import seed_torch, seeded
from dsbo_node.data.row_stores import MultiAgentRowBlock, add_agent_axis
from dsbo_node.problems.problem import NamedTensors
from dsbo_node.problems.variable_layout import VariableLayout

# Such a function takes one agent's x, y and rows.
AgentFunction = Callable[[Any, Any, Rows], NamedTensors]


class PerAgentCaller:
    """This calls a function of one agent's x, y and rows for every agent of a block.

    It uses `torch.func.vmap`. Once that has failed, it loops over the agents for the rest of the
    run. With an `autocast_dtype`, the function runs under autocast.

    Attributes:
        x: The layout of x.
        y: The layout of y.
        form: The form in which the problem expects its batches.
        vectorised: Whether vmap is still in use.
    """

    def __init__(
        self,
        x: VariableLayout,
        y: VariableLayout,
        agents: Sequence[int],
        seed: int,
        warn: Warn,
        form: BatchFormat,
        autocast_dtype: torch.dtype | None = None,
    ) -> None:
        self.x = x
        self.y = y
        self.form = form
        self.vectorised = True
        self._autocast_dtype = autocast_dtype
        self._dropout_keys = hash_counters(seed, RandomStreamId.MASK, np.array(agents))
        self._augment_keys = hash_counters(seed, RandomStreamId.AUGMENT, np.array(agents))
        self._warn = warn

    def __call__(
        self,
        function: AgentFunction,
        x: NamedTensors,
        y: NamedTensors,
        block: MultiAgentRowBlock,
        draw: int,
    ) -> NamedTensors:
        """Return the function's results with a leading agent axis.

        Calls with the same `draw` see the same random numbers, so y and z share a dropout mask.
        """
        if self._autocast_dtype:
            function = _with_autocast(function, block.rows.device, self._autocast_dtype)

        def call_for_agent(x: NamedTensors, y: NamedTensors, batch: Rows) -> NamedTensors:
            return self.x.call_with_values(
                x, lambda x: self.y.call_with_values(y, lambda y: function(x, y, batch))
            )

        vmap_failure = None
        if self.vectorised and len(block.rows) > 1:
            try:
                results: NamedTensors = torch.func.vmap(call_for_agent)(x, y, block.tensors)
                return results
            except Exception as error:  # If the fault is the problem's, the loop raises it again.
                vmap_failure = str(error).split(". ")[0]
        results = self._loop_over_agents(call_for_agent, x, y, block, draw)
        if vmap_failure:
            self.vectorised = False
            message = (
                f"vmap cannot run this problem, so agents run in a slower loop: {vmap_failure}"
            )
            self._warn(RunWarning(WarningKind.NO_VMAP, message))
        return results

    def select_agents(self, held: NDArray[np.int64]) -> "PerAgentCaller":
        """Return a copy that serves only the agents at these positions."""
        subset = copy(self)
        subset._dropout_keys = self._dropout_keys[held]
        subset._augment_keys = self._augment_keys[held]
        return subset

    def x_views(self, x: Tensor, rows: Tensor | None) -> NamedTensors:
        """Return the variables of x by name, with a leading agent axis.

        Per-row variables are narrowed to these training `rows`, or left out if `rows` is None.
        """
        views = self.x.views(x)
        for name in self.x.per_row:
            if rows is None:
                del views[name]
            else:
                agents = torch.arange(len(x), device=x.device)[:, None]
                views[name] = views[name][agents, rows]
        return views

    def wrap_for_flat_vectors(
        self, function: Callable[[Any, Any], Tensor]
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Turn a function of the problem's x and y into one of a single agent's flat vectors."""

        def call_with_flat(flat_x: Tensor, flat_y: Tensor) -> Tensor:
            def call_with_x(x: Any) -> Tensor:
                return self.y.call_with_values(self.y.views(flat_y), lambda y: function(x, y))

            return self.x.call_with_values(self.x.views(flat_x), call_with_x)

        return call_with_flat

    def augment_block(
        self, augment: Callable[..., Any], block: MultiAgentRowBlock, draw: int
    ) -> MultiAgentRowBlock:
        """Return a block whose rows are augmented when they are first used.

        They are augmented only once, so that y and z see the same rows.
        """

        def gather() -> Rows:
            seeds = (fold_in(self._augment_keys[block.agents], draw) >> np.uint64(1)).tolist()
            by_agent = [
                self._augment_rows(augment, rows, seed, block.rows.device)
                for rows, seed in zip(block.by_agent(), seeds, strict=True)
            ]
            if len(by_agent) == 1:
                return by_agent[0]
            return tuple(torch.cat(column) for column in zip(*by_agent, strict=True))

        return MultiAgentRowBlock(block.agents, block.rows, cache(gather))

    def _augment_rows(
        self, augment: Callable[..., Any], rows: Rows, seed: int, device: torch.device
    ) -> Rows:
        """Return one agent's augmented rows, with a leading agent axis."""
        # With the rows' device as the default, `torch.randn(shape, generator=random)` works there.
        with seeded(seed), nullcontext() if device.type == "cpu" else device:
            seed_torch(seed, device)
            generator = torch.Generator(device).manual_seed(seed + 1)
            # The rows may be views of the whole split, and `augment` may change them in place.
            copies = tuple(tensor.clone() for tensor in rows)
            batch = augment(self.form.batch(copies), generator)
        has_right_type = isinstance(batch, dict if self.form.keys else tuple | list)
        if not has_right_type or len(batch) != len(rows):
            raise SettingError("problem", "`augment_training_batch` must return a like batch")
        return add_agent_axis(self.form.rows(batch))

    def _loop_over_agents(
        self,
        function: AgentFunction,
        x: NamedTensors,
        y: NamedTensors,
        block: MultiAgentRowBlock,
        draw: int,
    ) -> NamedTensors:
        seeds = fold_in(self._dropout_keys[block.agents], draw).tolist()
        x_by_agent = _split_by_agent(x, len(seeds))
        y_by_agent = _split_by_agent(y, len(seeds))
        results = []
        for agent, rows in enumerate(block.by_agent()):
            seed_torch(seeds[agent], block.rows.device)
            results.append(function(x_by_agent[agent], y_by_agent[agent], rows))
        return {name: torch.stack([result[name] for result in results]) for name in results[0]}


def _with_autocast(
    function: AgentFunction, device: torch.device, dtype: torch.dtype
) -> AgentFunction:
    """Return the function under autocast, with results in full precision."""

    def call(x: Any, y: Any, rows: Rows) -> NamedTensors:
        with torch.autocast(device.type, dtype):
            results = function(x, y, rows)
        return {
            name: each.float() if each.dtype == dtype else each for name, each in results.items()
        }

    return call


def _split_by_agent(named: NamedTensors, agent_count: int) -> list[NamedTensors]:
    if agent_count == 1:  # `unbind` would copy every gradient on its way back.
        return [{name: tensor.squeeze(0) for name, tensor in named.items()}]
    pieces = {name: tensor.unbind() for name, tensor in named.items()}
    return [{name: piece[agent] for name, piece in pieces.items()} for agent in range(agent_count)]
