"""Several first-order steps for each exchange. The paper's theorem does not cover it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import AutomaticAlgorithm, Context, ViewChange
from dsbo_node.algorithms.parts.convex_update import ConvexState, ConvexUpdate
from dsbo_node.algorithms.parts.curvature import PenaltyPoint
from dsbo_node.algorithms.parts.drift import safe_gain
from dsbo_node.algorithms.parts.lower_update import LowerUpdate
from dsbo_node.algorithms.parts.network_update import NetworkUpdate
from dsbo_node.algorithms.parts.private_update import PrivateUpdate
from dsbo_node.algorithms.parts.schedule import Schedule, connectivity
from dsbo_node.algorithms.parts.stability import correction_limit
from dsbo_node.algorithms.parts.upper_update import UpperState, UpperUpdate
from dsbo_node.config.algorithms import DsgdaLocalSettings

LOWEST_EIGENVALUE = -0.2  # of W as it is used; the drift correction is unstable below −1/3
CORRECTION_MARGIN = 0.8  # of the stable γ, on a directed or changing graph
WARM_UP_STEPS = 4
LAST_FIT = 0.6  # the share of the run after which it begins


@dataclass
class DsgdaLocalState:
    x: Tensor
    theta: Tensor  # y and z, on axis 1
    c: Tensor  # the drift correction; its mean over the agents stays zero
    lower: Any  # the state of the `LowerUpdate`
    upper: UpperState
    alpha: float
    local_steps: int
    steps_done: int = 0


class DsgdaLocal(AutomaticAlgorithm[DsgdaLocalState]):
    """A round is H local steps and then one exchange.

        H times:  G = (∇y g(y) + ∇y f(y) / α, ∇y g(z));   θ ← θ − r (update(G) + c)
        θ⁺ = mix(θ);   c ← c − γ (θ⁺ − θ) / Σ r;   θ ← θ⁺

    r is the schedule's rate. Left alone, each agent would drift towards the best model for its
    own rows. c learns that drift from what mixing takes back, and cancels it. `update` is a
    `ConvexUpdate`, `NetworkUpdate` or `PrivateUpdate`. x follows the mean δ (`UpperUpdate`).

    A slow agent leaves out some of the H steps. The answer does not lean away from it: all come
    to rest where update(G) = −c, however many steps they take, and the mean of c is zero.
    """

    settings: DsgdaLocalSettings
    pins_batch_norms = True
    common_state = ("whitening",)

    def __init__(self, context: Context, settings: Any) -> None:
        super().__init__(context, settings)
        is_static = context.graph_schedule.is_static_undirected
        lowest = context.spectrum.smallest if is_static else 0.0
        self._gain = safe_gain(context, lowest, LOWEST_EIGENVALUE)
        share = connectivity(self._gain * context.mixing_pace * (1 - context.spectrum.second))
        plain = NetworkUpdate if context.y_layout.has_hidden_layer else ConvexUpdate
        kind = PrivateUpdate if context.known_scales else plain
        self._lower: LowerUpdate[Any] = kind(context, settings.eta_z, share)
        self._correction = self._lower.correction * context.mixing_pace
        if not is_static:  # news that goes round comes back late, and c would overshoot
            self._correction *= CORRECTION_MARGIN * correction_limit(context.graph_schedule)
        self._upper = UpperUpdate(context, settings.eta_x, share)
        self._schedule = Schedule(context)

    def start(self, x: Tensor, y: Tensor) -> DsgdaLocalState:
        at = PenaltyPoint(x, torch.stack([y, y], dim=1), self.settings.alpha or self.context.alpha)
        lower, local_steps = self._lower.start(at)
        return DsgdaLocalState(
            x=x,
            theta=at.theta,
            c=torch.zeros_like(at.theta),
            lower=lower,
            upper=self._upper.start(x),
            alpha=at.alpha,
            local_steps=self.settings.local_steps or local_steps,
        )

    def step(self, s: DsgdaLocalState, done: int) -> None:
        # A round in which every device is away takes no step, so this may come later than planned.
        if done >= LAST_FIT * self.context.horizon and not self.fits_validation_rows(s):
            self._begin_last_fit(s)
        rate = self._schedule.decay(done, self._lower.decay_power)
        mean_delta = self._take_local_steps(s, done, rate)
        means, rides = self._lower.statistics(s.lower)
        shared = self._upper.outgoing(s.upper, s.x, mean_delta)
        mixing = self.mixer.send("all", shared, [s.theta], self._gain, means=means, rides=rides)
        x, v, theta, *means = mixing.wait()
        # In place, since a large model has no room for more copies.
        s.c.add_(s.theta.sub_(theta), alpha=self._correction / (rate * s.local_steps))
        s.theta.copy_(theta)
        self._lower.after_exchange(s.lower, s.theta, means)
        s.x = self._upper.after_exchange(s.upper, x, v, done, s.local_steps)

    def change_view(self, s: DsgdaLocalState, change: ViewChange) -> None:
        # An agent that returns keeps its c, since its rows set it apart as they did before.
        x, y, statistics = self._lower.change_view(s.lower, change.joined)
        change.catch_up([s.x, *x], [s.theta, *y], [*statistics, *self._upper.statistics(s.upper)])
        change.restore_means(x=[(s.upper.v, s.upper.d)], y=[(s.c, 0.0)])

    def _begin_last_fit(self, s: DsgdaLocalState) -> None:
        """A linear model with many features needs its few trusted rows to learn from, too.

        x stays as it is, α falls until y is the fit of all rows, and y becomes the model.
        """
        alpha = self.context.pooling_alpha
        if (
            alpha
            and alpha < s.alpha
            and not self.settings.alpha
            and isinstance(s.lower, ConvexState)
        ):
            s.alpha, s.upper.is_held, s.lower.model_is_y = alpha, True, True

    def fits_validation_rows(self, s: DsgdaLocalState) -> bool:
        return isinstance(s.lower, ConvexState) and s.lower.model_is_y

    def _take_local_steps(self, s: DsgdaLocalState, done: int, rate: float) -> Tensor:
        """Gives the mean of δ."""
        gradient, total = torch.empty_like(s.theta), torch.zeros_like(s.x)
        at = PenaltyPoint(s.x, s.theta, s.alpha)
        step = self._lower.begin_round(s.lower, at, s.local_steps)
        pace = self.context.pace
        counts = None if pace is None else (pace * s.local_steps).round().clamp_min(1)
        for number in range(s.local_steps):
            active = None if counts is None else (number < counts).to(total)
            batch = self.oracle.draw()
            with self.oracle.only_for(active):
                delta, gradient = self.oracle.penalty_gradients(
                    s.x, s.theta, s.alpha, batch, gradient
                )
            warm_up = min(1.0, (s.steps_done + 1) / WARM_UP_STEPS)
            step(gradient, batch, s.c, rate * warm_up, s.steps_done, active)
            self._upper.local_step(s.upper, s.x, delta, done, active)
            total.add_(delta)
            s.steps_done += 1
        return total.div_(s.local_steps if counts is None else counts[:, None])

    def hold_x(self, s: DsgdaLocalState, x: Tensor) -> None:
        s.x, s.upper.is_held = x.clone(), True

    def result(self, s: DsgdaLocalState) -> tuple[Tensor, Tensor]:
        return self._lower.result(s.lower, s.x)

    def hypergradient(self, s: DsgdaLocalState) -> Tensor:
        return s.upper.v

    def steps(self, s: DsgdaLocalState) -> dict[str, float]:
        eta_x = self._upper.peak_step(s.upper, s.local_steps)
        return {"alpha": s.alpha, "local_steps": s.local_steps, "eta_x": eta_x} | self._lower.steps(
            s.lower
        )

    def variables(self, s: DsgdaLocalState) -> dict[str, Tensor]:
        return {"z": s.theta[:, 1], "y": s.theta[:, 0], "x": s.x, "v": s.upper.v}

    def culprit(self, s: DsgdaLocalState) -> str:
        steps = self.steps(s)
        return (
            f"algorithm.eta_z (it was {steps['eta_z']:.3g}), algorithm.eta_x "
            f"({steps['eta_x']:.3g}) or algorithm.local_steps ({s.local_steps})"
        )
