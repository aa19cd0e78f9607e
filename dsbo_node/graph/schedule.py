"""A graph's schedule says which arcs carry tensors in each exchange, and with what weights.

An arc is one direction of an edge. A schedule is a list of phases that repeat, one for each
exchange. The usual graph is static and undirected, and has one phase, whose weights are a symmetric
matrix W. A graph that changes has several phases.

On a directed graph the links stay two-way, but tensors travel only along the arcs. Variables are
then pulled with a row-stochastic matrix R, so that agents that agree stay put. Trackers are pushed
with a column-stochastic matrix C, so that their sum is kept.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dsbo_node.graph.array_types import BoolArray, FloatArray, IntArray
from dsbo_node.graph.spectrum import Spectrum, symmetric_spectrum

# Where no eigenvalue says how a recurrence behaves, it is run for about this many exchanges.
TRIAL_EXCHANGES = 400
# A trial has converged once the agents' differences are this small.
VANISHED = 1e-12


@dataclass(frozen=True, eq=False)
class Phase:
    """A phase holds the arcs of one exchange and their weights, sorted by receiver and sender.

    An agent's weight on itself is not listed. It is what remains of 1.
    """

    agents: int
    senders: IntArray
    receivers: IntArray
    edge: IntArray  # This is the index of the edge that each arc travels on.
    pull: FloatArray  # R[receiver, sender]
    push: FloatArray  # C[receiver, sender]
    is_balanced: bool  # If so, R equals C, which makes both doubly stochastic.

    def row_surplus(self, is_up: BoolArray) -> FloatArray:
        """Return by how much each row of C sums to more than 1, over the arcs that are up."""
        return self._net_inflow(self.push * is_up)

    def mix(self, values: FloatArray, pushed: bool) -> FloatArray:
        """Mix one number for each agent: with C if the numbers are `pushed`, and else with R."""
        sent = values[self.senders]
        if pushed:
            return values + self._net_inflow(self.push * sent)
        differences = self.pull * (sent - values[self.receivers])
        return values + np.bincount(self.receivers, differences, self.agents)

    @cached_property
    def symmetric_spectrum(self) -> Spectrum:
        """The extreme eigenvalues of the weights, which must be symmetric."""
        is_listed = self.receivers < self.senders  # This takes one arc of each edge.
        edges = np.column_stack([self.receivers[is_listed], self.senders[is_listed]])
        return symmetric_spectrum(self.agents, edges, self.pull[is_listed])

    def _net_inflow(self, by_arc: FloatArray) -> FloatArray:
        inflow = np.bincount(self.receivers, by_arc, self.agents)
        outflow = np.bincount(self.senders, by_arc, self.agents)
        return np.asarray(inflow - outflow, np.float64)


@dataclass(frozen=True, eq=False)
class GraphSchedule:
    """A schedule lists the phases that successive exchanges go through, again and again.

    One pass through all phases is a period. The arcs of a period are strongly connected.
    """

    phases: Sequence[Phase]
    is_directed: bool
    exchanges_per_mix: int = 1

    @property
    def agents(self) -> int:
        return self.phases[0].agents

    @property
    def is_static_undirected(self) -> bool:
        """Whether every exchange uses the same symmetric W, which its eigenvalues describe."""
        return len(self.phases) == 1 and not self.is_directed

    @cached_property
    def is_balanced(self) -> bool:
        """Whether the weights of every phase are doubly stochastic."""
        return all(phase.is_balanced for phase in self.phases)

    def repeated(self, times: int) -> "GraphSchedule":
        """Return the schedule in which one mix is `times` mixes of this one."""
        if times == 1:
            return self  # It thus keeps what it has cached.
        return replace(self, exchanges_per_mix=self.exchanges_per_mix * times)

    def mix(self, values: FloatArray, number: int, pushed: bool = False) -> FloatArray:
        """Apply the mix with this `number`, counted from 0, to one number for each agent."""
        first = number * self.exchanges_per_mix
        for exchange in range(first, first + self.exchanges_per_mix):
            values = self.phases[exchange % len(self.phases)].mix(values, pushed)
        return values

    @property
    def trial_mixes(self) -> range:
        """The numbers of enough mixes to show a trend, in four equal parts of whole periods."""
        period = len(self.phases)
        periods_per_part = math.ceil(TRIAL_EXCHANGES / (4 * period * self.exchanges_per_mix))
        return range(4 * period * max(periods_per_part, 2))

    def disturbance(self) -> FloatArray:
        """Return the start of a trial: numbers with a mean of 0, which every node draws alike."""
        values = np.random.default_rng(0).standard_normal(self.agents)
        return values - float(values.mean())

    @cached_property
    def spectrum(self) -> Spectrum:
        """The extreme eigenvalues of one mix, or ±ρ where the weights are not one symmetric W."""
        if self.is_static_undirected:
            return self.phases[0].symmetric_spectrum.repeated(self.exchanges_per_mix)
        rho = self._measure_contraction()
        return Spectrum(rho, -rho)

    def _measure_contraction(self) -> float:
        """Measure ρ, the factor by which a mix shrinks the agents' differences in the long run."""
        period = len(self.phases)
        values = self.disturbance()
        deviations = [float(values.std())]  # One more follows after each period.
        for number in self.trial_mixes:
            values = self.mix(values, number)
            values -= values.mean()
            if (number + 1) % period == 0:
                deviations.append(float(values.std()))
                if deviations[-1] <= VANISHED:
                    break

        # Only the second half of the trial counts, since the fast modes have died out by then.
        periods = len(deviations) - 1
        half = periods // 2
        rho: float = (deviations[-1] / deviations[half]) ** (1 / ((periods - half) * period))
        if period > 1:
            # A period may end in the exact mean, but getting there takes the whole period.
            rho = max(rho, 0.1 ** (self.exchanges_per_mix / period))
        # Step sizes derive from ρ, so its last bits, which differ by machine, are rounded away.
        return round(min(rho, 1 - 1e-8), 8)

    @cached_property
    def hops(self) -> int:
        """Enough exchanges for a value to reach the first agent, and from there every other."""
        inwards = max(self.arrival_times(backwards=True).values())
        outwards = max(self.arrival_times(backwards=False).values())
        # Each of the two ways may first have to wait for a period to begin.
        return inwards + outwards + 2 * (len(self.phases) - 1)

    def arrival_times(self, backwards: bool) -> dict[int, int]:
        """Count the exchanges that a value takes from the first agent to each that it can reach.

        With `backwards`, count those that it takes from each agent to the first. This is Dijkstra's
        algorithm, in which an arc also costs the wait for its phase.
        """
        period = len(self.phases)
        outgoing: list[list[tuple[int, int]]] = [[] for _ in range(self.agents)]
        for turn, phase in enumerate(self.phases[::-1] if backwards else self.phases):
            starts, ends = phase.senders, phase.receivers
            if backwards:
                starts, ends = ends, starts
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                outgoing[start].append((turn, end))

        times: dict[int, int] = {}
        queue = [(0, 0)]
        while queue:
            now, agent = heapq.heappop(queue)
            if agent in times:
                continue
            times[agent] = now
            for turn, end in outgoing[agent]:
                if end not in times:
                    wait = (turn - now) % period
                    heapq.heappush(queue, (now + wait + 1, end))
        return times

    def identity_bytes(self) -> bytes:
        """Return what the schedule adds to the digest of its graph's edges and weights."""
        if self.is_static_undirected:
            return b""  # Its one phase is just those edges and weights.
        return b"|".join(
            np.concatenate([phase.senders, phase.receivers, phase.pull, phase.push])
            .astype("<f8")
            .tobytes()
            for phase in self.phases
        )
