import pytest
import torch
from torch.testing import assert_close

from dsbo_node.algorithms.base import MaxGossip
from dsbo_node.algorithms.parts.agreed_curvature import AgreedCurvature
from dsbo_node.algorithms.parts.global_maximum import GlobalMaximum
from dsbo_node.algorithms.parts.gossiped_curvature import GossipedCurvature
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import PowerIteration, draw_sample
from dsbo_node.algorithms.parts.transforms import identity
from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from tests.algorithms.quadratic import (
    QuadraticOracle,
    context_of,
    diagonal_oracle,
    layout_of,
    noise,
    point_for,
    spread_on_a_path,
)


def test_power_iteration_finds_each_agents_largest_eigenvalue_within_a_block():
    factors = noise(3, 7, 7)
    oracle = QuadraticOracle(factors @ factors.mT)
    _, second = layout_of(first=torch.zeros(3), second=torch.zeros(4)).entries
    source = PowerIteration(oracle, ParameterGroup.from_entries([second], start=3))
    found = source.measure(point_for(oracle), lambda gradients: gradients / 2, iterations=40)
    expected = torch.linalg.eigvalsh(oracle.hessians[:, 3:, 3:] / 2)[:, -1:]
    assert_close(found.curvature, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("changes", "exchanges"),
    [({"hops": 40}, 0), ({"hops": 41}, 41), ({"hops": 41, "is_lossy": True}, 0)],
)
def test_a_maximum_spreads_by_gossip_only_on_a_deep_reliable_graph(changes, exchanges):
    maximum = GlobalMaximum(context_of(diagonal_oracle([1.0]), **changes))
    gossip, values = MaxGossip(torch.zeros(42, 1)), torch.arange(42.0)[:, None]
    maximum.submit(gossip, values)
    for _ in range(exchanges):
        assert maximum.receive(gossip) is None
        spread_on_a_path(gossip)
    assert [maximum.receive(gossip), maximum.receive(gossip)] == [[41.0], None]


def test_the_agreed_curvature_rises_at_once_falls_slowly_and_is_checked_less_while_steady():
    oracle = diagonal_oracle([1.0, 0.1], [4.0, 0.1])
    curvature, at = AgreedCurvature(context_of(oracle)), point_for(oracle)
    state, _ = curvature.start(at)
    checks = {}
    for done in range(125):
        oracle.hessians *= {75: 10, 115: 0.1}.get(done, 1)
        if state.is_due(done):
            curvature.update(state, at, draw_sample(oracle, at), done)
            checks[done] = state.largest
    assert checks == pytest.approx({10: 4, 30: 4, 70: 4, 110: 40, 120: 28}, rel=1e-3)


def test_steps_back_off_after_a_surge_or_a_jump_and_then_recover():
    oracle = diagonal_oracle([4.0])
    curvature = AgreedCurvature(context_of(oracle))
    state, _ = curvature.start(point_for(oracle))
    state.largest, state.gradient_norm = 4.0, 1.0
    backoffs = []
    for largest, gradient_norm in [(4, 1), (4, 5), (4, 1), (12, 1)]:
        curvature.record(state, largest, gradient_norm)
        backoffs.append(state.backoff)
    assert backoffs == pytest.approx([1, 0.5, 0.5 * 1.05, 0.5 * 1.05**2 / 2])


def test_a_known_curvature_takes_no_gradient():
    oracle = diagonal_oracle([1.0, 1.0], stiffness={"w": torch.tensor([[0.5, 2.0]])})
    known = PresetStepParameters(curvature=3.0, longest_step=1.0, local_steps=1, alpha=1.0)
    curvature, at = AgreedCurvature(context_of(oracle, preset_steps=known)), point_for(oracle)
    state, _ = curvature.start(at)
    curvature.update(state, at, sample=None, done=10)
    assert (state.largest, oracle.calls) == (5.0, 0)


def test_a_gossiped_curvature_reaches_every_agent_and_then_falls_slowly():
    oracle = diagonal_oracle([1.0], [1.0], [1.0])
    context, at = context_of(oracle), point_for(oracle)
    curvature = GossipedCurvature(context, ParameterGroup.from_layout(context.y_layout), memory=0.5)
    state = curvature.start(at, draw_sample(oracle, at), identity)
    oracle.hessians[0] = 8
    for steps_done, checked_at in ((8, 8), (15, 8), (16, 16)):
        curvature.measure_if_due(state, at, draw_sample(oracle, at), identity, steps_done)
        assert state.checked_at == checked_at
    known = []
    for _ in range(6):
        spread_on_a_path(state.gossip)
        curvature.after_exchange(state)
        known.append(curvature.largest(state).flatten().round().tolist())
    # The first agent follows its own measurement at once, to within its margin of 1.15.
    assert known == [[7, 1, 1], [8, 1, 1], [8, 8, 1], [8, 8, 8], [8, 8, 8], [4, 4, 4]]
