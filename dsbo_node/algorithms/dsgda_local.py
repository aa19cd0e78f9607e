"""`dsgda-local` takes several first-order steps for each exchange.

It is not the paper's method, and the paper's theorem does not cover it.
"""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import AutoStepSizeAlgorithm, Context, State, ViewChangeStateAdapter
from dsbo_node.algorithms.parts.averages import update_running_average
from dsbo_node.algorithms.parts.drift import find_safe_gain
from dsbo_node.algorithms.parts.power_iteration import GradientSample, PenaltyPoint
from dsbo_node.algorithms.parts.schedules import connectivity_factor, cosine_decay, linear_warm_up
from dsbo_node.algorithms.parts.stability import find_correction_limit
from dsbo_node.algorithms.parts.stragglers import RoundShares
from dsbo_node.algorithms.parts.x_adam import XAdam, XAdamState
from dsbo_node.algorithms.update_rules.base import LocalStep, RoundTensors, RoundUpdater, UpdateRule
from dsbo_node.algorithms.update_rules.catalog import choose_update_rules, is_in_network
from dsbo_node.algorithms.update_rules.muon import MuonRule, MuonState, NetworkSteering
from dsbo_node.config.algorithms import DsgdaLocalSettings


@dataclass
class DsgdaLocalState:
    """This state holds the variables of `dsgda-local`, and the states of its parts."""

    x: Tensor
    theta: Tensor  # Axis 1 holds y and z.
    c: Tensor  # This is the drift correction, whose mean over the agents stays zero.
    model: Tensor
    mean_x: Tensor | None  # The running average of x, if all of the model is one too.
    blocks: State  # This holds the state of each block's update rule.
    network: MuonState | None  # This is the state of a blended network, if y has one.
    upper: XAdamState
    alpha: float
    local_steps: int
    steps_done: int = 0
    is_in_last_fit: bool = False


class DsgdaLocal(AutoStepSizeAlgorithm[DsgdaLocalState]):
    """A round of this method is H local steps and then one exchange.

        H times:  G = (∇y g(y) + ∇y f(y) / α, ∇y g(z));   θ ← θ − r (update(G) + c)
        θ⁺ = mix(θ);   c ← c − γ (θ⁺ − θ) / Σ r;   θ ← θ⁺

    r is the schedule's rate. Left alone, each agent would drift towards the best model for its
    own rows. c learns that drift from what mixing takes back, and cancels it. Each block of y has
    its own `UpdateRule`, which gives `update` and γ. x follows the round's mean δ, by `XAdam`.

    A slow agent leaves out some of the H steps, or whole rounds. The answer does not lean away
    from it: all come to rest where update(G) = −c, however many steps they take, and the mean of c
    is zero.

    Args:
        lowest_eigenvalue: The mix is made lazy until W has no lower eigenvalue. The drift
            correction is unstable below −1/3.
        correction_margin: The share of the stable γ that is used on a directed or changing graph.
        warm_up_steps: The local steps over which the rate rises at the start.
        last_fit_start: The share of the run after which the last fit begins, if there is one.
    """

    settings: DsgdaLocalSettings
    pins_batch_norms = True
    common_state = ("whitening",)

    def __init__(
        self,
        context: Context,
        settings: Any,
        *,
        lowest_eigenvalue: float = -0.2,
        correction_margin: float = 0.8,
        warm_up_steps: int = 4,
        last_fit_start: float = 0.6,
    ) -> None:
        super().__init__(context, settings)
        self._warm_up_steps = warm_up_steps
        self._last_fit_start = last_fit_start

        graph = context.graph_schedule
        if graph.is_static_undirected:
            self._gain = find_safe_gain(context, context.spectrum.smallest, lowest_eigenvalue)
            self._graph_correction = 1.0
        else:  # What goes round such a graph comes back late, and c would overshoot.
            self._gain = find_safe_gain(context, 0.0, lowest_eigenvalue)
            self._graph_correction = correction_margin * find_correction_limit(graph)
        self._graph_correction *= context.relative_mixing_rate
        gap = self._gain * context.relative_mixing_rate * (1 - context.spectrum.second)
        connectivity = connectivity_factor(gap)

        rules = choose_update_rules(context, settings.eta_z, connectivity)
        # A blended network is outside the bilevel problem, so θ and c hold nothing of it.
        self._network = rules[0] if isinstance(rules[0], MuonRule) else None
        rules = rules[1:] if self._network else rules
        self._rules = {f"block_{index}": rule for index, rule in enumerate(rules)}
        self._decay_power = max(rule.decay_power for rule in rules)
        layout = context.y_layout
        self._has_network = any(is_in_network(layout, entry) for entry in layout.entries)
        self._x_adam = XAdam(context, settings.eta_x, connectivity, self._has_network)

    def start(self, x: Tensor, y: Tensor) -> DsgdaLocalState:
        at = PenaltyPoint(x, torch.stack([y, y], dim=1), self.settings.alpha or self.context.alpha)
        blocks = {}
        suitable_steps = []
        for name, rule in self._rules.items():
            blocks[name], local_steps = rule.start(at)
            suitable_steps.append(local_steps)
        network = None
        if self._network:
            network, local_steps = self._network.start(at)
            suitable_steps.append(local_steps)
        # A model fits only the x that it was trained under, so x is averaged along with it.
        is_averaged = all(rule.is_averaged for rule in self._rules.values())
        return DsgdaLocalState(
            x=x,
            theta=at.theta,
            c=torch.zeros_like(at.theta),
            model=y.clone(),
            mean_x=x.clone() if is_averaged else None,
            blocks=State(**blocks),
            network=network,
            upper=self._x_adam.start(x),
            alpha=at.alpha,
            local_steps=self.settings.local_steps or min(suitable_steps),
        )

    def step(self, s: DsgdaLocalState, done: int) -> None:
        self._begin_last_fit_if_due(s, done)
        rate = cosine_decay(done, self.context.horizon, power=self._decay_power)
        at = PenaltyPoint(s.x, s.theta, s.alpha)
        round_ = RoundTensors(at, s.c, s.model, s.local_steps, done, self._graph_correction)
        updates = [rule.begin_round(state, round_) for rule, state in self._list_active_rules(s)]
        shares = RoundShares()
        if stragglers := self.context.stragglers:
            shares = stragglers.share_out(s.local_steps, done, self.context.horizon, like=s.x)
        mean_delta = self._take_local_steps(s, updates, done, rate, shares.steps)
        if shares.steps is not None:  # An agent without a step has nothing new to say about x.
            mean_delta = torch.where(shares.steps[:, None] > 0, mean_delta, s.upper.d)
        self._x_adam.track(s.upper, mean_delta)
        self._exchange(s, updates, rate, shares)
        self._x_adam.move_shared_entries(s.upper, s.x, done, s.local_steps)

    def _take_local_steps(
        self,
        s: DsgdaLocalState,
        updates: list[RoundUpdater],
        done: int,
        rate: float,
        counts: Tensor | None,
    ) -> Tensor:
        """Take a round's steps of θ and of the local entries of x, and return the mean of δ.

        `counts` has each agent's number of steps, unless all take all.
        """
        gradient = torch.empty_like(s.theta)
        total_delta = torch.zeros_like(s.x)
        tunes_penalties = self.context.step_hints.penalty_variables and not s.upper.is_held
        total_gap = torch.zeros_like(s.model) if tunes_penalties else None
        averages = self._pair_averages(s)
        for number in range(s.local_steps):
            active = None if counts is None else (number < counts).to(total_delta)
            batch = self.oracle.draw()
            with self.oracle.only_for(active):
                delta, gradient = self.oracle.penalty_gradients(
                    s.x, s.theta, s.alpha, batch, spare=gradient
                )
            warm_up = linear_warm_up(s.steps_done, length=self._warm_up_steps)
            sample = GradientSample(batch, gradient)
            step = LocalStep(sample, s.steps_done, rate * warm_up, active, warm_up)
            for update in updates:
                update.observe(step)
            for update in updates:
                update.apply(step)
            for average, values in averages:
                update_running_average(average, values, s.steps_done)
            self._x_adam.move_local_entries(s.upper, s.x, delta, done, active)
            total_delta.add_(delta)
            if total_gap is not None:
                total_gap.add_(s.theta[:, 0] - s.theta[:, 1])
            s.steps_done += 1
        mean_delta = total_delta.div_(
            s.local_steps if counts is None else counts[:, None].clamp_min(1)
        )
        if total_gap is None:
            return mean_delta
        return self._take_delta_at_model(s, mean_delta, total_gap.div_(s.local_steps))

    def _take_delta_at_model(self, s: DsgdaLocalState, delta: Tensor, gap: Tensor) -> Tensor:
        """Take δ in the penalties again, with z at the averaged model and y moved along.

        The batches' noise in z looks like overfitting, and would drive many penalties up. The
        averaged model has lost most of that noise.
        """
        theta = torch.stack([s.model + gap, s.model], dim=1)
        at_model = self.oracle.penalty_hypergradient(s.x, theta, s.alpha)
        return torch.where(self._x_adam.is_penalty_entry, at_model, delta)

    def _pair_averages(self, s: DsgdaLocalState) -> list[tuple[Tensor, Tensor]]:
        """Return a view of each running average, with a view of the values that it follows."""
        followed = s.theta[:, 0 if s.is_in_last_fit else 1]
        spans = [rule.block.span for rule in self._rules.values() if rule.is_averaged]
        pairs = [(s.model[:, span], followed[:, span]) for span in spans]
        if s.mean_x is not None:
            pairs.append((s.mean_x, s.x))
        return pairs

    def _exchange(
        self,
        s: DsgdaLocalState,
        updates: list[RoundUpdater],
        rate: float,
        shares: RoundShares,
    ) -> None:
        """Mix with the neighbours, and learn the drift from how far that moves θ."""
        means = [update.means() for update in updates]
        # A blended network comes first in y, and its rule sends it. Local entries are never sent.
        start = self._network.block.size if self._network else 0
        sent = s.theta[:, :, start : self.context.y_layout.shared]
        mixing = self.mixer.send(
            "with network" if self.trains_network(s) else "all",
            x=[s.x, s.upper.v],
            y=[sent],
            gain=self._gain,
            means=[mean for own in means for mean in own],
            maxima=[maximum for update in updates for maximum in update.maxima()],
            sitting_out=shares.sitting_out,
        )
        x, v, theta, *mixed_means = mixing.wait()
        # Views would keep the whole message alive, and a large model has no room for a copy of θ.
        s.x = x.clone()
        s.upper.v = v.clone()
        drift = sent.sub_(theta)
        # An edge that was idle takes back several rounds' drift at once. c stands that of two.
        idle_rounds = max(shares.longest_gap / 2, 1)
        for rule in self._rules.values():
            gain = rule.correction_gain * self._graph_correction / idle_rounds
            first, size = rule.block.span.start, rule.block.shared_size
            own_drift = drift[:, :, first - start : first - start + size]
            s.c[:, :, first : first + size].add_(own_drift, alpha=gain / (rate * s.local_steps))
        sent.copy_(theta)

        remaining = iter(mixed_means)
        for update, own in zip(updates, means, strict=True):
            update.finish(list(islice(remaining, len(own))))

    def _begin_last_fit_if_due(self, s: DsgdaLocalState, done: int) -> None:
        """Let a convex model with many features learn from its few trusted rows too.

        x then stays as it is, α falls until y is the fit of all rows, and y becomes the model.
        """
        # A round in which every device is away takes no step, so the planned one may have passed.
        if done < self._last_fit_start * self.context.horizon:
            return
        if self._has_network or self.context.preset_steps or self.settings.alpha:
            return
        alpha = self.context.pooling_alpha
        if alpha and alpha < s.alpha:
            s.alpha = alpha
            s.upper.is_held = True
            s.is_in_last_fit = True

    def _list_active_rules(self, s: DsgdaLocalState) -> list[tuple[UpdateRule[Any], Any]]:
        """Return each rule with its state, except that of a network which has been dropped."""
        active = [(rule, getattr(s.blocks, name)) for name, rule in self._rules.items()]
        if self._network and self.trains_network(s):
            active.insert(0, (self._network, s.network))
        return active

    def change_view(self, s: DsgdaLocalState, change: ViewChangeStateAdapter) -> None:
        means = []
        for rule, state in self._list_active_rules(s):
            means += rule.change_view(state, change)
        means += self._x_adam.shared_statistics(s.upper)
        like_x = [s.x] if s.mean_x is None else [s.x, s.mean_x]
        # An agent that returns keeps its c, since its rows set it apart as they did before.
        change.catch_up(x=like_x, y=[s.theta, s.model], means=means)
        change.restore_means(x=[(s.upper.v, s.upper.d)], y=[(s.c, 0.0)])

    def fits_validation_rows(self, s: DsgdaLocalState) -> bool:
        return s.is_in_last_fit or bool(s.network and s.network.share)

    def is_in_last_fit(self, s: DsgdaLocalState) -> bool:
        return s.is_in_last_fit

    def trains_network(self, s: DsgdaLocalState) -> bool:
        """Return whether y has a blended network that has not been dropped."""
        return s.network is not None and not s.network.is_dropped

    def steer_network(self, s: DsgdaLocalState, steering: NetworkSteering) -> None:
        assert self._network and s.network
        self._network.steer(s.network, s.model, steering)

    def hold_x(self, s: DsgdaLocalState, x: Tensor) -> None:
        s.x = x.clone()
        s.upper.is_held = True

    def result(self, s: DsgdaLocalState) -> tuple[Tensor, Tensor]:
        return (s.x if s.mean_x is None else s.mean_x), s.model

    def hypergradient(self, s: DsgdaLocalState) -> Tensor:
        return s.upper.v

    def steps(self, s: DsgdaLocalState) -> dict[str, float]:
        """Return the step sizes. Those of the second block end in `_2`, and so on."""
        eta_x = self._x_adam.peak_step(s.upper, s.local_steps)
        steps = {"alpha": s.alpha, "local_steps": s.local_steps, "eta_x": eta_x}
        if self._network and s.network:
            steps |= self._network.steps(s.network)
        for number, (block, rule) in enumerate(self._rules.items(), start=1):
            suffix = f"_{number}" if number > 1 else ""
            own = rule.steps(getattr(s.blocks, block))
            steps |= {name + suffix: value for name, value in own.items()}
        return steps

    def variables(self, s: DsgdaLocalState) -> dict[str, Tensor]:
        return {"z": s.theta[:, 1], "y": s.theta[:, 0], "x": s.x, "v": s.upper.v}

    def culprit(self, s: DsgdaLocalState) -> str:
        steps = self.steps(s)
        return (
            f"algorithm.eta_z (it was {steps['eta_z']:.3g}), algorithm.eta_x "
            f"({steps['eta_x']:.3g}) or algorithm.local_steps ({s.local_steps})"
        )
