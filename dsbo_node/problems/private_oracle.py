"""Gradients with differential privacy. Whatever a method computes from them is private too."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.shards import Shards
from dsbo_node.errors import SettingError
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.curator import Curator
from dsbo_node.privacy.randomness import Secret
from dsbo_node.problems.batched_call import BatchedCall
from dsbo_node.problems.clipping import add_clipped, clipped_sum
from dsbo_node.problems.l2_tuning import L2Tuning
from dsbo_node.problems.oracle import Batch, Oracle, scalar
from dsbo_node.problems.problem import Array, Problem, defines
from dsbo_node.problems.row_gradients import RowGradients, differentiator

GAP_BOUND = 1.0  # of α times a row's gap between y and z, in clipping bounds
X_BOUND = 0.5  # of a row's δ, in units of the loss for a step of each variable's scale
GAP_SHARE, X_SHARE = 0.1, 0.15  # of a step's privacy; z's gradient has the rest


@dataclass
class _Sums:
    """Over one sample. `in_y` is (points, q); of two points, the first is the gap."""

    in_y: Array
    in_x: Array
    per_row: float  # 1 over the expected number of rows, since the real one would tell of them
    sensitivity: float  # of `per_row` times a sum whose bound is 1
    multiplier: float  # of the noise that this split's steps need

    def noise(self, bound: float, share: float) -> "_Noise":
        """For a sum with that bound, which may use that share of the step's privacy."""
        return _Noise(self.sensitivity * bound, self.multiplier / math.sqrt(share))


class _Noise(NamedTuple):
    """The arguments of `Secret.noised`."""

    sensitivity: float
    multiplier: float

    def covering(self, other: "_Noise") -> "_Noise":
        """For a sum over two splits. No row is in both, so the wider noise covers both."""
        multiplier = max(self.multiplier, other.multiplier)
        deviation = max(self.sensitivity * self.multiplier, other.sensitivity * other.multiplier)
        return _Noise(deviation / multiplier, multiplier)


class PrivateOracle(Oracle):
    """Each call is one release at each agent, on secret Poisson samples of its rows.

    Noise on y's and z's gradients apart would be multiplied by α. So it releases three sums:
    z's gradient; α times the gap between y's and z's, with f's gradient; and δ. Both splits add
    to the last two. The penalties read no rows, and are added exactly.

    Clipping every row to one bound would cancel class weights. So a row's bound is multiplied by
    its weight, which is the same as clipping first and weighing afterwards, and the noise is made
    for the heaviest class.
    """

    def __init__(
        self,
        problem: Problem,
        call: BatchedCall,
        val: Shards,
        train: Shards,
        curators: Sequence[Curator],
        bound: float,
        tunes_x: bool,
    ) -> None:
        super().__init__(problem, call, val, train, {})
        self._curators, self._bound, self._tunes_x = curators, bound, tunes_x
        self._device = train.tensors[0].device
        self._differentiate = differentiator(problem, call, self._device)
        self._x_scale = call.x.each_entry(lambda entry: entry.scale).numpy(force=True)
        self._rows = [
            {
                name: tuple(tensor.numpy(force=True) for tensor in split.rows_of(agent))
                for name, split in (("train", train), ("val", val))
            }
            for agent in range(len(curators))
        ]
        self._class_weights = {level: RowWeights(problem, level) for level in ("lower", "upper")}
        self._digests = [_digest(*own["train"], *own["val"]) for own in self._rows]

    def draw(self) -> Batch:
        """It holds no rows, so the oracle's other methods have none to read."""
        self.state.draws += 1
        return Batch([], [], self.state.draws)

    def everything(self) -> Batch:
        raise NotImplementedError

    def features(self, rows: int) -> Iterator[Tensor]:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def _own_penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        at_x, points = x.numpy(force=True), theta.numpy(force=True)
        delta, gradient = self._of_penalties(at_x, points, alpha)
        for agent, curator in enumerate(self._curators):
            if self._active is None or self._active[agent]:
                own_x, own_points = at_x[agent], points[agent]
                weight = 1.0 if self._upper_weights is None else float(self._upper_weights[agent])
                settings = np.array([alpha, self._bound, weight])
                secret = curator.demand(
                    Use.STEP, batch.draw, self._digests[agent], own_x, own_points, settings
                )
                self._release(
                    agent, secret, own_x, own_points, alpha, weight, delta[agent], gradient[agent]
                )
        return torch.from_numpy(delta).to(x.device), torch.from_numpy(gradient).to(x.device)

    def _release(
        self,
        agent: int,
        secret: Secret,
        x: Array,
        theta: Array,
        alpha: float,
        upper_weight: float,
        delta: Array,
        gradient: Array,
    ) -> None:
        """Adds the rows' part to `delta` and `gradient`."""
        bound = self._bound
        if not self._tunes_x:  # y is of no use, so z gets all of the budget
            train = self._sums(agent, "train", secret, x, theta[1:], alpha)
            gradient += secret.noised(train.in_y[0] * train.per_row, *train.noise(bound, 1))
            return
        train = self._sums(agent, "train", secret, x, theta, alpha)
        val = self._sums(agent, "val", secret, x, theta[:1], alpha, upper_weight)
        x_share = X_SHARE if self._differentiate.reads_x else 0.0
        of_z = train.noise(bound, 1 - GAP_SHARE - x_share)
        gradient += secret.noised(train.in_y[1] * train.per_row, *of_z)
        pull = train.in_y[0] * (alpha * train.per_row) + val.in_y[0] * val.per_row
        of_pull = train.noise(GAP_BOUND * bound, GAP_SHARE).covering(val.noise(bound, 1 - x_share))
        gradient[0] += secret.noised(pull, *of_pull) / alpha
        if x_share:
            in_x = train.in_x * train.per_row + val.in_x * val.per_row
            of_x = train.noise(X_BOUND, x_share).covering(val.noise(X_BOUND, x_share))
            delta += secret.noised(in_x, *of_x) / self._x_scale

    def _sums(
        self,
        agent: int,
        split: str,
        secret: Secret,
        x: Array,
        points: Array,
        alpha: float,
        weight: float = 1.0,
    ) -> _Sums:
        rows, step = self._rows[agent][split], self._curators[agent].schedule[split][Use.STEP]
        picked, seed = secret.sample(len(rows[0]), step.sampling), secret.seed()
        per_row = weight / (step.sampling * len(rows[0])) if len(rows[0]) else 0.0
        level, at_once = "lower" if split == "train" else "upper", self._differentiate.rows_at_once
        class_weights = self._class_weights[level]
        sensitivity = abs(per_row) * class_weights.largest
        sums = _Sums(np.zeros_like(points), np.zeros_like(x), per_row, sensitivity, step.noise)
        for first in range(0, len(picked), at_once):
            batch = tuple(each.take(picked[first : first + at_once], axis=0) for each in rows)
            found = self._differentiate(level, x, points, batch, seed + first)
            weights = class_weights.of_rows(batch[-1])
            add_clipped(found.in_y, weights * self._bound, sums.in_y, GAP_BOUND / alpha)
            if found.in_x is not None:
                in_x = self._rows_delta(found, alpha) * self._x_scale
                sums.in_x += clipped_sum(in_x, weights * X_BOUND)
        return sums

    def _rows_delta(self, found: RowGradients, alpha: float) -> Array:
        assert found.in_x is not None
        if len(found.in_x) == 1:
            return np.asarray(found.in_x[0])
        at_y, at_z = found.in_x
        likelihood = self._anchors.likelihood.numpy(force=True) if self._anchors else 0.0
        return np.asarray(alpha * (at_y - at_z) + likelihood * at_z)

    def _of_penalties(self, x: Array, theta: Array, alpha: float) -> tuple[Array, Array]:
        """Their δ and G."""
        problem = self._problem
        if isinstance(problem, L2Tuning):
            return problem.gradients_without_rows(x, theta, alpha)
        if not defines(problem, "penalty"):
            return np.zeros_like(x), np.zeros_like(theta)
        at_x, points = (torch.from_numpy(a).to(self._device).requires_grad_() for a in (x, theta))
        penalty = self._call.of_flat(lambda x, y: scalar(problem.penalty(x, y), "penalty"))
        with torch.enable_grad():
            gaps = (
                penalty(own, y) - penalty(own, z) for own, (y, z) in zip(at_x, points, strict=True)
            )
            total = torch.stack([*gaps]).sum()
        if not total.requires_grad:
            return np.zeros_like(x), np.zeros_like(theta)
        in_x, in_theta = torch.autograd.grad(total, (at_x, points), materialize_grads=True)
        in_theta[:, 1].neg_()
        return (alpha * in_x).numpy(force=True), in_theta.numpy(force=True)


class RowWeights:
    """The weight that one level's loss gives each row, by its class."""

    def __init__(self, problem: Problem, level: str) -> None:
        self._by_class = weights = np.array(problem.class_weights_in(level), np.float32)
        if not ((weights > 1e-9) & (weights < 1e9)).all():  # other sites' counts are part of them
            raise SettingError("problem", "under privacy, class weights must be from 1e-9 to 1e9")
        self.largest = float(weights.max()) if len(weights) else 1.0

    def __bool__(self) -> bool:
        return len(self._by_class) > 0

    def of_rows(self, labels: Array) -> Array | float:
        if not self:
            return 1.0
        if labels.size != len(labels):
            raise SettingError("problem", "`class_weights_in` needs one class for each row")
        return self._by_class.take(labels.reshape(-1).astype(np.int64), mode="clip")


def _digest(*arrays: Array) -> Array:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return np.frombuffer(hashed.digest(), np.uint8)
