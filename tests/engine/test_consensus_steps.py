"""Several exchanges for each mix."""

import numpy as np
import pytest
import torch
from numpy.polynomial.chebyshev import Chebyshev as Polynomial

from dsbo_node.engine.mixers.multi_step_mixer import ChebyshevAcceleration
from dsbo_node.graph.spectrum import Spectrum
from dsbo_node.planning.plan import Plan
from tests.support.answers import dense, distance_to_solution, push_pull_weights
from tests.support.builders import LOPSIDED, PROBLEMS, quick_ridge, ridge, small
from tests.support.outputs import final_state

RING = {"kind": "ring", "nodes": 64}


def averaging(topology, rounds, steps):
    method = f"{PROBLEMS / 'mixing.py'}:Averaging"
    settings = ridge(name=method, rounds=rounds, consensus_steps=steps)
    return settings | {"topology": topology, "eval_every": rounds}


def test_a_mix_is_chebyshevs_polynomial_of_w(run):
    settings = averaging(RING, 1, 30)
    values, vectors = np.linalg.eigh(dense(Plan.read(settings).graph))
    polynomial = Polynomial.basis(30, domain=[values[0], values[-2]])
    mix = vectors * (polynomial(values) / polynomial(1)) @ vectors.T
    result = run(settings)
    state = final_state(result.path, 1)
    np.testing.assert_allclose(state["y"], mix @ state["first"].numpy(), atol=1e-7)
    assert result.metrics[-1]["exchanges"] == 30


@pytest.mark.parametrize("steps", [2, 3, 10, 200])
@pytest.mark.parametrize("ends", [(0.997, -0.33), (0.9, 0.2), (0.0, 0.0), (0.5, 0.5)])
def test_the_stated_spectrum_is_true_and_reaches_no_lower_than_ws(steps, ends):
    rule, w = ChebyshevAcceleration(Spectrum(*ends), steps), np.linspace(*ends, 2001)
    earlier = now = np.ones_like(w)
    for omega in rule.omegas:
        earlier, now = now, earlier + omega * ((1 + rule.gain * (w - 1)) * now - earlier)
    mixed = 1 + rule.share * (now - 1)
    assert mixed.max() == pytest.approx(rule.spectrum.second, abs=1e-6)
    assert mixed.min() == pytest.approx(rule.spectrum.smallest, abs=1e-3)
    assert mixed.min() >= min(ends[1], 0) - 1e-9


def test_on_a_ring_it_needs_under_a_third_of_the_exchanges(run):
    plain, fast = (
        final_state(run(averaging(RING, rounds, steps)).path, rounds)["y"].std(0).norm()
        for rounds, steps in ((900, 1), (30, 10))
    )
    assert fast < plain


def test_on_a_directed_graph_exchanges_are_repeated(run):
    state = final_state(run(averaging(LOPSIDED, 2, 3)).path, 2)
    pull = np.linalg.matrix_power(push_pull_weights(LOPSIDED["edges"])[0], 6)
    np.testing.assert_allclose(state["y"], pull @ state["first"].numpy(), atol=1e-12)


@pytest.mark.parametrize("name", ["dsgda-gt", "dsgda-fast", "dsgda-local"])
def test_methods_with_automatic_steps_reach_the_solution(run, name):
    rounds = {"dsgda-gt": 700}.get(name, 400)
    result = run(quick_ridge(name=name, rounds=rounds, alpha=100, consensus_steps=3))
    assert distance_to_solution(result) < 0.05


@pytest.mark.slow
def test_nodes_equal_the_simulator_with_local_variables(run):
    algorithm = {"name": "dsgda-local", "rounds": 8, "local_steps": 2, "consensus_steps": 3}
    settings = small(4, algorithm=algorithm, problem={"name": "data-cleaning"}, dtype="float64")
    real, simulated = (run(settings, backend) for backend in ("local", "sim"))
    torch.testing.assert_close(real.model, simulated.model, rtol=0, atol=1e-10)
