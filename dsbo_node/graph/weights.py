"""Mixing weights: from a rule, or from a matrix that is checked entry by entry."""

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.section import BadKey

TOLERANCE = 1e-6


def edge_weights(
    rule: str | list[list[float]], names: tuple[str, ...], edges: NDArray[np.int64]
) -> NDArray[np.float64]:
    if not isinstance(rule, str):
        return _from_matrix(rule, names, edges)
    degrees = np.bincount(edges.ravel(), minlength=len(names))
    metropolis: NDArray[np.float64] = 1 / (1 + degrees[edges].max(axis=1))
    return metropolis / 2 if rule == "lazy" else metropolis


def _from_matrix(
    rows: list[list[float]], names: tuple[str, ...], edges: NDArray[np.int64]
) -> NDArray[np.float64]:
    count = len(names)
    if len(rows) != count or any(len(row) != count for row in rows):
        raise BadKey("weights", f"expected {count} rows of {count} numbers, in the nodes' order")
    matrix = np.array(rows, dtype=np.float64)
    joined = np.zeros((count, count), dtype=bool)
    joined[edges[:, 0], edges[:, 1]] = joined[edges[:, 1], edges[:, 0]] = True
    apart = ~joined & ~np.eye(count, dtype=bool)
    for wrong, cause in [
        (matrix < 0, "weights cannot be negative"),
        (abs(matrix - matrix.T) > TOLERANCE, "W must be symmetric, and the mirror entry differs"),
        (apart & (matrix != 0), "they share no edge; add the edge or make the entry 0"),
        (joined & (matrix == 0), "they share an edge; remove the edge or give it weight"),
    ]:
        if wrong.any():
            i, j = np.argwhere(wrong)[0].tolist()
            raise BadKey(("weights", i), f"W[{names[i]}, {names[j]}] is {matrix[i, j]:g}: {cause}")
    if (unbalanced := abs(matrix.sum(axis=1) - 1) > TOLERANCE * count).any():
        i = int(unbalanced.argmax())
        raise BadKey(
            ("weights", i),
            f"the row of {names[i]} sums to {matrix[i].sum():.7g}; every row must sum to 1",
        )
    return np.asarray((matrix + matrix.T)[edges[:, 0], edges[:, 1]] / 2)
