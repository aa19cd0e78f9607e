"""This rule takes adaptive steps that suit a network, with statistics that the agents share.

    θ ← θ − r (η clamp(G P / √s) + c);   y ← y + r κ (z − y)

`MatrixScaling` explains P and s, which y and z share. Statistics that differed between agents
would bias the answer under skew. So they are mixed with every exchange, and stay still between.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, ViewChangeStateAdapter, agree_on_all
from dsbo_node.algorithms.parts import low_rank
from dsbo_node.algorithms.parts.matrix_scaling import MatrixScaling, MatrixStatistics
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import PenaltyPoint, draw_sample
from dsbo_node.algorithms.parts.transforms import move_towards
from dsbo_node.algorithms.update_rules.base import (
    LocalStep,
    RoundTensors,
    RoundUpdater,
    stretch_local_steps,
)
from dsbo_node.common.devices import as_tensor_like
from dsbo_node.problems.variable_layout import LARGEST_WEIGHT_SCALE, LayoutEntry


@dataclass
class AdafactorState:
    """Each list has an item for each entry of the block."""

    layers: list[list[Tensor]]  # These are the fields of the entry's `MatrixStatistics`.
    first_sizes: list[Tensor]  # This is the entry's root mean square at the start, by agent.


@dataclass
class AdafactorRule:
    """This rule moves every weight of a layer by about the same share of the layer's scale.

    Nothing is damped in a pretrained network, whose top directions are the very features that
    pretraining has found. Its agents drift apart sooner, so it takes fewer steps.

    Attributes:
        step_size: The run file's `eta_z`, or None for an automatic one.
        connectivity: The factor by which a graph that mixes badly shortens the automatic step.
        usual_step: The automatic step, as a share of a layer's scale.
        growth_share: A layer's scale is at least this share of how much its weights have grown.
            So a layer that has far to go, as under targets that are not scaled, speeds up.
        vector_share: A vector's scale counts only by this share. Nothing damps a bias, and under
            skew it is what drifts first.
        tie: κ, the pull of y towards z. Without it, nothing keeps two networks in one basin.
        round_momentum: μ. After the exchange, a matrix of y and z goes on by this share of the way
            that z came in the round, times P. Along the damped directions, and in vectors,
            momentum would outrun c. It is stable only while γ μ < 1 − μ.
        rank: How many directions of a matrix are damped.
        large_size: A matrix of more values gets half that rank, since its products set the pace.
        strongest_damping: No direction is shortened to less than this share of its length.
        narrow_damping: In a dense layer, nor to less than this over its number of columns. A
            narrow one's weak directions are mostly noise, whereas a kernel's are edges.
        narrow_step: A narrow layer's step is up to this many times as long, since it adds up
            over fewer inputs. Its vectors matter more, and take the square of that factor. A
            pretrained network's adapters are not counted as narrow.
        sample_interval: The local steps between two gradients that enter the statistics.
        round_weight: The weight of one round's gradients in the statistics.
        least_first_weight: The least weight of a gradient of the first round, where all enter.
        local_steps: The usual number of local steps in a round.
        pretrained_local_steps: The same for a pretrained network.
        decay_power: The drift that c misses is proportional to the rate, so the rate falls early.
    """

    context: Context
    block: ParameterGroup
    step_size: float | None
    connectivity: float
    usual_step: float = 0.14
    growth_share: float = 0.4
    vector_share: float = 0.1
    tie: float = 0.02
    round_momentum: float = 0.5
    rank: int = 32
    large_size: int = 2**20
    strongest_damping: float = 2e-3
    narrow_damping: float = 0.15
    narrow_step: float = 3.0
    sample_interval: int = 8
    round_weight: float = 0.15
    least_first_weight: float = 0.2
    local_steps: int = 25
    pretrained_local_steps: int = 5
    correction_gain: float = 0.65
    decay_power: float = 1.5
    is_averaged = False

    def __post_init__(self) -> None:
        self._eta = self.step_size or self.usual_step * self.connectivity
        self._entries = [entry for entry, _ in self.block.entries]
        self.test_matrices = [self._make_test_matrix(entry) for entry in self._entries]
        self.damping_limits = [self._limit_damping(entry) for entry in self._entries]

    def start(self, at: PenaltyPoint) -> tuple[AdafactorState, int]:
        context, agents = self.context, len(at.x)
        gradients = self.view_as_matrices(draw_sample(context.oracle, at).gradient[:, 1])
        layers = []
        for gradient, test_matrix in zip(gradients, self.test_matrices, strict=True):
            _, rows, columns = gradient.shape
            statistics = MatrixStatistics(
                sketch=gradient.mT @ (gradient @ test_matrix),
                row_squares=gradient.new_zeros(agents, rows),
                column_squares=gradient.new_zeros(agents, columns),
            )
            layers.append(statistics)

        sketches = [layer.sketch for layer in self.select_shared(layers)]
        own_cost = at.x.new_full((agents,), context.exchange_cost)
        cost, *sums = agree_on_all(context.mixer, [own_cost, *sketches], "sum")
        for sketch, total in zip(sketches, sums, strict=True):
            sketch.copy_((total / context.agents).expand_as(sketch))

        state = AdafactorState([list(layer) for layer in layers], self._sizes(at.theta[:, 1]))
        is_pretrained = any(entry.variable.pretrained for entry in self._entries)
        usual = self.pretrained_local_steps if is_pretrained else self.local_steps
        return state, stretch_local_steps(usual, float(cost) / context.agents)

    def begin_round(self, state: AdafactorState, round_: RoundTensors) -> RoundUpdater:
        return _AdafactorRound(self, state, round_)

    def view_as_matrices(self, flat: Tensor) -> list[Tensor]:
        """Return a matrix view of each of the block's entries, from a tensor that spans all y."""
        block = flat[..., self.block.span]
        return [
            block[..., span].unflatten(-1, _matrix_shape(entry))
            for entry, span in self.block.entries
        ]

    def select_shared(self, layers: Sequence[MatrixStatistics]) -> list[MatrixStatistics]:
        """Return the statistics of the entries that are not local. The others never leave."""
        pairs = zip(self._entries, layers, strict=True)
        return [layer for entry, layer in pairs if not entry.local]

    def find_step_sizes(self, state: AdafactorState, model: Tensor) -> list[Tensor]:
        """Return each entry's step η, by agent."""
        growths = torch.stack(self._sizes(model)) - torch.stack(state.first_sizes)
        growths *= self.growth_share
        # A local entry's growth differs between agents, and must not set a shared one's step.
        shared = [g for e, g in zip(self._entries, growths, strict=True) if not e.local]
        largest_growth = torch.stack(shared).amax(0) if shared else growths.amax(0)
        step_sizes = []
        length = 1.0  # A vector belongs to the layer of the matrix before it.
        for entry, growth in zip(self._entries, growths, strict=True):
            usual_scale = entry.variable.scale or min(entry.scale, LARGEST_WEIGHT_SCALE)
            if len(entry.shape) > 1:
                length = self._lengthen_if_narrow(entry)
                scale = growth.clamp_min(usual_scale * length)
            else:  # A bias moves too slowly to show how far it has to go, but other entries do.
                scale = self.vector_share * largest_growth.clamp_min(usual_scale * length**2)
            step_sizes.append(self._eta * scale)
        return step_sizes

    def change_view(self, state: AdafactorState, change: ViewChangeStateAdapter) -> list[Tensor]:
        shared = []
        for entry, layer, size in zip(self._entries, state.layers, state.first_sizes, strict=True):
            if not entry.local:
                shared += [*layer, size]
        return shared

    def steps(self, state: AdafactorState) -> dict[str, float]:
        return {"eta_z": self._eta}

    def _sizes(self, y: Tensor) -> list[Tensor]:
        """Return each entry's root mean square, by agent."""
        entries = [y[:, self.block.span][:, span] for _, span in self.block.entries]
        return [entry.norm(dim=1) / math.sqrt(max(entry.shape[1], 1)) for entry in entries]

    def _limit_damping(self, entry: LayoutEntry) -> float:
        if len(entry.shape) != 2:
            return self.strongest_damping
        return max(self.strongest_damping, self.narrow_damping / max(entry.shape[1], 1))

    def _lengthen_if_narrow(self, entry: LayoutEntry) -> float:
        if entry.variable.pretrained:
            return 1.0
        narrowness = self._limit_damping(entry) / self.strongest_damping
        return min(math.sqrt(narrowness), self.narrow_step)

    def _make_test_matrix(self, entry: LayoutEntry) -> Tensor:
        _, columns = _matrix_shape(entry)
        rank = self.rank if len(entry.shape) > 1 and not entry.variable.pretrained else 0
        if math.prod(entry.shape) > self.large_size:
            rank //= 2
        like = torch.zeros(0, device=self.context.random.device)
        return low_rank.make_test_matrix(columns, rank, like)


class _AdafactorRound(RoundUpdater):
    """This takes one round's steps, and gathers the statistics for the next."""

    def __init__(self, rule: AdafactorRule, state: AdafactorState, round_: RoundTensors) -> None:
        self._rule = rule
        self._state = state
        self._round = round_
        self._in_force = [MatrixStatistics(*layer) for layer in state.layers]
        self._upcoming = [MatrixStatistics(*map(torch.clone, layer)) for layer in state.layers]
        self._scalings = [
            MatrixScaling(statistics, test_matrix, strongest_damping=limit)
            for statistics, test_matrix, limit in zip(
                self._in_force, rule.test_matrices, rule.damping_limits, strict=True
            )
        ]
        # y's loss is g + f / α. With z's step, y would drift further than z, and x would take that
        # gap for a sign of overfitting. A pretrained network's entries are mostly clamped, which
        # evens the two out already.
        alpha = round_.point.alpha
        by_point = as_tensor_like(round_.model, [alpha / (alpha + 1), 1.0])[:, None, None]
        self._step_sizes = [
            step_size[:, None, None, None] * (1.0 if entry.variable.pretrained else by_point)
            for (entry, _), step_size in zip(
                rule.block.entries, rule.find_step_sizes(state, round_.model), strict=True
            )
        ]
        self._thetas = rule.view_as_matrices(round_.point.theta)
        self._drift_corrections = rule.view_as_matrices(round_.drift_correction)
        samples = math.ceil(round_.local_steps / rule.sample_interval)
        self._sample_weight = 1 - (1 - rule.round_weight) ** (1 / samples)

    def means(self) -> list[Tensor]:
        return [field for layer in self._rule.select_shared(self._upcoming) for field in layer]

    def observe(self, step: LocalStep) -> None:
        local_steps = self._round.local_steps
        if step.steps_done < local_steps:
            # In the first round no statistics are known yet, so each agent follows its own.
            self._upcoming = self._in_force
            weight = max(1 / (step.steps_done + 1), self._rule.least_first_weight)
            self._update_statistics(step, weight)
            for scaling in self._scalings:
                scaling.refresh_denominators()
        elif step.steps_done % local_steps % self._rule.sample_interval == 0:
            self._update_statistics(step, self._sample_weight)

    def _update_statistics(self, step: LocalStep, weight: float) -> None:
        gradients = self._rule.view_as_matrices(step.sample.gradient[:, 1])
        for scaling, gradient, into in zip(self._scalings, gradients, self._upcoming, strict=True):
            scaling.observe(gradient, into, weight, step.active)

    def apply(self, step: LocalStep) -> None:
        gradients = self._rule.view_as_matrices(step.sample.gradient)
        for index, scaling in enumerate(self._scalings):
            for rows in scaling.split_rows():
                update = scaling.apply(gradients[index][:, :, rows], rows)
                correction = self._drift_corrections[index][:, :, rows]
                if step.active is not None:  # The gradient is already 0 at the other agents.
                    correction = correction * step.active[:, None, None, None]
                theta = self._thetas[index][:, :, rows]
                theta.addcmul_(update, self._step_sizes[index], value=-step.rate)
                theta.sub_(correction, alpha=step.rate)
                move_towards(theta[:, 0], theta[:, 1], self._rule.tie * step.rate, step.active)

    def finish(self, means: Sequence[Tensor]) -> None:
        for own, mixed in zip(self.means(), means, strict=True):
            own.copy_(mixed)
        self._state.layers = [list(layer) for layer in self._upcoming]

        # The model is z as it was mixed, without the round's momentum.
        models = self._rule.view_as_matrices(self._round.model)
        for (entry, _), scaling, theta, model in zip(
            self._rule.block.entries, self._scalings, self._thetas, models, strict=True
        ):
            for rows in scaling.split_rows():
                displacement = (theta[:, 1, rows] - model[:, rows]).unsqueeze(1)
                model[:, rows] = theta[:, 1, rows]
                if len(entry.shape) > 1:
                    scaling.damp(displacement)
                    theta[:, :, rows].add_(displacement, alpha=self._rule.round_momentum)


def _matrix_shape(entry: LayoutEntry) -> tuple[int, int]:
    """Return an entry's rows and columns. A vector is one row."""
    if len(entry.shape) < 2:
        return 1, math.prod(entry.shape)
    return entry.shape[0], math.prod(entry.shape[1:])
