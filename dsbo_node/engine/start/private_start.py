"""The one look at the rows' gradients from which a private run takes its scales."""

import math
from collections.abc import Collection

import numpy as np

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.setup import Setup
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.scales import PrivateScales
from dsbo_node.problems.clipping import row_norms
from dsbo_node.problems.private_oracle import RowWeights
from dsbo_node.problems.row_gradients import differentiator
from dsbo_node.problems.user_code import user_code
from dsbo_node.summaries.setup import NoisedGradientNorms

BINS = 41  # of gradient norms: powers of two, with 1 in the middle
CLEAR_PEAK = 4.0  # deviations of the noise


def agree_on_scales(setup: Setup, founders: Collection[str], transport: Transport) -> PrivateScales:
    """Pool the founders' noised gradient norms, and derive the run's scales from them."""
    class_weights = RowWeights(setup.problem, "lower")
    own = NoisedGradientNorms(histogram=(0.0,) * BINS)
    for held, agent in enumerate(setup.agents):
        if agent.name in founders:
            own = own.join(_release_gradient_norms(setup, held, class_weights))
    agreed = transport.merge(own)
    peak = _peak(np.array(agreed.histogram), math.sqrt(agreed.histogram_variance))
    return PrivateScales(
        norm=peak or math.sqrt(setup.train.row_size) / 2,
        noise=math.sqrt(agreed.gradient_variance) / agreed.mass,
        steps=round(agreed.weighted_steps / agreed.mass),
        size=setup.y.size,
        has_class_weights=bool(class_weights),
    )


def _release_gradient_norms(
    setup: Setup, held: int, class_weights: RowWeights
) -> NoisedGradientNorms:
    curator, mass = setup.curators[held], setup.masses[held]
    step = curator.schedule["train"][Use.STEP]
    histogram, deviation = curator.sampled_histogram(_bins_of_norms(setup, held), BINS)
    rows_in_a_step = step.sampling * setup.train.counts[held]
    noise_on_mean = class_weights.largest * step.noise / (rows_in_a_step * math.sqrt(step.count))
    return NoisedGradientNorms(
        histogram=tuple(histogram.tolist()),
        histogram_variance=float(deviation**2),
        gradient_variance=float((mass * noise_on_mean) ** 2),
        mass=float(mass),
        weighted_steps=float(mass * step.count),
    )


@np.errstate(all="ignore")
def _bins_of_norms(setup: Setup, held: int) -> np.ndarray:
    differentiate = differentiator(setup.problem, setup.call, setup.start.x.device)
    x, y = (start[held].numpy(force=True) for start in (setup.start.x, setup.start.y))
    rows, step = (
        [t.numpy(force=True) for t in setup.train.rows_of(held)],
        differentiate.rows_at_once,
    )
    with user_code(), setup.x.evaluating(), setup.y.evaluating():
        norms = [
            row_norms(differentiate("lower", x, y[None], batch, 0).in_y)[0]
            for first in range(0, len(rows[0]), step)
            for batch in [tuple(each[first : first + step] for each in rows)]
        ]
    weights = RowWeights(setup.problem, "lower").of_rows(rows[-1])
    powers = np.nan_to_num(np.log2(np.concatenate(norms) / weights)).round()
    bins: np.ndarray = (powers + BINS // 2).clip(0, BINS - 1).astype(np.int64)
    return bins


def _peak(histogram: np.ndarray, deviation: float) -> float | None:
    """None if the noise hides it. The end bins hold what is zero or not finite."""
    inner = histogram[1:-1]
    top = int(np.convolve(inner, [0.5, 1, 0.5], "same").argmax())
    if inner[top] < CLEAR_PEAK * deviation:
        return None
    near = np.arange(max(top - 1, 0), min(top + 2, len(inner)))
    return float(2 ** np.average(near + 1 - BINS // 2, weights=inner[near].clip(0)))
