"""The private oracle clips and noises gradients, so all that is computed from them is private."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.gradients.class_weights import RowWeights
from dsbo_node.privacy.gradients.clipping import add_clipped, sum_clipped
from dsbo_node.privacy.gradients.device_arrays import to_device, to_host
from dsbo_node.privacy.gradients.per_row import choose_differentiator
from dsbo_node.privacy.noise import NoiseSource
from dsbo_node.problems.builtin.l2_tuning import L2Tuning
from dsbo_node.problems.oracles.base import Batch, ObjectiveWeights, Oracle, require_scalar
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.priors import FlattenedPriors
from dsbo_node.problems.problem import Array, ArrayRows, Problem, defines
from dsbo_node.summaries.disclosure import ReleaseKind

# α times a row's gap between y's and z's gradients is clipped to this many clipping bounds.
GAP_BOUND = 1.0
# A row's δ is clipped to this, in units of the loss for a step of each variable's scale.
X_BOUND = 0.5
# The gap and δ get these shares of a step's privacy. z's gradient has the rest.
GAP_SHARE = 0.1
X_SHARE = 0.15


class _NoiseScale(NamedTuple):
    """These are the arguments of `NoiseSource.add_noise` for one sum."""

    sensitivity: float
    multiplier: float

    def cover_both(self, other: "_NoiseScale") -> "_NoiseScale":
        """Return the scale for a sum over two splits. No row is in both, so the wider one does."""
        multiplier = max(self.multiplier, other.multiplier)
        deviation = max(self.sensitivity * self.multiplier, other.sensitivity * other.multiplier)
        return _NoiseScale(deviation / multiplier, multiplier)


@dataclass
class _ClippedSums:
    """These are the sums of clipped gradients over one sample of one split, still without noise.

    Attributes:
        in_y: The sums in y, of shape (points, q). Of two points, the first is the gap.
        in_x: The sum of the rows' δ.
        per_row: The factor that turns a sum into a mean. It divides by the expected number of
            rows, since the real one would tell of them.
        sensitivity: The sensitivity of such a mean, for a bound of 1.
        multiplier: The noise multiplier that this split's steps need.
    """

    in_y: Array
    in_x: Array
    per_row: float
    sensitivity: float
    multiplier: float

    def scale_noise(self, bound: float, share: float) -> _NoiseScale:
        """Return the scale for a mean with this bound and this share of the step's privacy."""
        return _NoiseScale(self.sensitivity * bound, self.multiplier / math.sqrt(share))


class _StepQuery(NamedTuple):
    """This is one agent's request for gradients, with the randomness that was paid for it."""

    agent: int
    x: Array
    theta: Array
    alpha: float
    upper_weight: float
    noise: NoiseSource


class PrivateOracle(Oracle):
    """Each call of this oracle is one release at each agent, on secret Poisson samples of its rows.

    Noise on y's and z's gradients apart would be multiplied by α. So it releases three sums:
    z's gradient; α times the gap between y's and z's, with f's gradient; and δ. Both splits add
    to the last two. The penalties read no rows, and are added exactly.

    Clipping every row to one bound would cancel class weights. So a row's bound is multiplied by
    its weight, which is the same as clipping first and weighing afterwards, and the noise is made
    for the heaviest class.

    Args:
        budgets: The budget of each agent.
        clipping_bound: The largest norm that a row's gradient in y keeps.
        tunes_x: Whether x moves. If not, only z's gradient is released.
    """

    def __init__(
        self,
        *,
        problem: Problem,
        call: PerAgentCaller,
        val: StackedSplit,
        train: StackedSplit,
        weights: ObjectiveWeights,
        priors: FlattenedPriors | None,
        budgets: Sequence[PrivacyBudget],
        clipping_bound: float,
        tunes_x: bool,
    ) -> None:
        super().__init__(problem, call, train.example, weights, priors)
        self._budgets = budgets
        self._bound = clipping_bound
        self._tunes_x = tunes_x
        self._device = train.tensors[0].device
        self._differentiate = choose_differentiator(problem, call, self._device)
        self._x_scale = call.x.fill_by_entry(lambda entry: entry.scale).numpy(force=True)
        self._row_weights = {level: RowWeights(problem, level) for level in ("lower", "upper")}
        self._splits = {"train": train, "val": val}
        self._row_digests = [
            _digest(*_read_rows(train, agent), *_read_rows(val, agent))
            for agent in range(len(budgets))
        ]

    def draw(self) -> Batch:
        """Return the next batch, which has only a number. Its rows are sampled in secret later."""
        self.state.draws += 1
        return Batch([], [], self.state.draws)

    @np.errstate(all="ignore")
    def _compute_penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        all_x, all_theta = x.numpy(force=True), theta.numpy(force=True)
        delta, gradient = self._differentiate_penalties(all_x, all_theta, alpha)
        for agent in range(len(self._budgets)):
            if self._active is None or self._active[agent]:
                query = self._pay_for_step(agent, all_x[agent], all_theta[agent], alpha, batch.draw)
                self._add_noised_gradients(query, delta[agent], gradient[agent])
        return torch.from_numpy(delta).to(x.device), torch.from_numpy(gradient).to(x.device)

    def _pay_for_step(
        self, agent: int, x: Array, theta: Array, alpha: float, draw: int
    ) -> _StepQuery:
        upper_weights = self._weights.upper
        upper_weight = 1.0 if upper_weights is None else float(upper_weights[agent])
        settings = np.array([alpha, self._bound, upper_weight])
        noise = self._budgets[agent].spend(
            ReleaseKind.STEP, draw, self._row_digests[agent], x, theta, settings
        )
        return _StepQuery(agent, x, theta, alpha, upper_weight, noise)

    def _add_noised_gradients(self, query: _StepQuery, delta: Array, gradient: Array) -> None:
        """Add the part of one agent's δ and G that depends on its rows."""
        if not self._tunes_x:  # Then y is of no use, so z gets all of the budget.
            train = self._sum_sample(query, "train", query.theta[1:], weight=1.0)
            z_scale = train.scale_noise(self._bound, share=1)
            gradient += self._add_noise_in_y(query, train.in_y[0] * train.per_row, z_scale)
            return

        train = self._sum_sample(query, "train", query.theta, weight=1.0)
        val = self._sum_sample(query, "val", query.theta[:1], weight=query.upper_weight)
        x_share = X_SHARE if self._differentiate.reads_x else 0.0

        # z's gradient goes into both rows of G, since y's is z's plus the gap.
        z_scale = train.scale_noise(self._bound, share=1 - GAP_SHARE - x_share)
        gradient += self._add_noise_in_y(query, train.in_y[1] * train.per_row, z_scale)

        gap_and_upper = train.in_y[0] * (query.alpha * train.per_row) + val.in_y[0] * val.per_row
        gap_scale = train.scale_noise(GAP_BOUND * self._bound, share=GAP_SHARE)
        upper_scale = val.scale_noise(self._bound, share=1 - x_share)
        both_scale = gap_scale.cover_both(upper_scale)
        gradient[0] += self._add_noise_in_y(query, gap_and_upper, both_scale) / query.alpha

        if x_share:
            in_x = train.in_x * train.per_row + val.in_x * val.per_row
            x_scale = train.scale_noise(X_BOUND, x_share).cover_both(
                val.scale_noise(X_BOUND, x_share)
            )
            delta += query.noise.add_noise(in_x, *x_scale) / self._x_scale

    def _add_noise_in_y(self, query: _StepQuery, mean: Array, scale: _NoiseScale) -> Array:
        """Return a mean of gradients in y with noise. Site effects get a copy of the answer."""
        noised = query.noise.add_noise(mean, *scale)
        if site_effects := self._differentiate.site_effects:
            noised[site_effects.own] = noised[site_effects.shared]
        return noised

    def _sum_sample(
        self, query: _StepQuery, split: str, points: Array, weight: float
    ) -> _ClippedSums:
        """Draw a Poisson sample of the split, and add up its rows' clipped gradients."""
        rows = self._splits[split]
        count = int(rows.counts[query.agent])
        level = "lower" if split == "train" else "upper"
        row_weights = self._row_weights[level]
        step = self._budgets[query.agent].schedule[split][ReleaseKind.STEP]
        sample = query.noise.sample_rows(count, step.sampling)
        seed = query.noise.draw_seed()

        per_row = weight / (step.sampling * count) if count else 0.0
        in_y, in_x = to_device(np.zeros_like(points), self._device), np.zeros_like(query.x)
        at_once = self._differentiate.rows_at_once
        for first in range(0, len(sample), at_once):
            batch = rows.take_arrays(query.agent, sample[first : first + at_once])
            gradients = self._differentiate(level, query.x, points, batch, seed + first)
            weights = np.full(len(batch[-1]), row_weights.look_up(batch[-1]), points.dtype)
            bounds = to_device(weights * self._bound, self._device)
            add_clipped(gradients.in_y, bounds, in_y, GAP_BOUND / query.alpha)
            if gradients.in_x is not None:
                row_deltas = self._compute_row_deltas(gradients.in_x, query.alpha) * self._x_scale
                in_x += sum_clipped(row_deltas, weights * X_BOUND)
        return _ClippedSums(
            in_y=to_host(in_y),
            in_x=in_x,
            per_row=per_row,
            sensitivity=abs(per_row) * row_weights.largest,
            multiplier=step.noise,
        )

    def _compute_row_deltas(self, in_x: Array, alpha: float) -> Array:
        """Return each row's part of δ, from its gradients in x at y alone, or at y and z."""
        if len(in_x) == 1:
            return np.asarray(in_x[0])
        at_y, at_z = in_x
        likelihood = self._priors.likelihood.numpy(force=True) if self._priors else 0.0
        return np.asarray(alpha * (at_y - at_z) + likelihood * at_z)

    def _differentiate_penalties(self, x: Array, theta: Array, alpha: float) -> tuple[Array, Array]:
        """Return the part of all agents' δ and G that reads no rows."""
        problem = self._problem
        if isinstance(problem, L2Tuning):
            return problem.gradients_without_rows(x, theta, alpha)
        if not defines(problem, "penalty"):
            return np.zeros_like(x), np.zeros_like(theta)
        at_x = torch.from_numpy(x).to(self._device).requires_grad_()
        at_theta = torch.from_numpy(theta).to(self._device).requires_grad_()
        penalty = self._call.wrap_for_flat_vectors(
            lambda x, y: require_scalar(problem.penalty(x, y), "penalty")
        )
        with torch.enable_grad():
            gaps = []
            for own_x, (y, z) in zip(at_x, at_theta, strict=True):
                gaps.append(penalty(own_x, y) - penalty(own_x, z))
            total = torch.stack(gaps).sum()
        if not total.requires_grad:
            return np.zeros_like(x), np.zeros_like(theta)
        in_x, in_theta = torch.autograd.grad(total, (at_x, at_theta), materialize_grads=True)
        in_theta[:, 1].neg_()  # G has z's own gradient, but z's penalty was subtracted.
        return (alpha * in_x).numpy(force=True), in_theta.numpy(force=True)


def _read_rows(split: StackedSplit, agent: int) -> ArrayRows:
    return tuple(tensor.numpy(force=True) for tensor in split.rows_of(agent))


def _digest(*arrays: Array) -> Array:
    content_hash = hashlib.sha256()
    for array in arrays:
        content_hash.update(np.ascontiguousarray(array).data)
    return np.frombuffer(content_hash.digest(), np.uint8)
