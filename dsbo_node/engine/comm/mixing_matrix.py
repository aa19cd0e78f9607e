"""A mixing matrix applies one exchange's weights to the agents' values, by this formula:

    mix(a)_i = a_i + gain (Σ_j w_ij (a_j − a_i) + s_i a_i)

For a gain of 1 this is Σ_j w_ij a_j. But in this form rounding does not move the agents' mean, and
an edge that is down gives its weight back to both ends. s is 0, except for values that are pushed
over a directed graph: their w is C, and s_i is by how much row i of C sums to more than 1.
"""

import warnings
from collections.abc import Iterable
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.counter_rng import RandomStreamId, fold_in, hash_counters, to_uniform
from dsbo_node.graph.array_types import BoolArray, FloatArray, IntArray
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.schedule import Phase

TensorOrArray = TypeVar("TensorOrArray", Tensor, NDArray[Any])

MAX_CACHED_MATRICES = 64


class MixingMatrix:
    """A mixing matrix holds one exchange's weights, for the agents that this process holds.

    It knows nothing of how values travel. Where a method takes `pushed`, that marks the columns
    whose sum over the agents must be kept. A doubly stochastic W keeps every sum, and needs no such
    mask.
    """

    def __init__(
        self, graph: Graph, held: range, phase: Phase, edges_up: BoolArray | None = None
    ) -> None:
        self.agents = len(graph)
        self.is_balanced = graph.is_balanced
        self._phase = phase
        self._held = held
        self._is_up = np.ones(len(phase.edge), bool) if edges_up is None else edges_up[phase.edge]
        arcs = graph.all_arcs
        own_arcs = graph.arc_slice(held)
        indices = graph.arc_indices(phase)
        self.arcs_up: BoolArray = np.zeros(len(arcs), dtype=bool)  # It covers all agents' arcs.
        self.arcs_up[indices] = self._is_up

        # The held agents send on the arcs `sending`, which index their own arcs. For each of those,
        # `senders` has the row of the held agent, and `targets` the number of the other end.
        self.sending: IntArray = np.flatnonzero(self.arcs_up[own_arcs])
        self.senders = torch.from_numpy(arcs.source[own_arcs][self.sending] - held.start)
        self.targets: list[int] = arcs.target[own_arcs][self.sending].tolist()

        # The held agents receive on the arcs `incoming`, which index all arcs. For each of those,
        # `receiving` has the opposite arc among their own, `receivers` the row of the held agent,
        # and `sources` the number of the other end.
        self._is_received = self._is_up & self._is_held(phase.receivers)
        self.incoming: IntArray = indices[self._is_received]
        self.receiving = graph.arc_indices(phase, reverse=True)[self._is_received] - own_arcs.start
        self.receivers = torch.from_numpy(phase.receivers[self._is_received] - held.start)
        self.sources: list[int] = phase.senders[self._is_received].tolist()
        self.weights = phase.pull[self._is_received]
        self._weight_list: list[float] = self.weights.tolist()

    def _is_held(self, agents: IntArray) -> BoolArray:
        return (self._held.start <= agents) & (agents < self._held.stop)

    def add_differences(
        self,
        mixed: TensorOrArray,
        differences: Iterable[TensorOrArray],
        gain: float,
        pushed: BoolArray | None = None,
    ) -> None:
        """Apply the formula in place. `mixed` starts as a, and each source has its a_j − a_i.

        The arguments may be any range of a message's columns. A node gives NumPy arrays, because a
        small message's time is all dispatch, and torch's costs several times as much.
        """
        if isinstance(mixed, Tensor):
            assert isinstance(differences, Tensor) and pushed is None
            weights = mixed.new_tensor(gain * self.weights[:, None])
            mixed.index_add_(0, self.receivers.to(mixed.device), differences.mul_(weights))
            return
        weight_by_source: Iterable[Any] = self._weight_list
        if pushed is not None:
            mixed += (gain * self._row_surplus[self._held.start]) * mixed * pushed
            weight_by_source = (
                np.where(pushed, push, pull)
                for push, pull in zip(
                    self._phase.push[self._is_received], self.weights, strict=True
                )
            )
        for difference, weight in zip(differences, weight_by_source, strict=True):
            difference *= gain * weight
            mixed += difference

    def add_copies(
        self, mixed: Tensor, ours: Tensor, theirs: Tensor, gain: float, pushed: BoolArray | None
    ) -> None:
        """Apply the formula in place on a directed graph, from a compressor's copies of the values.

        `ours` has a row for each target, and `theirs` for each source. A sender gives up just what
        its receiver gets, so sums are kept however far the copies are from the values.
        """
        phase, device = self._phase, mixed.device
        is_sent = self._is_up & self._is_held(phase.senders)
        sent_weights = phase.push[is_sent][np.argsort(phase.senders[is_sent], kind="stable")]
        inflow = theirs * mixed.new_tensor(phase.push[self._is_received][:, None])
        outflow = ours * mixed.new_tensor(sent_weights[:, None])
        change = torch.zeros_like(mixed)
        change.index_add_(0, self.receivers.to(device), inflow)
        change.index_add_(0, self.senders.to(device), outflow.neg_())
        if pushed is not None:
            pulled = torch.zeros_like(mixed)
            self.add_differences(pulled, theirs - mixed[self.receivers], 1.0)
            change = change.where(torch.from_numpy(pushed).to(device), pulled)
        mixed.add_(change, alpha=gain)

    def largest(self, values: Tensor) -> Tensor:
        """Return the largest of each agent's and its sources' values. All agents must be held."""
        receivers = self.receivers.to(values.device)[:, None].expand(-1, values.shape[1])
        return values.scatter_reduce(0, receivers, values[self.sources], "amax")

    def mix_all(self, values: Tensor, gain: float, pushed: BoolArray | None = None) -> Tensor:
        """Apply the formula as one sparse product. All agents must be held."""
        # W − I ignores what all agents share. Taking that out first keeps rounding errors as small
        # as the agents' differences, as they are in a node. Where edges are down, an agent may hear
        # only zeros, and no error must make those negative, since they may be means of squares.
        shared = values[0] if self._is_up.all() else values.amin(0)
        pull = self._pull_differences.to(values.device)
        mixed = torch.addmm(values, pull, values - shared, alpha=gain)
        if pushed is not None:
            push = self._push_differences.to(values.device)
            columns = torch.from_numpy(pushed).to(values.device)
            own = values[:, columns]
            kept = own * values.new_tensor(1 + gain * self._row_surplus[:, None])
            mixed[:, columns] = kept.addmm_(push, own - own[0], alpha=gain)
        return mixed

    @cached_property
    def _row_surplus(self) -> FloatArray:
        return self._phase.row_surplus(self._is_up)

    @cached_property
    def _pull_differences(self) -> Tensor:
        return self._difference_matrix(self._phase.pull)

    @cached_property
    def _push_differences(self) -> Tensor:
        return self._difference_matrix(self._phase.push)

    def _difference_matrix(self, arc_weights: FloatArray) -> Tensor:
        """Build the sparse matrix whose product with a is Σ_j w_ij (a_j − a_i)."""
        phase = self._phase
        agents = np.arange(self.agents)
        weights = arc_weights * self._is_up
        diagonal = -np.bincount(phase.receivers, weights, self.agents)
        indices = np.concatenate([[phase.receivers, phase.senders], [agents, agents]], axis=1)
        entries = np.concatenate([weights, diagonal])
        with warnings.catch_warnings(action="ignore"):  # torch says that sparse CSR is in beta.
            matrix = torch.sparse_coo_tensor(
                torch.from_numpy(indices),
                torch.from_numpy(entries),
                dtype=torch.get_default_dtype(),
            )
            return matrix.to_sparse_csr()


class MixingMatrices:
    """This class gives each exchange its matrix: a phase of the graph, less the edges that fail.

    Failures come from the seed, never from a clock, so an edge's ends skip the same exchanges.
    """

    def __init__(self, graph: Graph, held: range, seed: int) -> None:
        self._graph = graph
        self._held = held
        self._loss_keys = hash_counters(seed, RandomStreamId.LOSS, np.arange(len(graph.edges)))
        self._matrix_of_phase = lru_cache(MAX_CACHED_MATRICES)(partial(MixingMatrix, graph, held))
        self.period = len(graph.schedule.phases)
        self.all_links = self._matrix_of_phase(graph.all_links)

    def at(
        self, exchange: int, turn: int = 0, sitting_out: BoolArray | None = None
    ) -> MixingMatrix:
        """Return an exchange's matrix. Its number decides the losses, and its `turn` the phase."""
        graph = self._graph
        phase = graph.schedule.phases[turn % self.period]
        if not graph.fleet.is_lossy and sitting_out is None:
            return self._matrix_of_phase(phase)
        edges_up = self.edges_up(exchange)
        if sitting_out is not None:
            edges_up &= ~sitting_out[graph.edges].any(axis=1)
        return MixingMatrix(graph, self._held, phase, edges_up)

    def edges_up(self, exchange: int) -> BoolArray:
        """Mark the edges that deliver their messages in the exchange with this number."""
        edges_up: BoolArray = (
            to_uniform(fold_in(self._loss_keys, exchange)) >= self._graph.fleet.loss
        )
        return edges_up
