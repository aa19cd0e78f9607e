from types import SimpleNamespace

import numpy as np
import pytest

from dsbo_node.algorithms.parts.drift import find_safe_gain
from dsbo_node.algorithms.parts.stability import find_correction_limit, find_tracking_limit


class DirectedRing:
    """Each of five agents averages its value with that of the one before it."""

    weights = (np.eye(5) + np.roll(np.eye(5), 1, axis=0)) / 2
    trial_mixes = range(400)

    def disturbance(self):
        return np.array([1.0, -2.0, 0.5, 0.0, 0.5])

    def mix(self, values, number, pushed=False):
        return self.weights @ values


def is_stable(iteration):
    """Whether every eigenvalue lies in the unit circle, for each mode in which agents differ."""
    modes = [value for value in np.linalg.eigvals(DirectedRing.weights) if abs(value - 1) > 1e-9]
    return all(np.abs(np.linalg.eigvals(iteration(mode))).max() < 1 for mode in modes)


def test_the_tracking_limit_is_the_last_candidate_with_stable_eigenvalues():
    def tracking(step):
        # The state is θ, u and the last gradient h.
        return lambda w: [[w - step, -step * w, step], [1, w, -1], [1, 0, 0]]

    limit = find_tracking_limit(DirectedRing())
    assert is_stable(tracking(limit))
    assert not is_stable(tracking(limit / 0.8))


def test_the_correction_limit_is_the_last_candidate_with_stable_eigenvalues():
    def correction(gamma):
        # The state is θ and c.
        return lambda w: [[w, -w], [gamma * (1 - w), 1 - gamma * (1 - w)]]

    limit = find_correction_limit(DirectedRing())
    assert is_stable(correction(limit))
    assert not is_stable(correction(limit / 0.8))


@pytest.mark.parametrize(("lowest", "allowed"), [(-0.9, 0.0), (-0.5, -0.2), (0.3, 0.0)])
def test_a_safe_gain_lifts_the_lowest_eigenvalue_no_further_than_it_must(lowest, allowed):
    plain, compressed = (
        find_safe_gain(SimpleNamespace(is_compressed=is_compressed), lowest, allowed)
        for is_compressed in (False, True)
    )
    assert 1 + plain * (lowest - 1) == pytest.approx(max(lowest, allowed))
    assert compressed == pytest.approx(0.75 * plain)
