"""The losses of counts and of survival, against SciPy's distributions and against autograd."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.metrics import mean_poisson_deviance

from dsbo_node.data.event_rates import EventRates
from dsbo_node.problems.loss_choice import choose_rate_loss

COUNTS = EventRates("counts", mean_events=6.0, rates=(3.0,))
SURVIVAL = EventRates("survival", 0.5, rates=(0.2, 0.5, 0.1), cuts=(1.0, 2.5), last_time=4.0)


def draw(rates, rows=40, score_size=0.5):
    """Return scores and targets. Some durations are zero, or just at the end of an interval."""
    random = np.random.default_rng(0)
    durations = np.append([0, 1, 2.5], random.uniform(0, 4, rows - 3))
    events = random.poisson(3 * durations) if rates is COUNTS else np.arange(rows) % 3 != 2
    scores = score_size * random.normal(size=(rows, len(rates.rates)))
    return torch.tensor(scores), torch.tensor(np.column_stack([events, durations]))


def test_the_loss_of_counts_is_half_the_deviance_over_the_mean_count():
    scores, targets = (values[1:] for values in draw(COUNTS))
    counts, exposures = targets.T
    expected = 3 * exposures * scores[:, 0].exp()
    loss = choose_rate_loss(COUNTS)
    deviance = mean_poisson_deviance(counts, expected)
    assert loss.losses(scores, targets).mean() == pytest.approx(deviance / 2 / 6)

    # The likelihood leaves out only what no model can change.
    constant = counts * exposures.log() - torch.lgamma(counts + 1)
    ours = constant - loss.negative_log_likelihoods(scores, targets)
    assert ours.numpy() == pytest.approx(stats.poisson.logpmf(counts, expected))


def test_the_likelihood_of_survival_is_that_of_its_survival_curve():
    """An event counts by the curve's slope, and a censored row by the curve's height."""
    scores, targets = (values[3:] for values in draw(SURVIVAL))
    loss = choose_rate_loss(SURVIVAL)
    likelihoods = (-loss.negative_log_likelihoods(scores, targets)).exp()
    for row, (event, time), likelihood in zip(scores, targets.tolist(), likelihoods, strict=True):
        before, at = (float(loss.compute_survival(row[None], t)) for t in (time - 1e-7, time))
        assert likelihood == pytest.approx((before - at) / 1e-7 if event else at, rel=1e-5)

    usual, _ = integrate.quad(lambda t: 0.2 if t < 1 else 0.5 if t < 2.5 else 0.1, 0, 9)
    doubled = torch.tensor([[np.log(2), 0, 0]])
    assert loss.compute_survival(doubled, 9) == pytest.approx(np.exp(-2 * usual))
    assert loss.compute_survival(doubled, 0) == 1


@pytest.mark.parametrize("score_size", [0.5, 500], ids=["usual", "overflowing"])
@pytest.mark.parametrize("rates", [COUNTS, SURVIVAL], ids=["counts", "survival"])
def test_the_closed_forms_equal_autograd(rates, score_size):
    scores, targets = draw(rates, score_size=score_size)
    loss, direction = choose_rate_loss(rates), draw(rates)[0].flip(0)
    losses = loss.losses(scores.requires_grad_(), targets)
    (slopes,) = torch.autograd.grad(losses.sum(), scores, create_graph=True)
    (products,) = torch.autograd.grad((slopes * direction).sum(), scores)
    assert losses.isfinite().all() and slopes.isfinite().all()

    points = torch.stack([scores.T, direction.T]).detach().numpy()[None]
    found = loss.slopes_and_second_derivatives(points, targets.numpy()[None])
    assert found[0] == pytest.approx(torch.stack([slopes.T, products.T]).detach().numpy())
    in_numpy = loss.batched_losses(points[:, :1], targets.numpy()[None])
    assert in_numpy.ravel() == pytest.approx(losses.detach().numpy())
