"""Mixing weights come from a named rule, or from the user's matrix, which is checked here."""

from collections.abc import Sequence

import numpy as np

from dsbo_node.config.section import BadKey
from dsbo_node.graph.array_types import BoolArray, FloatArray, IntArray
from dsbo_node.graph.schedule import GraphSchedule, Phase

TOLERANCE = 1e-6

# The topology's `weights` are "metropolis", "lazy", or the rows of a matrix.
WeightRule = str | list[list[float]]


def edge_weights(rule: WeightRule, names: tuple[str, ...], edges: IntArray) -> FloatArray:
    """Return the weight of each edge in a symmetric, doubly stochastic W."""
    if not isinstance(rule, str):
        matrix = _checked_matrix(rule, names, _both_directions(edges), is_directed=False)
        return np.asarray((matrix + matrix.T)[edges[:, 0], edges[:, 1]] / 2)
    degrees = np.bincount(edges.ravel(), minlength=len(names))
    metropolis: FloatArray = 1 / (1 + degrees[edges].max(axis=1))
    return metropolis / 2 if rule == "lazy" else metropolis


def static_schedule(agents: int, edges: IntArray, weights: FloatArray) -> GraphSchedule:
    """Build the schedule whose one phase uses every edge both ways, with these weights."""
    phase = symmetric_phase(agents, edges, np.arange(len(edges)), weights)
    return GraphSchedule([phase], is_directed=False)


def build_schedule(
    rule: WeightRule,
    names: tuple[str, ...],
    edges: IntArray,
    pairs_by_phase: Sequence[IntArray],
    is_directed: bool,
) -> GraphSchedule:
    """Weigh the pairs of each phase by the `rule`. `edges` are the sorted union of all pairs."""
    edge_keys = edges @ [len(names), 1]
    phases = []
    for pairs in pairs_by_phase:
        edge_indices = np.searchsorted(edge_keys, np.sort(pairs, axis=1) @ [len(names), 1])
        if is_directed:
            phases.append(_directed_phase(rule, names, pairs, edge_indices))
        else:
            weights = edge_weights(rule, names, pairs)
            phases.append(symmetric_phase(len(names), pairs, edge_indices, weights))
    return GraphSchedule(phases, is_directed)


def symmetric_phase(
    agents: int, edges: IntArray, edge_indices: IntArray, weights: FloatArray
) -> Phase:
    """Build the phase that uses these edges both ways. They have `edge_indices` in the graph."""
    arc_weights = np.tile(weights, 2)
    return _sorted_phase(
        agents,
        _both_directions(edges),
        np.tile(edge_indices, 2),
        pull=arc_weights,
        push=arc_weights,
        is_balanced=True,
    )


def _directed_phase(
    rule: WeightRule, names: tuple[str, ...], arcs: IntArray, edge_indices: IntArray
) -> Phase:
    """Build the phase in which a receiver weighs all its senders alike, and a sender its receivers.

    If the user gives a matrix, it is R. It is also C if its columns sum to 1.
    """
    agents = len(names)
    senders, receivers = arcs.T
    pull = 1 / (1 + np.bincount(receivers)[receivers])
    push = 1 / (1 + np.bincount(senders)[senders])
    outflow = np.bincount(senders, push, agents)
    inflow = np.bincount(receivers, push, agents)
    is_balanced = np.array_equal(pull, push) and np.allclose(outflow, inflow, rtol=1e-9)
    if rule == "lazy":
        pull, push = pull / 2, push / 2
    elif not isinstance(rule, str):
        matrix = _checked_matrix(rule, names, arcs, is_directed=True)
        is_balanced = bool((abs(matrix.sum(axis=0) - 1) <= TOLERANCE * agents).all())
        pull = matrix[receivers, senders]
        if is_balanced:
            push = pull
    return _sorted_phase(agents, arcs, edge_indices, pull=pull, push=push, is_balanced=is_balanced)


def _both_directions(edges: IntArray) -> IntArray:
    return np.concatenate([edges, edges[:, ::-1]])


def _sorted_phase(
    agents: int,
    arcs: IntArray,
    edge_indices: IntArray,
    *,
    pull: FloatArray,
    push: FloatArray,
    is_balanced: bool,
) -> Phase:
    order = np.lexsort(arcs.T)
    senders, receivers = arcs[order].T.copy()
    return Phase(
        agents=agents,
        senders=senders,
        receivers=receivers,
        edge=edge_indices[order],
        pull=pull[order],
        push=push[order],
        is_balanced=is_balanced,
    )


def _checked_matrix(
    rows: list[list[float]], names: tuple[str, ...], arcs: IntArray, is_directed: bool
) -> FloatArray:
    """Return the user's matrix, or raise `BadKey` if it cannot mix over exactly these arcs."""
    agents = len(names)
    if len(rows) != agents or any(len(row) != agents for row in rows):
        raise BadKey("weights", f"expected {agents} rows of {agents} numbers, in the nodes' order")
    matrix = np.array(rows, dtype=np.float64)
    _check_entries(matrix, names, arcs, is_directed)

    has_wrong_sum = abs(matrix.sum(axis=1) - 1) > TOLERANCE * agents
    if has_wrong_sum.any():
        i = int(has_wrong_sum.argmax())
        raise BadKey(
            ("weights", i),
            f"the row of {names[i]} sums to {matrix[i].sum():.7g}; every row must sum to 1",
        )
    # Without weights on the diagonal, values might go round a directed graph for ever.
    if is_directed and not matrix.diagonal().all():
        i = int(matrix.diagonal().argmin())
        raise BadKey(("weights", i), f"{names[i]} has no weight on itself; give it some")
    return matrix


def _check_entries(
    matrix: FloatArray, names: tuple[str, ...], arcs: IntArray, is_directed: bool
) -> None:
    def refuse_any(is_wrong: BoolArray, cause: str) -> None:
        if is_wrong.any():
            i, j = np.argwhere(is_wrong)[0].tolist()
            raise BadKey(("weights", i), f"W[{names[i]}, {names[j]}] is {matrix[i, j]:g}: {cause}")

    refuse_any(matrix < 0, "weights cannot be negative")
    if is_directed:
        no_edge = "no edge leads from the second to the first"
        an_edge = "an edge leads from the second to the first"
    else:
        no_edge = "they share no edge"
        an_edge = "they share an edge"
        refuse_any(
            abs(matrix - matrix.T) > TOLERANCE,
            "W must be symmetric, and the mirror entry differs; correct it, or say directed: true",
        )
    has_arc = np.zeros(matrix.shape, dtype=bool)
    has_arc[arcs[:, 1], arcs[:, 0]] = True
    is_off_diagonal = ~np.eye(len(matrix), dtype=bool)
    refuse_any(
        is_off_diagonal & ~has_arc & (matrix != 0), f"{no_edge}; add the edge or make the entry 0"
    )
    refuse_any(has_arc & (matrix == 0), f"{an_edge}; remove the edge or give it weight")
