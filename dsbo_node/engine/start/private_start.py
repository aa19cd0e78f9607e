"""The one look at the rows' gradients from which a private run takes its scales."""

import math
from collections.abc import Collection

import numpy as np

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.setup import Setup
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.disclosures import Disclosure, disclosing
from dsbo_node.privacy.scales import PrivateScales
from dsbo_node.problems.clipping import row_norms
from dsbo_node.problems.private_oracle import RowWeights
from dsbo_node.problems.row_gradients import differentiator
from dsbo_node.problems.user_code import user_code

BINS = 41  # of gradient norms: powers of two, with 1 in the middle
CLEAR_PEAK = 4.0  # deviations of the noise


def agree_on_scales(setup: Setup, founders: Collection[str], transport: Transport) -> PrivateScales:
    # The histogram, the variances of its noise and of the gradients', the weights, and the steps.
    own, class_weights = np.zeros(BINS + 4), RowWeights(setup.problem, "lower")
    for held, agent in enumerate(setup.agents):
        if agent.name in founders:
            curator, weight = setup.curators[held], setup.masses[held]
            step = curator.schedule["train"][Use.STEP]
            histogram, deviation = curator.sampled_histogram(_bins_of_norms(setup, held), BINS)
            rows_in_a_step = step.sampling * setup.train.counts[held]
            on_mean = class_weights.largest * step.noise / (rows_in_a_step * math.sqrt(step.count))
            totals = deviation**2, (weight * on_mean) ** 2, weight, weight * step.count
            own += np.append(histogram, totals)
    with disclosing(Disclosure.STEP_SIZES):
        agreed = transport.merge(own.tolist(), lambda a, b: np.add(a, b).tolist())
    *counts, variance, on_sum, mass, steps = agreed
    usual = _peak(np.array(counts), math.sqrt(variance)) or math.sqrt(setup.train.row_size) / 2
    return PrivateScales(
        norm=usual,
        noise=math.sqrt(on_sum) / mass,
        steps=round(steps / mass),
        size=setup.y.size,
        has_class_weights=bool(class_weights),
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
