"""A private run takes its scales from one noised histogram of the norms of its rows' gradients."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from dsbo_node.data.event_rates import EventRates
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.setup import Setup
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.gradients.class_weights import RowWeights
from dsbo_node.privacy.gradients.clipping import compute_row_norms
from dsbo_node.privacy.gradients.device_arrays import to_host
from dsbo_node.privacy.gradients.per_row import choose_differentiator
from dsbo_node.privacy.setup.scales import PrivateScales
from dsbo_node.problems.problem import ArrayRows
from dsbo_node.problems.user_code import user_code
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.setup import NoisedGradientNorms

BINS = 41  # The bins are powers of two, with a norm of 1 in the middle.
CLEAR_PEAK = 4.0  # A peak is believed if it passes so many deviations of the noise.


def agree_on_scales(
    setup: Setup,
    budgets: Mapping[str, PrivacyBudget],
    first_members: Collection[str],
    transport: Transport,
) -> PrivateScales:
    """Pool the first members' noised gradient norms, and derive the run's scales from them."""
    row_weights = RowWeights(setup.problem, "lower")
    own = NoisedGradientNorms(histogram=(0.0,) * BINS)
    for held, agent in enumerate(setup.agents):
        if agent.name in first_members:
            own = own.join(_release_gradient_norms(setup, held, budgets[agent.name], row_weights))
    agreed = transport.merge(own)
    peak = _find_peak(np.array(agreed.histogram), math.sqrt(agreed.histogram_variance))
    return PrivateScales(
        norm=peak or math.sqrt(setup.train.row_size) / 2,
        noise=math.sqrt(agreed.gradient_variance) / agreed.mass,
        steps=round(agreed.weighted_steps / agreed.mass),
        size=setup.y.size,
        has_class_weights=row_weights.depend_on_class,
        models_rates=setup.data_infos[0].rates is not None,
    )


def _release_gradient_norms(
    setup: Setup, held: int, budget: PrivacyBudget, row_weights: RowWeights
) -> NoisedGradientNorms:
    mass = setup.masses[held]
    step = budget.schedule["train"][ReleaseKind.STEP]
    bins = _bin_gradient_norms(setup, held, row_weights)
    histogram, deviation = budget.release_sampled_histogram(bins, BINS)
    rows_in_a_step = step.sampling * setup.train.counts[held]
    noise_on_mean = row_weights.largest * step.noise / (rows_in_a_step * math.sqrt(step.count))
    return NoisedGradientNorms(
        histogram=tuple(histogram.tolist()),
        histogram_variance=float(deviation**2),
        gradient_variance=float((mass * noise_on_mean) ** 2),
        mass=float(mass),
        weighted_steps=float(mass * step.count),
    )


@np.errstate(all="ignore")
def _bin_gradient_norms(setup: Setup, held: int, row_weights: RowWeights) -> np.ndarray:
    """Return the bin of each training row's gradient at the start, without its class weight."""
    differentiate = choose_differentiator(setup.problem, setup.call, setup.start.x.device)
    x = setup.start.x[held].numpy(force=True)
    y = setup.start.y[held].numpy(force=True)
    targets = setup.train.rows_of(held)[-1].numpy(force=True)
    numbers = np.arange(len(targets))
    norms = []
    with user_code(), setup.x.evaluating(), setup.y.evaluating():
        for first in range(0, len(numbers), differentiate.rows_at_once):
            batch = setup.train.take_arrays(
                held, numbers[first : first + differentiate.rows_at_once]
            )
            if rates := setup.data_infos[0].rates:
                batch = _give_each_row_half_an_event(batch, rates)
            gradients = differentiate("lower", x, y[None], batch, seed=0)
            norms.append(to_host(compute_row_norms(gradients.in_y)[0]))
    unweighted = np.concatenate(norms) / row_weights.look_up(targets)
    powers = np.nan_to_num(np.log2(unweighted)).round()
    bins: np.ndarray = (powers + BINS // 2).clip(0, BINS - 1).astype(np.int64)
    return bins


def _give_each_row_half_an_event(batch: ArrayRows, rates: EventRates) -> ArrayRows:
    """Replace the targets by ones whose residual is ½, as a class's is at the start.

    Where events are rare, most rows have a tiny gradient, and a bound of that size would erase the
    few rows that tell anything. The duration becomes zero, so that no event is expected.
    """
    targets = np.zeros_like(batch[-1])
    targets[:, 0] = rates.scale / 2
    return (*batch[:-1], targets)


def _find_peak(histogram: np.ndarray, deviation: float) -> float | None:
    """Return the commonest norm, or None if the noise hides it."""
    inner = histogram[1:-1]  # The end bins hold what is zero or not finite.
    top = int(np.convolve(inner, [0.5, 1, 0.5], "same").argmax())
    if inner[top] < CLEAR_PEAK * deviation:
        return None
    near = np.arange(max(top - 1, 0), min(top + 2, len(inner)))
    return float(2 ** np.average(near + 1 - BINS // 2, weights=inner[near].clip(0)))
