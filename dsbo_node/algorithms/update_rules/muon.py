"""This rule trains the network that `model: auto` blends in, which is outside the bilevel problem.

The network needs no second copy. Its weights and its drift correction therefore stay in this rule's
state, and the weights travel with the round's means. Hidden matrices move by Muon (Jordan et al.,
2024), whose steps are nearly orthogonal matrices, and all else by AdamW. With such steps, the
weight decay limits each layer's largest singular value, and so decides how smooth the network is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, ViewChangeStateAdapter
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import PenaltyPoint
from dsbo_node.algorithms.parts.schedules import cosine_decay
from dsbo_node.algorithms.parts.transforms import move_towards
from dsbo_node.algorithms.update_rules.base import LocalStep, RoundTensors, RoundUpdater

# These coefficients of a Newton-Schulz step push all singular values towards 1 as fast as can be.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


@dataclass(frozen=True)
class NetworkSteering:
    """This is what held-out rows have shown about the network so far.

    Attributes:
        share: How much of the model's scores it gives.
        unexplained: The model's loss over that of a prediction that ignores the features.
        is_dropped: Whether it has shown no gain, and so is neither trained nor sent any more.
    """

    share: float = 0.0
    unexplained: float = 0.3
    is_dropped: bool = False


@dataclass
class MuonState:
    """This state holds the network's weights, and the optimisers' moments."""

    weights: Tensor
    last_mixed: Tensor
    drift_correction: Tensor
    momentum: Tensor
    squares: Tensor
    own_norm: Tensor  # This is a moving average of the norm of the agent's gradients.
    mean_norm: Tensor  # This is the same for the agents' mean of those norms.
    share: float = NetworkSteering.share
    unexplained: float = NetworkSteering.unexplained
    is_dropped: bool = NetworkSteering.is_dropped


@dataclass
class MuonRule:
    """This rule takes steps of the network on training and validation batches, by their rows.

    Noisier targets and fewer rows call for a smoother network, so the weight decay and the noise
    on the inputs follow both.

    Attributes:
        step_size: The run file's `eta_z`, which does not apply to this rule.
        connectivity: The factor by which a graph that mixes badly shortens the steps.
        learning_rate: The peak step, in the units of Adam's.
        momentum: The decay of the first moment.
        squares_decay: That of Adam's second moment.
        iterations: The Newton-Schulz steps that make an update nearly orthogonal.
        outer_momentum: Each round goes on by this share of its own way. On a directed or changing
            graph it does not, since the drift correction would then overshoot.
        weight_decay: The decay for 10,000 rows of a target that nothing explains.
        input_noise: The deviation of the noise on the inputs, for such a target.
        largest_weight: An agent's steps are at most so many times as long as the mean one's.
    """

    context: Context
    block: ParameterGroup
    step_size: float | None
    connectivity: float
    learning_rate: float = 0.03
    momentum: float = 0.7
    squares_decay: float = 0.99
    iterations: int = 4
    outer_momentum: float = 0.3
    weight_decay: float = 0.35
    input_noise: float = 0.14
    largest_weight: float = 2.0
    local_steps: int = 12
    correction_gain: float = 0.5
    decay_power: float = 1.0
    is_averaged = False

    def __post_init__(self) -> None:
        entries = self.block.entries
        self.matrices = [(span, e.shape) for e, span in entries if e.name.endswith("weight")][:-1]
        self.share = next(span for entry, span in entries if entry.name.endswith("share"))
        self.input_count = self.matrices[0][1][1]
        is_decayed = [not entry.name.endswith("bias") for entry, _ in entries]
        sizes = [span.stop - span.start for _, span in entries]
        self.is_decayed = torch.tensor(is_decayed).repeat_interleave(torch.tensor(sizes))

    def start(self, at: PenaltyPoint) -> tuple[MuonState, int]:
        weights = at.theta[:, 0, self.block.span].clone()
        state = MuonState(
            weights=weights,
            last_mixed=weights.clone(),
            drift_correction=torch.zeros_like(weights),
            momentum=torch.zeros_like(weights),
            squares=torch.zeros_like(weights),
            own_norm=weights.new_zeros(len(weights), 1),
            mean_norm=weights.new_zeros(len(weights), 1),
            share=float(weights[0, self.share]),
        )
        return state, self.local_steps

    def begin_round(self, state: MuonState, round_: RoundTensors) -> RoundUpdater:
        return _MuonRound(self, state, round_)

    def steer(self, state: MuonState, model: Tensor, steering: NetworkSteering) -> None:
        state.share = steering.share
        state.unexplained = steering.unexplained
        state.is_dropped = steering.is_dropped
        model[:, self.block.span][:, self.share] = state.share

    def find_weight_decay(self, state: MuonState) -> float:
        rows = self.context.row_counts.train + self.context.row_counts.val
        return self.weight_decay * math.pow(1e4 / rows, 0.25) * math.pow(state.unexplained, 0.4)

    def change_view(self, state: MuonState, change: ViewChangeStateAdapter) -> list[Tensor]:
        state.momentum[change.joined] = 0
        state.drift_correction.zero_()  # Its mean over the new members must be zero.
        state.mean_norm.copy_(state.own_norm)  # It tracks the new members' mean from here.
        return [state.weights, state.last_mixed, state.squares]

    def steps(self, state: MuonState) -> dict[str, float]:
        return {"network_share": state.share, "network_decay": self.find_weight_decay(state)}


class _MuonRound(RoundUpdater):
    """This takes the steps of one round."""

    def __init__(self, rule: MuonRule, state: MuonState, round_: RoundTensors) -> None:
        self._rule = rule
        self._state = state
        self._round = round_
        self._decays = rule.is_decayed.to(state.weights) * rule.find_weight_decay(state)
        self._total_step = 0.0
        self._norm_before = state.own_norm.clone()
        # Orthogonal steps forget how much an agent's loss counts, so its gradients' norms tell.
        ratio = (state.own_norm / state.mean_norm).nan_to_num(1.0)
        self._relative_step = ratio.clamp_max(rule.largest_weight)

    def apply(self, step: LocalStep) -> None:
        rule, state = self._rule, self._state
        rate = cosine_decay(self._round.done, rule.context.horizon, power=rule.decay_power)
        step_size = rate * step.warm_up * rule.learning_rate * rule.connectivity
        self._total_step += step_size
        with rule.context.oracle.only_for(step.active):
            gradient = self._compute_gradient(step)
        if step.active is not None and not step.active.any():
            return
        move_towards(state.own_norm, gradient.norm(dim=1, keepdim=True), 0.05, step.active)
        move_towards(state.momentum, gradient, 1 - rule.momentum, step.active)
        move_towards(state.squares, gradient.square(), 1 - rule.squares_decay, step.active)

        count = step.steps_done + 1
        unbiasing = math.sqrt(1 - rule.squares_decay**count) / (1 - rule.momentum**count)
        update = (state.momentum / state.squares.sqrt().add_(1e-12)).mul_(unbiasing)
        gradient.lerp_(state.momentum, rule.momentum)
        for span, shape in rule.matrices:
            orthogonal = orthogonalize(gradient[:, span].unflatten(1, shape), rule.iterations)
            # This gives the entries the size that Adam's steps usually have.
            update[:, span] = orthogonal.mul_(0.2 * math.sqrt(max(shape))).flatten(1)
        update.mul_(self._relative_step).addcmul_(state.weights, self._decays)
        update.add_(state.drift_correction)
        if step.active is not None:
            update.mul_(step.active[:, None])
        state.weights.sub_(update, alpha=step_size)

    def _compute_gradient(self, step: LocalStep) -> Tensor:
        rule, point = self._rule, self._round.point
        rows = rule.context.row_counts
        # Validation batches take their turns evenly, as often as their rows call for.
        val_share = rows.val / (rows.train + rows.val)
        is_val = int((step.steps_done + 1) * val_share) > int(step.steps_done * val_share)
        return rule.context.oracle.network_gradient(
            "upper" if is_val else "lower",
            point.x,
            torch.cat([self._state.weights, point.theta[:, 0, rule.block.span.stop :]], dim=1),
            step.sample.batch,
            noise=(rule.input_count, rule.input_noise * math.sqrt(self._state.unexplained)),
        )

    def means(self) -> list[Tensor]:
        state = self._state
        return [state.weights, state.mean_norm + state.own_norm - self._norm_before]

    def finish(self, means: Sequence[Tensor]) -> None:
        rule, state = self._rule, self._state
        mixed, mean_norm = means
        gain = rule.correction_gain * self._round.graph_correction
        state.drift_correction.add_(state.weights - mixed, alpha=gain / self._total_step)
        momentum = rule.outer_momentum if rule.context.graph_schedule.is_static_undirected else 0
        state.weights = torch.lerp(state.last_mixed, mixed, 1 + momentum)
        state.last_mixed = mixed.clone()
        state.mean_norm = mean_norm.clamp_min(0)
        model = self._round.model[:, rule.block.span]
        model.copy_(mixed)
        model[:, rule.share] = state.share


def orthogonalize(matrices: Tensor, iterations: int) -> Tensor:
    """Return matrices with the same singular vectors, whose singular values are all near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).add_(1e-20)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(iterations):
        gram = wide @ wide.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        wide = torch.baddbmm(wide, polynomial, wide, beta=linear)
    return wide.mT if is_tall else wide
