"""Runs a problem's one-agent functions for all the agents of a block."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.hashing import Purpose, absorb, hashed
from dsbo_node.data.rows import BatchForm, Rows
from dsbo_node.data.seeding import seed_torch, seeded
from dsbo_node.data.shards import Block, with_agent_axis
from dsbo_node.errors import SettingError
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.problem import Named
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind

Function = Callable[[Any, Any, Rows], Named]


class BatchedCall:
    """Uses vmap while that works, and a loop for good once it has not."""

    def __init__(
        self,
        x: VariableLayout,
        y: VariableLayout,
        agents: Sequence[int],
        seed: int,
        warn: Warn,
        form: BatchForm,
    ) -> None:
        self.x, self.y, self.form = x, y, form
        self._augment_keys = hashed(seed, Purpose.AUGMENT, np.array(agents))
        self.vectorised = True
        self._keys = hashed(seed, Purpose.MASK, np.array(agents))
        self._warn = warn

    def among(self, held: NDArray[np.int64]) -> "BatchedCall":
        """For some of its agents."""
        part = copy(self)
        part._keys, part._augment_keys = self._keys[held], self._augment_keys[held]
        return part

    def x_views(self, x: Tensor, rows: Tensor | None) -> Named:
        """Per-row variables are narrowed to `rows` of the training split, or left out."""
        views = self.x.views(x)
        for name in self.x.per_row:
            if rows is None:
                del views[name]
            else:
                views[name] = views[name][torch.arange(len(x), device=x.device)[:, None], rows]
        return views

    def of_flat(self, function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
        """As a function of one agent's flat x and y."""
        xs, ys = self.x, self.y
        return lambda x, y: xs.present(
            xs.views(x), lambda x: ys.present(ys.views(y), lambda y: function(x, y))
        )

    def augmented(self, augment: Callable[..., Any], block: Block, draw: int) -> Block:
        """Its rows are augmented once, so y and z get the same view of them."""

        def one(rows: Rows, seed: int) -> Rows:
            with seeded(seed):
                random = torch.Generator(block.rows.device).manual_seed(seed + 1)
                own = tuple(tensor.clone() for tensor in rows)  # which may be views of all rows
                batch = augment(self.form.batch(own), random)
            if not isinstance(batch, dict if self.form.keys else tuple | list) or len(batch) != len(
                rows
            ):
                raise SettingError("problem", "`augment_training_batch` must return a like batch")
            return with_agent_axis(self.form.rows(batch))

        def gather() -> Rows:
            seeds = (absorb(self._augment_keys[block.agents], draw) >> np.uint64(1)).tolist()
            each = map(one, block.by_agent(), seeds)
            return tuple(c[0] if len(c) == 1 else torch.cat(c) for c in zip(*each, strict=True))

        return Block(block.agents, block.rows, cache(gather))

    def __call__(self, function: Function, x: Named, y: Named, block: Block, draw: int) -> Named:
        """The function's results with a leading agent axis.

        Calls with the same `draw` see the same random numbers, so y and z share a dropout mask.
        """

        def one(x: Named, y: Named, batch: Rows) -> Named:
            return self.x.present(x, lambda x: self.y.present(y, lambda y: function(x, y, batch)))

        refusal = None
        if self.vectorised and len(block.rows) > 1:
            try:
                results: Named = torch.func.vmap(one)(x, y, block.tensors)
                return results
            except Exception as error:  # if the fault is the problem's, the loop raises it again
                refusal = str(error).split(". ")[0]
        each = []
        seeds = absorb(self._keys[block.agents], draw).tolist()
        for seed, xs, ys, batch in zip(
            seeds, _unbind(x, block), _unbind(y, block), block.by_agent(), strict=True
        ):
            seed_torch(seed, block.rows.device)
            each.append(one(xs, ys, batch))
        if refusal:
            self.vectorised = False
            message = f"vmap cannot run this problem, so agents run in a slower loop: {refusal}"
            self._warn(RunWarning(WarningKind.NO_VMAP, message))
        return {name: torch.stack([result[name] for result in each]) for name in each[0]}


def _unbind(named: Named, block: Block) -> list[Named]:
    if len(block.rows) == 1:  # unbinding would copy every gradient on its way back
        return [{name: tensor.squeeze(0) for name, tensor in named.items()}]
    pieces = {name: tensor.unbind() for name, tensor in named.items()}
    return [{name: piece[i] for name, piece in pieces.items()} for i in range(len(block.rows))]
