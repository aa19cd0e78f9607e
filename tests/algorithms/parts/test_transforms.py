import pytest
import torch
from torch.testing import assert_close

from dsbo_node.algorithms.parts.transforms import (
    chain,
    clip_by_usual_norm,
    favour_means,
    moving_average,
    nesterov,
    scale_and_add,
    scale_by_rms,
)
from tests.algorithms.quadratic import noise


def path_of_torch(optimiser, gradients, **settings):
    weights = torch.zeros_like(gradients[0])
    stepper = optimiser([weights], foreach=False, **settings)
    for gradient in gradients:
        weights.grad = gradient.clone()
        stepper.step()
    return weights


def test_nesterov_takes_the_steps_of_torchs_sgd():
    gradients, momentum = noise(20, 3, 5), torch.zeros(3, 5)
    updates = [nesterov(momentum, decay=0.8)(gradient.clone()) for gradient in gradients]
    expected = path_of_torch(torch.optim.SGD, gradients, lr=0.2, momentum=0.8, nesterov=True)
    assert_close(-sum(updates), expected)


@pytest.mark.parametrize(("share", "is_stable"), [(0.98, True), (1.02, False)])
def test_nesterov_is_stable_up_to_its_documented_limit(share, is_stable):
    step_size = share * 2 * 1.9 / (0.1 * 2.8)
    weight, momentum = torch.ones(1, 1), torch.zeros(1, 1)
    for _ in range(200):
        weight -= step_size * nesterov(momentum, decay=0.9)(weight.clone())
    assert bool(weight.abs() < 1) == is_stable


def test_rms_is_torchs_adam_without_momentum_and_an_average_has_geometric_weights():
    gradients = noise(20, 3, 5)
    average, squares, total = torch.zeros(3, 3, 5)
    for count, gradient in enumerate(gradients, start=1):
        total -= scale_by_rms(squares, count, decay=0.95)(gradient)
        moving_average(average, decay=0.7)(gradient)
    assert_close(total, path_of_torch(torch.optim.Adam, gradients, lr=1, betas=(0.0, 0.95)))
    weights = 0.3 * 0.7 ** torch.arange(19, -1, -1)
    assert_close(average, torch.einsum("t,tas->as", weights, gradients))


def test_an_agent_that_is_not_active_keeps_its_momentum():
    momentum = torch.ones(2, 3)
    nesterov(momentum, decay=0.5, active=torch.tensor([1.0, 0.0]))(torch.zeros(2, 3))
    assert momentum.tolist() == [[0.5] * 3, [1.0] * 3]


def test_a_chain_applies_its_transforms_from_left_to_right():
    double, add_one = (scale_and_add(*torch.tensor(pair)) for pair in ([2.0, 0.0], [1.0, 1.0]))
    assert chain(double, add_one)(torch.tensor([3.0])).item() == 7


def test_an_unusually_long_update_of_y_shortens_that_of_z_too():
    updates = torch.tensor([[[30.0, 40.0], [5.0, 0.0]], [[3.0, 4.0], [0.0, 0.0]]])
    usual_norm = torch.tensor([5.0, 5.0])
    clipped = clip_by_usual_norm(usual_norm, factor=2, decay=0.5)(updates)
    assert_close(clipped, torch.tensor([[[6.0, 8.0], [1.0, 0.0]], [[3.0, 4.0], [0.0, 0.0]]]))
    assert usual_norm.tolist() == [7.5, 5.0]


@pytest.mark.parametrize(
    ("trend", "mean", "expected"), [(1.0, 0.1, 1.1), (0.0, 0.1, 0.1), (-1.0, 0.1, 0.1), (1, 1, 2.5)]
)
def test_a_mean_that_keeps_its_sign_is_boosted_up_to_a_limit(trend, mean, expected):
    trends = torch.full((1, 1), float(trend))
    updates = favour_means(trends, [slice(0, 2)])(torch.tensor([[mean - 1.0, mean + 1.0, 7.0]]))
    assert_close(updates, torch.tensor([[expected - 1, expected + 1, 7.0]]))
    assert trends.item() == pytest.approx(0.8 * trend + 0.2)


@pytest.mark.parametrize(("entries", "share"), [(8, 1.0), (64, 0.5), (1000, 0.4)])
def test_the_differences_among_many_entries_move_slowly(entries, share):
    signs = torch.tensor([[1.0, -1.0] * (entries // 2)])
    assert_close(favour_means(torch.zeros(1, 1), [slice(None)])(signs.clone()), share * signs)
