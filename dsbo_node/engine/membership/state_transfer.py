"""When the members change, state is transferred from those that have it to those that join."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Mixer, agree_on_all
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.graph.array_types import BoolArray, IntArray
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


class StateTransfer:
    """This is the `ViewChangeStateAdapter` that an algorithm's `change_view` gets.

    Values spread one hop at a time from the members that are `informed`, over only the edges that
    lead away from them. Under `secure_aggregation`, only the mean of all that are informed is seen.
    Local variables are never sent. Members that are `blank` have nothing from an earlier view, so
    their local variables start afresh. These three arrays are over all members.
    """

    def __init__(
        self,
        active_view: ActiveView,
        mixer: Mixer,
        informed: BoolArray,
        joined: BoolArray,
        blank: BoolArray,
        may_agree: bool,
    ) -> None:
        self.may_agree = may_agree
        self._active_view = active_view
        self._mixer = mixer
        self._distances = _distances_from(informed, active_view.graph.edges)
        device = active_view.setup.start.x.device
        held = slice(active_view.held.start, active_view.held.stop)
        self.joined = torch.from_numpy(joined[held]).to(device)
        self._is_blank = torch.from_numpy(blank[held]).to(device)
        self._own_distances = torch.from_numpy(self._distances[held]).to(device)

    def catch_up(
        self, x: Sequence[Tensor] = (), y: Sequence[Tensor] = (), means: Sequence[Tensor] = ()
    ) -> None:
        setup = self._active_view.setup
        shared = list(means)
        for tensors, layout, start in ((x, setup.x, setup.start.x), (y, setup.y, setup.start.y)):
            for tensor in tensors:
                self._reset_local_variables(tensor, start, first_local=layout.shared)
                shared.append(tensor[..., : layout.shared])
        farthest = int(self._distances.max())
        if farthest and setup.run.secure_aggregation:
            gives = self._own_distances == 0
            self._hand_over(shared, gives, ~gives, self._average)
            return
        for distance in range(1, farthest + 1):
            gives, takes = (self._own_distances == each for each in (distance - 1, distance))
            self._hand_over(shared, gives, takes, partial(self._mix_outwards, distance))

    def _reset_local_variables(self, tensor: Tensor, start: Tensor, first_local: int) -> None:
        """Give the blank agents the starting values of their local variables."""
        initial = start[self._is_blank, first_local:]
        while initial.dim() < tensor.dim():  # The tensor may stack several points for each agent.
            initial = initial.unsqueeze(1)
        tensor[self._is_blank, ..., first_local:] = initial

    def _average(self, message: Tensor, sizes: Sequence[int]) -> Tensor:
        content = TensorDisclosureKind.VARIABLES
        return self._active_view.transport.average("view", message, sizes, content=content)

    def _mix_outwards(self, distance: int, message: Tensor, _sizes: Sequence[int]) -> Tensor:
        """Mix over only the edges between the agents at this distance and those that are nearer."""
        active_view = self._active_view
        ends = self._distances[active_view.graph.edges]
        is_used = (ends.min(1) == distance - 1) & (ends.max(1) == distance)
        matrix = MixingMatrix(
            active_view.graph, active_view.held, active_view.graph.all_links, is_used
        )
        content = TensorDisclosureKind.VARIABLES
        return active_view.transport.mix("view", message, matrix, 1.0, content=content)()

    def _hand_over(
        self,
        tensors: Sequence[Tensor],
        gives: Tensor,
        takes: Tensor,
        exchange: Callable[[Tensor, Sequence[int]], Tensor],
    ) -> None:
        """Give each agent that `takes` a weighted mean of those that give and reach it."""
        # A column of ones comes back as the sum of the weights, by which the rest is divided.
        ones = self._active_view.setup.start.x.new_ones(len(gives), 1)
        flat = [tensor.reshape(len(tensor), tensor[0].numel()) for tensor in tensors]
        message = torch.cat([ones, *flat], dim=1).masked_fill_(~gives[:, None], 0)
        sizes = [part.shape[1] for part in flat]
        sums = exchange(message, [1, *sizes])[takes]
        means = (sums[:, 1:] / sums[:, :1]).split(sizes, dim=1)
        for tensor, mean in zip(tensors, means, strict=True):
            tensor[takes] = mean.reshape(len(mean), *tensor.shape[1:]).to(tensor.dtype)

    def restore_means(
        self,
        x: Sequence[tuple[Tensor, Tensor | float]] = (),
        y: Sequence[tuple[Tensor, Tensor | float]] = (),
    ) -> None:
        if not self.may_agree:
            return
        setup = self._active_view.setup
        shared_parts, gaps = [], []
        for pairs, layout in ((x, setup.x), (y, setup.y)):
            for tensor, target in pairs:
                shared_parts.append(tensor[..., : layout.shared])
                gaps.append((target - tensor)[..., : layout.shared])
        totals = agree_on_all(self._mixer, gaps, "sum")
        for part, total in zip(shared_parts, totals, strict=True):
            part.add_(total / len(self._active_view.graph))


def _distances_from(sources: BoolArray, edges: IntArray) -> IntArray:
    """Count the hops from each agent to the nearest of the sources."""
    distances = np.zeros(len(sources), np.int64)
    is_reached = sources.copy()
    while not is_reached.all():
        distances[~is_reached] += 1
        is_reached[edges[is_reached[edges].any(axis=1)]] = True
    return distances
