import pytest
import torch
from torch.testing import assert_close

from dsbo import Variable
from dsbo_node.algorithms.parts.x_adam import XAdam
from dsbo_node.algorithms.parts.x_normalized import XNormalizedDescent
from dsbo_node.algorithms.parts.x_scales_and_bounds import XScalesAndBounds
from tests.algorithms.quadratic import context_of, diagonal_oracle, layout_of, spread_on_a_path


def context_with_x(hops=2, **variables):
    return context_of(diagonal_oracle([1.0]), x=layout_of(**variables), hops=hops)


def test_x_moves_in_units_of_its_scale_and_within_its_bounds():
    bounded = Variable(torch.zeros(2), scale=10, bounds=(-2, 20))
    space = XScalesAndBounds(layout_of(free=Variable(torch.zeros(1), scale=3), bounded=bounded))
    moved = space.descend(torch.zeros(1, 3), torch.tensor([[2.0, 1.0, -1.0]]), step_size=0.5)
    assert moved.tolist() == [[-3, -2, 5]]


def test_adams_first_steps_have_their_documented_lengths_whatever_the_gradients_size():
    own = Variable(torch.zeros(1), scale=2, local=True)
    context = context_with_x(shared=torch.zeros(1), own=own)
    adam = XAdam(context, None, 1.0, has_network=False, local_delay=0)
    x, delta = torch.zeros(1, 2), torch.tensor([[1e-4, -300.0]])
    state = adam.start(x)
    adam.move_local_entries(state, x, delta, done=0, active=None)
    assert_close(x, torch.tensor([[0.0, 0.05 * 2]]))
    adam.track(state, delta)
    adam.move_shared_entries(state, x, done=0, local_steps=9)
    assert_close(x, torch.tensor([[-0.05 * 3, 0.05 * 2]]))
    assert adam.peak_step(state, local_steps=400) == 0.25


def test_local_entries_wait_for_a_twentieth_of_the_run():
    context = context_with_x(own=Variable(torch.zeros(1), local=True))
    adam = XAdam(context, None, 1.0, has_network=False)
    x, delta, first = torch.zeros(1, 1), torch.ones(1, 1), context.horizon // 20
    state = adam.start(x)
    adam.move_local_entries(state, x, delta, done=first - 1, active=None)
    assert x.item() == 0
    adam.move_local_entries(state, x, delta, done=first, active=None)
    assert x.item() < 0


def test_the_steepest_entry_at_any_agent_sets_the_step_and_none_outruns_it():
    descent = XNormalizedDescent(context_with_x(x=torch.zeros(2)), connectivity=1.0)
    x, v = torch.zeros(2, 2), torch.tensor([[1.0, -2.0], [10.0, 0.0]])
    state = descent.start(x)
    assert descent.move(state, x, v, done=0) == pytest.approx(0.005)
    assert_close(x, -0.005 * v)
    before = x.clone()
    descent.move(state, x, 1000 * v, done=1)
    assert_close(x - before, -0.05 * v.sign(), rtol=1e-3, atol=0)


def test_on_a_deep_graph_each_agent_goes_by_the_steepest_entry_that_it_has_heard_of():
    descent = XNormalizedDescent(context_with_x(hops=41, x=torch.zeros(1)), connectivity=1.0)
    v = torch.tensor([[10.0], [1.0], [1.0]])
    state = descent.start(v)
    descent.move(state, torch.zeros(3, 1), v, done=0)
    spread_on_a_path(state.gossip)
    x = torch.zeros(3, 1)
    descent.move(state, x, v, done=0)
    assert_close(x.flatten(), torch.tensor([-0.05, -0.005, -0.05]))
