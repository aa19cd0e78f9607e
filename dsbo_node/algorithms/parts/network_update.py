"""Local steps for a network: an adaptive update whose statistics the agents share.

Statistics that differ between agents bias the answer under skew. So each matrix has only a few,
which ride on the exchanges and stay still between them: a sketch of GᵀG, whose top directions are
damped, and mean squares by row and by column, as in Adafactor.

On a pretrained network nothing is damped, since there the top directions are the very features
that pretraining has found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, Ride, agree_on_all
from dsbo_node.algorithms.parts import low_rank
from dsbo_node.algorithms.parts.curvature import PenaltyPoint
from dsbo_node.algorithms.parts.lower_update import (
    Active,
    LocalStep,
    Shareable,
    move_towards,
    stretched,
)
from dsbo_node.problems.layout import LARGEST_WEIGHT_SCALE, Entry
from dsbo_node.problems.oracle import Batch

STEP = 0.3  # of a layer's scale
GROWTH_SHARE = 0.25  # of how much a layer has grown; its scale is at least that
VECTOR_SHARE = 0.1  # nothing damps a bias, and under skew it is what drifts first
PRETRAINED_SHARE = 0.5  # nothing damps its matrices either
TIE = 0.02  # without a pull of y towards z, nothing keeps two networks in one basin
MOMENTUM = 0.4  # of the rounds; stable only while γ μ < 1 − μ
RANK, STRONGEST_DAMPING = 16, 0.03
STEPS_BETWEEN_SAMPLES, NEW_SHARE = 8, 0.3  # for the statistics; a round's share in them
USUAL_STEPS, PRETRAINED_STEPS = 30, 5  # without damping, agents drift apart sooner
VALUES_AT_ONCE = 2**17  # so that a large matrix passes through the cache only once


@dataclass
class LayerState:
    """Of one entry of y, as a matrix. A vector is a single row, and has no sketch."""

    sketch: Tensor  # (agents, columns, rank)
    rows: Tensor  # mean squares, (agents, rows)
    columns: Tensor


@dataclass
class NetworkState:
    mixed_z: Tensor  # after the last exchange, without the momentum
    layers: list[list[Tensor]]  # the fields of each `LayerState`
    first_sizes: list[Tensor]  # each entry's root mean square at the start, by agent


class _Layer:
    """One entry's update, for one round."""

    def __init__(self, span: slice, state: LayerState, omega: Tensor, eta: Tensor) -> None:
        self._span, self._shape = span, (state.rows.shape[1], state.columns.shape[1])
        self._state, self._omega, self._eta = state, omega, eta[:, None, None, None]
        self._damping: low_rank.Damping | None = None
        if omega.numel():
            directions, variances = low_rank.find_top_directions(state.sketch, omega)
            floor = torch.maximum(STRONGEST_DAMPING**2 * variances[:, -1:], variances[:, :1])
            factors = (floor / variances).nan_to_num(1.0).clamp(max=1).sqrt() - 1
            self._damping = low_rank.Damping(directions, factors)
        self._set_denominators()

    def _set_denominators(self) -> None:
        rows, columns = self._state.rows, self._state.columns
        relative = (rows / rows.mean(1, keepdim=True)).nan_to_num(1.0)
        self._by_row = relative.add_(1e-4).rsqrt_()[:, None, :, None]
        self._by_column = columns.add(1e-16).rsqrt_()[:, None, None]

    def _blocks(self, *tensors: Tensor) -> Iterator[tuple[slice, list[Tensor]]]:
        matrices = [tensor[:, :, self._span].unflatten(2, self._shape) for tensor in tensors]
        height = max(VALUES_AT_ONCE // (len(tensors[0]) * self._shape[1]), 16)
        if height >= self._shape[0]:
            yield slice(None), matrices
            return
        for first in range(0, self._shape[0], height):
            rows = slice(first, first + height)
            yield rows, [matrix[:, :, rows] for matrix in matrices]

    def observe(self, gradient: Tensor, into: LayerState, share: float, active: Active) -> None:
        """Move the statistics of `into` towards those of z's gradient, which is 0 if not active."""
        kept = 1 - share if active is None else 1 - share * active[:, None, None]
        into.sketch.mul_(kept)
        into.columns[:, None].mul_(kept)
        for rows, (block,) in self._blocks(gradient[:, 1:]):
            if self._damping:
                matrix = block[:, 0]
                into.sketch.baddbmm_(matrix.mT, matrix @ self._omega, alpha=share)
                block = block.clone()
                self._damping.apply(block)
            squares = block[:, 0].square()
            move_towards(into.rows[:, rows], squares.mean(2), share, active)
            into.columns.add_(squares.sum(1), alpha=share / self._shape[0])
        if into is self._state:
            self._set_denominators()

    def step(self, theta: Tensor, gradient: Tensor, c: Tensor, rate: float, active: Active) -> None:
        for rows, (values, update, correction) in self._blocks(theta, gradient, c):
            if self._damping:
                self._damping.apply(update)
            if self._damping or self._shape[0] > 1:  # vectors have no rows to scale
                update.mul_(self._by_row[:, :, rows])
            update.mul_(self._by_column).clamp_(-1, 1)
            if self._damping:
                self._damping.apply(update)
            if active is not None:
                correction = correction * active[:, None, None, None]
            values.addcmul_(update, self._eta, value=-rate).sub_(correction, alpha=rate)
            move_towards(values[:, 0], values[:, 1], TIE * rate, active)


def _probing_vectors(entry: Entry, like: Tensor) -> Tensor:
    columns = math.prod(entry.shape[1:] or entry.shape)
    if len(entry.shape) < 2 or entry.variable.pretrained:
        return low_rank.make_test_matrix(columns, 0, like)
    # Damping most of a narrow layer's directions would only shorten its steps.
    return low_rank.make_test_matrix(columns, min(RANK, max(columns // 4, 2)), like)


def _share_of_step(entry: Entry) -> float:
    if len(entry.shape) < 2:
        return VECTOR_SHARE
    return PRETRAINED_SHARE if entry.variable.pretrained else 1.0


class NetworkUpdate:
    """θ ← θ − r (η P clamp(P G / √s) + c);   y ← y + r κ (z − y).   y and z share P and s.

    After the exchange, both go on by 0.4 of the way that z came in the round.
    """

    # The drift that c misses is proportional to the rate, so that falls early.
    correction, decay_power = 0.5, 2.0

    def __init__(self, context: Context, eta: float | None, connectivity: float) -> None:
        self._context, self._layout = context, context.y_layout
        self._eta = eta or STEP * connectivity
        self._next: list[LayerState] = []  # this round's statistics, until they are sent
        like = torch.zeros(0, device=context.random.device)
        self._omegas = [_probing_vectors(entry, like) for entry in self._layout.entries]

    def start(self, at: PenaltyPoint) -> tuple[NetworkState, int]:
        context, agents, layers = self._context, len(at.x), []
        gradient = context.oracle.penalty_gradients(
            at.x, at.theta, at.alpha, context.oracle.draw()
        )[1]
        views = self._layout.views(gradient[:, 1]).values()
        for matrix, omega in zip(views, self._omegas, strict=True):
            matrix = matrix.flatten(2) if matrix.dim() > 2 else matrix.reshape(agents, 1, -1)
            _, rows, columns = matrix.shape
            sketch = matrix.mT @ (matrix @ omega)
            layers.append(
                LayerState(
                    sketch, matrix.new_zeros(agents, rows), matrix.new_zeros(agents, columns)
                )
            )
        shared = [layer.sketch for layer in self._shared(layers)]
        own_cost = at.x.new_full((agents,), context.exchange_cost)
        cost, *sums = agree_on_all(context.mixer, [own_cost, *shared], "sum")
        for sketch, total in zip(shared, sums, strict=True):
            sketch.copy_((total / context.agents).expand_as(sketch))
        z, fields = at.theta[:, 1], [list(vars(layer).values()) for layer in layers]
        state = NetworkState(z.clone(), fields, self._sizes(z))
        is_pretrained = any(entry.variable.pretrained for entry in self._layout.entries)
        usual = PRETRAINED_STEPS if is_pretrained else USUAL_STEPS
        return state, stretched(usual, 2 * usual, float(cost) / context.agents)

    def _shared(self, layers: Sequence[LayerState]) -> list[LayerState]:
        entries = self._layout.entries
        return [layer for layer, entry in zip(layers, entries, strict=True) if not entry.local]

    def _sizes(self, z: Tensor) -> list[Tensor]:
        """Each entry's root mean square, by agent."""
        entries = (z[:, span] for _, span, _ in self._layout.spans)
        return [entry.norm(dim=1) / math.sqrt(max(entry.shape[1], 1)) for entry in entries]

    def _layer_steps(self, state: NetworkState) -> Iterator[Tensor]:
        """A layer that has far to go, as under targets that are not scaled, speeds up."""
        sizes = zip(self._sizes(state.mixed_z), state.first_sizes, strict=True)
        for entry, (size, first) in zip(self._layout.entries, sizes, strict=True):
            usual = entry.variable.scale or min(entry.scale, LARGEST_WEIGHT_SCALE)
            scale = (GROWTH_SHARE * (size - first)).clamp_min(usual)
            yield self._eta * _share_of_step(entry) * scale

    def begin_round(self, state: NetworkState, at: PenaltyPoint, local_steps: int) -> LocalStep:
        in_force = [LayerState(*fields) for fields in state.layers]
        self._next = [LayerState(*(field.clone() for field in fields)) for fields in state.layers]
        layers = [
            _Layer(span, own, omega, eta)
            for (_, span, _), own, omega, eta in zip(
                self._layout.spans, in_force, self._omegas, self._layer_steps(state), strict=True
            )
        ]
        share = 1 - (1 - NEW_SHARE) ** (1 / math.ceil(local_steps / STEPS_BETWEEN_SAMPLES))

        def step(
            gradient: Tensor, batch: Batch, c: Tensor, rate: float, steps_done: int, active: Active
        ) -> None:
            if steps_done < local_steps:  # nothing is known yet, so each agent follows its own
                self._next = in_force
                for layer, own in zip(layers, in_force, strict=True):
                    layer.observe(gradient, own, max(1 / (steps_done + 1), 0.2), active)
            elif steps_done % local_steps % STEPS_BETWEEN_SAMPLES == 0:
                for layer, upcoming in zip(layers, self._next, strict=True):
                    layer.observe(gradient, upcoming, share, active)
            for layer in layers:
                layer.step(at.theta, gradient, c, rate, active)

        return step

    def statistics(self, state: NetworkState) -> tuple[Sequence[Tensor], Sequence[Ride]]:
        return [field for layer in self._shared(self._next) for field in vars(layer).values()], []

    def after_exchange(self, state: NetworkState, theta: Tensor, means: Sequence[Tensor]) -> None:
        for own, mixed in zip(self.statistics(state)[0], means, strict=True):
            own.copy_(mixed)
        state.layers = [list(vars(layer).values()) for layer in self._next]
        # One buffer serves twice, since a large model has no room for another.
        way = torch.sub(theta[:, 1], state.mixed_z, out=state.mixed_z)
        theta.add_(way.unsqueeze(1), alpha=MOMENTUM)
        torch.sub(theta[:, 1], way, alpha=MOMENTUM, out=state.mixed_z)

    def change_view(self, state: NetworkState, joined: Tensor) -> Shareable:
        by_entry = zip(self._layout.entries, state.layers, state.first_sizes, strict=True)
        shared = [[*fields, size] for entry, fields, size in by_entry if not entry.local]
        return [], [state.mixed_z], [each for fields in shared for each in fields]

    def result(self, state: NetworkState, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, state.mixed_z

    def steps(self, state: NetworkState) -> dict[str, float]:
        return {"eta_z": self._eta}
