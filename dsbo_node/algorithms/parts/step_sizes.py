"""DSGDA-GT's steps: as given, by Theorem 4.1, or chosen as the run goes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, Ride
from dsbo_node.algorithms.parts.curvature import Curvature, CurvatureState, PenaltyPoint, ride_hops
from dsbo_node.algorithms.parts.schedule import ALPHA, X_STEP, Schedule, connectivity
from dsbo_node.algorithms.parts.stability import tracking_limit
from dsbo_node.config.algorithms import DsgdaGtSettings
from dsbo_node.problems.oracle import Batch

MARGIN = 0.8  # of the stable step
ROUNDS_BETWEEN_X_STEPS = 20


@dataclass
class StepSizes:
    alpha: float
    eta_x: float | None  # None until an automatic one has been chosen
    ride: Ride  # the steepest entry, on its way
    eta_y: float = 0.0
    eta_z: float = 0.0
    steepest: float = 0.0  # the largest entry of v at any agent, in units of x's scale
    curvature: CurvatureState | None = None  # None if the lower steps are given

    @property
    def rides(self) -> list[Ride]:
        own = [self.ride] if self.ride.hops_left > 0 else []
        return own + (self.curvature.rides if self.curvature else [])

    def in_force(self) -> dict[str, float]:
        largest = self.curvature.largest if self.curvature else None
        steps = {"alpha": self.alpha, "eta_x": self.eta_x, "eta_y": self.eta_y, "eta_z": self.eta_z}
        return {k: v for k, v in (steps | {"curvature": largest}).items() if v is not None}


class StepRule:
    """With all steps given this changes nothing, and the method is exactly the paper's."""

    def __init__(self, context: Context, settings: DsgdaGtSettings) -> None:
        self._context, self._given, self._schedule = context, settings, Schedule(context)
        self._curvature = Curvature(context)
        self._ride_hops = ride_hops(context)
        spectrum = context.spectrum
        self._connectivity = connectivity(context.mixing_pace * (1 - spectrum.second))
        # Tracking is stable while η L < (1 + λ_min)² / 2; a lone agent has λ_min = 1.
        smallest = spectrum.smallest if context.agents > 1 else 0.5
        self._step = MARGIN * (1 + smallest) ** 2 / 2 * self._connectivity
        graph = context.graph_schedule
        if not (graph.is_static_undirected or settings.eta_y or settings.eta_z):
            self._step = MARGIN * tracking_limit(graph) * math.sqrt(context.mixing_pace)

    def start(self, x: Tensor, theta: Tensor) -> StepSizes:
        given = self._given
        steps = StepSizes(
            given.alpha or (ALPHA if given.eta_y or given.eta_z else self._context.alpha),
            given.eta_x,
            Ride(x.new_zeros(len(x), 1)),
        )
        if given.eta_y or given.eta_z:
            steps.eta_z = given.eta_z or (given.eta_y or 0) * steps.alpha
            steps.eta_y = given.eta_y or steps.eta_z / steps.alpha
        else:
            steps.curvature = self._curvature.start(PenaltyPoint(x, theta, steps.alpha))[0]
            self._set_lower_steps(steps, steps.curvature)
        if given.schedule == "theorem":
            n, rounds = self._context.agents, self._context.horizon
            steps.alpha *= (n * rounds) ** (1 / 7)
            steps.eta_x = (given.eta_x or 0.0) * (n ** (2 / 7) * rounds ** (-5 / 7))
            steps.eta_y *= n ** (2 / 7) * rounds ** (-5 / 7)
            steps.eta_z *= n ** (3 / 7) * rounds ** (-4 / 7)
        return steps

    def update(
        self, steps: StepSizes, x: Tensor, theta: Tensor, done: int, batch: Batch, gradient: Tensor
    ) -> None:
        """Call it every round, with G on `batch` at x and θ."""
        if steps.curvature and steps.curvature.is_due(done):
            at = PenaltyPoint(x, theta, steps.alpha)
            self._curvature.update(steps.curvature, at, done, batch, gradient)
            self._set_lower_steps(steps, steps.curvature)

    def change_view(self, steps: StepSizes) -> None:
        steps.ride.hops_left = -1
        if steps.curvature:
            self._curvature.change_view(steps.curvature)
            self._set_lower_steps(steps, steps.curvature)

    def _set_lower_steps(self, steps: StepSizes, curvature: CurvatureState) -> None:
        steps.eta_z = self._step * curvature.backoff / curvature.largest
        if self._context.known_scales:  # half, since this step does not fall as the run goes
            steps.eta_z = min(steps.eta_z, self._context.known_scales.longest_step / 2)
        steps.eta_y = steps.eta_z / steps.alpha  # so that y and z see the same noise

    def move_x(self, steps: StepSizes, mixed: Tensor, v: Tensor, done: int) -> Tensor:
        if self._given.eta_x is not None:
            moved = mixed.sub_(v, alpha=steps.eta_x or 0.0)
            return self._schedule.clamp(moved) if steps.curvature else moved
        # One η_x for all entries, at which the steepest moves by X_STEP of its scale.
        scale = self._schedule.scale
        scaled = v * scale
        longest = X_STEP * self._connectivity * self._schedule.decay(done)
        if self._ride_hops:
            step = scaled.mul_(self._by_riding(steps, scaled, longest))
        else:
            step = scaled.mul_(self._by_agreeing(steps, scaled, longest, done))
        step.clamp_(-longest, longest)  # v may outgrow the last agreement
        return self._schedule.clamp(mixed.addcmul_(step, scale, value=-1))

    def _by_agreeing(self, steps: StepSizes, scaled: Tensor, longest: float, done: int) -> float:
        is_unknown = not steps.steepest and done < ROUNDS_BETWEEN_X_STEPS
        if done % ROUNDS_BETWEEN_X_STEPS == 0 or is_unknown:
            steepest = float(self._context.mixer.agree(scaled.abs().amax(1), "max"))
            steps.steepest = max(steepest, 0.8 * steps.steepest)
        steps.eta_x = longest / max(steps.steepest, 1e-30) if steps.steepest else 0.0
        return steps.eta_x

    def _by_riding(self, steps: StepSizes, scaled: Tensor, longest: float) -> Tensor | float:
        own, ride = scaled.abs().amax(1, keepdim=True), steps.ride
        if ride.has_arrived:
            steps.steepest = max(float(ride.values[0]), 0.8 * steps.steepest)
        if ride.hops_left <= 0:
            ride.set_out(own, self._ride_hops)
        if steps.steepest:
            steps.eta_x = longest / steps.steepest
            return steps.eta_x
        # Until a first maximum has arrived, each agent goes by the largest that it knows of.
        known = torch.maximum(own, ride.values)
        eta_x = torch.where(known > 0, longest / known, 0.0)
        steps.eta_x = float(eta_x[0])
        return eta_x
