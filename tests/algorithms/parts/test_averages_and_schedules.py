import math

import pytest
import torch
from torch.testing import assert_close

from dsbo_node.algorithms.parts.averages import update_running_average, update_tracked_average
from dsbo_node.algorithms.parts.penalty_weight import choose_alpha, choose_pooling_alpha
from dsbo_node.algorithms.parts.schedules import connectivity_factor, cosine_decay, linear_warm_up
from dsbo_node.algorithms.update_rules.base import stretch_local_steps
from tests.algorithms.quadratic import layout_of, noise


@pytest.mark.parametrize("power", [0, 4])
def test_a_running_average_weighs_steps_by_a_polynomial(power):
    values, average = noise(30, 3), torch.zeros(3)
    for done, value in enumerate(values):
        update_running_average(average, value, done, power=power)
    weights = torch.tensor([float(math.comb(done + power, power)) for done in range(30)])
    assert_close(average, weights @ values / weights.sum())


def test_mixed_trackers_find_the_agents_mean():
    ring = (torch.eye(5) + torch.eye(5).roll(1, 0) + torch.eye(5).roll(-1, 0)) / 3
    values, tracker, average = noise(5, 2), torch.zeros(5, 2), torch.zeros(5, 2)
    for _ in range(40):
        update_tracked_average(tracker, average, values, decay=0.5)
        tracker = ring @ tracker
    assert_close(tracker, values.mean(0).expand(5, 2))


def test_the_decay_is_torchs_cosine_annealing_and_stays_at_its_floor():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, T_max=10, eta_min=0.03)
    for done in range(11):
        assert cosine_decay(done, 10) == pytest.approx(annealing.get_last_lr()[0])
        optimiser.step()
        annealing.step()
    assert cosine_decay(25, 10) == 0.03
    assert cosine_decay(5, 10, power=2, floor=0) == pytest.approx(0.25)


def test_the_warm_up_rises_evenly():
    assert [linear_warm_up(done, length=4) for done in range(5)] == [0.25, 0.5, 0.75, 1, 1]


def test_steps_follow_the_root_of_a_small_gap():
    assert [connectivity_factor(gap) for gap in (0.03, 0.12, 1)] == [0.5, 1, 1]


def test_local_steps_fill_the_time_of_an_exchange_up_to_twice_their_number():
    assert [stretch_local_steps(10, cost) for cost in (0, 14, 500)] == [10, 14, 20]


def test_alpha_grows_with_the_inputs_or_the_parameters_for_each_validation_row():
    linear, wide = layout_of(w=torch.zeros(1, 500)), layout_of(w=torch.zeros(100, 50))
    assert [choose_alpha(linear, rows) for rows in (1, 200, 10**6)] == [1000, 100, 10]
    assert choose_alpha(wide, 1000) == 20
    assert [choose_pooling_alpha(5000, rows, smallest=10) for rows in (100, 2500)] == [50, 10]
