"""The mixing formula, and the schedule that gives each exchange its weights.

    mix(a)_i = a_i + gain (Σ_j w_ij (a_j − a_i) + s_i a_i)

This is Σ_j w_ij a_j for a gain of 1, but in this form rounding does not move the agents' mean,
and an edge that is down gives its weight back to both ends. s is 0, except for values that are
pushed over a directed graph: their w is C, and s_i is what row i of C has over 1.
"""

import warnings
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.hashing import Purpose, absorb, hashed, uniform
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.schedule import Phase

Mask = NDArray[np.bool_]
Values = TypeVar("Values", Tensor, NDArray[Any])

MATRICES_KEPT = 64


class MixingMatrix:
    """One exchange's weights, for the `held` agents. It knows nothing of how values travel.

    Where its methods take `pushed`, that marks the columns whose sum over the agents must be
    kept. A doubly stochastic W keeps every sum, and needs no such mask.
    """

    def __init__(self, graph: Graph, held: range, phase: Phase, edges_up: Mask | None = None):
        self.agents, self.is_balanced = len(graph), graph.is_balanced
        self._phase, self._held = phase, held
        self._is_up = np.ones(len(phase.edge), bool) if edges_up is None else edges_up[phase.edge]
        arcs, own = graph.all_arcs, graph.span_of(held)
        numbers = graph.numbers_of(phase)
        self.arcs_up: Mask = np.zeros(len(arcs), dtype=bool)  # of all agents
        self.arcs_up[numbers] = self._is_up

        # Of the held agents' arcs, those on which they send, and those whose other end does.
        self.sending: NDArray[np.int64] = np.flatnonzero(self.arcs_up[own])
        self.senders = torch.from_numpy(arcs.source[own][self.sending] - held.start)
        self.targets: list[int] = arcs.target[own][self.sending].tolist()
        self._heard = self._is_up & (held.start <= phase.receivers) & (phase.receivers < held.stop)
        self.incoming: NDArray[np.int64] = numbers[self._heard]  # among all arcs
        self.receiving = graph.numbers_of(phase, reverse=True)[self._heard] - own.start
        self.receivers = torch.from_numpy(phase.receivers[self._heard] - held.start)
        self.sources: list[int] = phase.senders[self._heard].tolist()
        self.weights = phase.pull[self._heard]
        self._weights: list[float] = self.weights.tolist()

    def add_differences(
        self, mixed: Values, differences: Iterable[Values], gain: float, pushed: Mask | None = None
    ) -> None:
        """The formula, in place: `mixed` starts as a, and each source has its a_j − a_i.

        They may be any range of a message's columns. A node gives NumPy arrays, because a small
        message's time is all dispatch, and torch's costs several times as much.
        """
        if isinstance(mixed, Tensor):  # all arcs at once
            assert isinstance(differences, Tensor) and pushed is None
            weights = mixed.new_tensor(gain * self.weights[:, None])
            mixed.index_add_(0, self.receivers.to(mixed.device), differences.mul_(weights))
            return
        by_source: Iterable[Any] = self._weights
        if pushed is not None:
            mixed += (gain * self._surplus[self._held.start]) * mixed * pushed
            pairs = zip(self._phase.push[self._heard], self.weights, strict=True)
            by_source = (np.where(pushed, *pair) for pair in pairs)
        for difference, weight in zip(differences, by_source, strict=True):
            difference *= gain * weight
            mixed += difference

    def add_copies(
        self, mixed: Tensor, ours: Tensor, theirs: Tensor, gain: float, pushed: Mask | None
    ) -> None:
        """As `add_differences` on a directed graph, from what each arc's receiver takes a to be.

        `ours` has a row for each target, and `theirs` for each source. A sender gives up just
        what its receiver gets, so sums are kept however far the copies are from the values.
        """
        phase, device = self._phase, mixed.device
        sent = self._is_up & (self._held.start <= phase.senders) & (phase.senders < self._held.stop)
        given = phase.push[sent][np.argsort(phase.senders[sent], kind="stable")]
        change = torch.zeros_like(mixed)
        for agents, copies, weights in (
            (self.receivers, theirs, phase.push[self._heard]),
            (self.senders, ours, -given),
        ):
            change.index_add_(0, agents.to(device), copies * mixed.new_tensor(weights[:, None]))
        if pushed is not None:
            pulled = torch.zeros_like(mixed)
            self.add_differences(pulled, theirs - mixed[self.receivers], 1.0)
            change = change.where(torch.from_numpy(pushed).to(device), pulled)
        mixed.add_(change, alpha=gain)

    def largest(self, values: Tensor) -> Tensor:
        """Of each agent's and its sources' values, where all agents are held."""
        receivers = self.receivers.to(values.device)[:, None].expand(-1, values.shape[1])
        return values.scatter_reduce(0, receivers, values[self.sources], "amax")

    def mix_all(self, values: Tensor, gain: float, pushed: Mask | None = None) -> Tensor:
        """The formula as one product, where all agents are held. It forms no difference by arc."""
        # W − I ignores what all agents share. Taking that out first keeps rounding as small as
        # the agents' differences, as it is in a node.
        mixed = torch.addmm(values, self._pull.to(values.device), values - values[0], alpha=gain)
        if pushed is not None:
            columns = torch.from_numpy(pushed).to(values.device)
            own = values[:, columns]
            kept = own * values.new_tensor(1 + gain * self._surplus[:, None])
            mixed[:, columns] = kept.addmm_(self._push.to(values.device), own - own[0], alpha=gain)
        return mixed

    @cached_property
    def _surplus(self) -> NDArray[np.float64]:
        return self._phase.row_surplus(self._is_up)

    @cached_property
    def _pull(self) -> Tensor:
        return self._flow(self._phase.pull)

    @cached_property
    def _push(self) -> Tensor:
        return self._flow(self._phase.push)

    def _flow(self, by_arc: NDArray[np.float64]) -> Tensor:
        """The sparse matrix that gives Σ_j w_ij (a_j − a_i)."""
        phase, agents, weights = self._phase, np.arange(self.agents), by_arc * self._is_up
        places = np.concatenate([[phase.receivers, phase.senders], [agents, agents]], axis=1)
        entries = np.concatenate([weights, -np.bincount(phase.receivers, weights, len(agents))])
        with warnings.catch_warnings(action="ignore"):  # "sparse CSR support is in beta"
            matrix = torch.sparse_coo_tensor(
                torch.from_numpy(places), torch.from_numpy(entries), dtype=torch.get_default_dtype()
            )
            return matrix.to_sparse_csr()


class WeightSchedule:
    """Losses come from the seed, never from a clock, so both ends skip the same exchanges."""

    def __init__(self, graph: Graph, held: range, seed: int) -> None:
        self._graph, self._held = graph, held
        self._loss_keys = hashed(seed, Purpose.LOSS, np.arange(len(graph.edges)))
        self.period = len(graph.schedule.phases)
        self._of_phase = lru_cache(MATRICES_KEPT)(lambda phase: MixingMatrix(graph, held, phase))
        self.all_links = self._of_phase(graph.all_links)

    def at(self, exchange: int, turn: int = 0) -> MixingMatrix:
        """`exchange` decides the losses, and `turn` which phase of a changing graph it is."""
        graph, phase = self._graph, self._graph.schedule.phases[turn % self.period]
        if graph.fleet.is_lossy:
            return MixingMatrix(graph, self._held, phase, self.edges_up(exchange))
        return self._of_phase(phase)

    def edges_up(self, exchange: int) -> Mask:
        edges_up: Mask = uniform(absorb(self._loss_keys, exchange)) >= self._graph.fleet.loss
        return edges_up
