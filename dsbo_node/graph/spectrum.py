"""The extreme eigenvalues of a symmetric mixing matrix W say how fast agents come to agree."""

from dataclasses import dataclass

import numpy as np

from dsbo_node.graph.array_types import FloatArray, IntArray

MAX_DENSE_AGENTS = 600  # With more, a dense matrix would make set-up quadratic.
LANCZOS_STEPS = 400
# Step sizes derive from the eigenvalues, so their last bits, which depend on the BLAS, are dropped.
DIGITS = 10


@dataclass(frozen=True)
class Spectrum:
    """A spectrum holds the extreme eigenvalues of a mix, apart from the 1 of consensus."""

    second: float
    smallest: float

    @property
    def rho(self) -> float:
        """The factor by which a mix shrinks the agents' differences, at the least."""
        return max(abs(self.second), abs(self.smallest))

    def repeated(self, times: int) -> "Spectrum":
        """Return bounds on the eigenvalues of W to the power of `times`."""
        nearest_zero = min(max(self.smallest, 0.0), self.second)
        powers = [value**times for value in (self.second, self.smallest, nearest_zero)]
        return Spectrum(round(max(powers), DIGITS), round(min(powers), DIGITS))


def symmetric_spectrum(agents: int, edges: IntArray, weights: FloatArray) -> Spectrum:
    """Compute the spectrum of the symmetric W that has these weights on these edges."""
    if agents == 1:
        return Spectrum(0.0, 0.0)
    if agents <= MAX_DENSE_AGENTS:
        eigenvalues = _dense_eigenvalues(agents, edges, weights)
    else:
        eigenvalues = _lanczos_eigenvalues(agents, edges, weights)
    return Spectrum(round(float(eigenvalues[-1]), DIGITS), round(float(eigenvalues[0]), DIGITS))


def _dense_eigenvalues(agents: int, edges: IntArray, weights: FloatArray) -> FloatArray:
    """Return all eigenvalues of W but the largest, in ascending order."""
    low, high = edges.T
    matrix = np.zeros((agents, agents))
    matrix[low, high] = matrix[high, low] = weights
    return np.asarray(np.linalg.eigvalsh(matrix + np.diag(1 - matrix.sum(axis=1)))[:-1], np.float64)


def _lanczos_eigenvalues(agents: int, edges: IntArray, weights: FloatArray) -> FloatArray:
    """Return the Ritz values of W on the vectors that sum to zero, in ascending order.

    The number of steps is fixed, so every node stops at the same estimate, however slowly the graph
    mixes. SciPy's `eigsh` iterates to a tolerance and gives nothing if it misses it, and on a large
    ring, whose eigenvalues lie very close together, thousands of steps do not reach it.
    """
    low, high = edges.T
    previous = np.zeros(agents)
    current = np.random.default_rng(0).standard_normal(agents)
    current -= current.mean()
    current /= np.linalg.norm(current)
    diagonal: list[float] = []
    off_diagonal = [0.0]
    while len(diagonal) < LANCZOS_STEPS:
        flow = weights * (current[high] - current[low])
        product = current + np.bincount(low, flow, agents) - np.bincount(high, flow, agents)
        diagonal.append(float((product * current).sum()))
        product -= diagonal[-1] * current + off_diagonal[-1] * previous
        product -= product.mean()
        off_diagonal.append(float(np.sqrt(np.square(product).sum())))
        if off_diagonal[-1] < 1e-9:  # The vectors so far span an invariant subspace.
            break
        previous, current = current, product / off_diagonal[-1]
    tridiagonal = np.diag(diagonal) + np.diag(off_diagonal[1:-1], -1)
    return np.asarray(np.linalg.eigvalsh(tridiagonal), np.float64)
