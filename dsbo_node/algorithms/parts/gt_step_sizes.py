"""The step sizes of DSGDA-GT are given, follow Theorem 4.1, or are chosen as the run goes."""

import math
from dataclasses import dataclass

from torch import Tensor

from dsbo_node.algorithms.base import Context, MaxGossip
from dsbo_node.algorithms.parts.agreed_curvature import AgreedCurvature, AgreedCurvatureState
from dsbo_node.algorithms.parts.global_maximum import select_spreading
from dsbo_node.algorithms.parts.penalty_weight import SMALLEST_ALPHA
from dsbo_node.algorithms.parts.power_iteration import GradientSample, PenaltyPoint
from dsbo_node.algorithms.parts.schedules import connectivity_factor
from dsbo_node.algorithms.parts.stability import find_tracking_limit
from dsbo_node.algorithms.parts.x_normalized import XNormalizedDescent, XNormalizedState
from dsbo_node.algorithms.parts.x_scales_and_bounds import XScalesAndBounds
from dsbo_node.config.algorithms import DsgdaGtSettings


@dataclass
class GtStepSizesState:
    """This state holds α and the steps of `dsgda-gt`, with what the automatic ones follow."""

    alpha: float
    eta_x: float | None  # It is None until an automatic one has been chosen.
    x_descent: XNormalizedState
    eta_y: float = 0.0
    eta_z: float = 0.0
    curvature: AgreedCurvatureState | None = None  # It is None if η_y or η_z is given.

    def maxima(self) -> list[MaxGossip]:
        """Return the maxima that the next exchange must carry."""
        if self.curvature is None:
            return select_spreading(self.x_descent.gossip)
        return select_spreading(self.x_descent.gossip, self.curvature.gossip)

    def in_force(self) -> dict[str, float]:
        steps = {
            "alpha": self.alpha,
            "eta_x": self.eta_x,
            "eta_y": self.eta_y,
            "eta_z": self.eta_z,
            "curvature": self.curvature.largest if self.curvature else None,
        }
        return {name: value for name, value in steps.items() if value is not None}


@dataclass
class GtStepSizes:
    """This part chooses the steps that are not given. If all are, the method is the paper's.

    Attributes:
        margin: An automatic η_z is this share of the longest stable step.
        known_step_share: It is also at most this share of a known longest step, because it does
            not fall as the run goes.
    """

    context: Context
    given: DsgdaGtSettings
    margin: float = 0.8
    known_step_share: float = 0.5

    def __post_init__(self) -> None:
        gap = self.context.relative_mixing_rate * (1 - self.context.spectrum.second)
        self._connectivity = connectivity_factor(gap)
        self._curvature = AgreedCurvature(self.context)
        self._x_descent = XNormalizedDescent(self.context, self._connectivity)
        self._x_space = XScalesAndBounds(self.context.x_layout)

    def start(self, x: Tensor, theta: Tensor) -> GtStepSizesState:
        given = self.given
        x_descent = self._x_descent.start(x)
        if given.eta_y or given.eta_z:
            state = GtStepSizesState(given.alpha or SMALLEST_ALPHA, given.eta_x, x_descent)
            state.eta_z = given.eta_z or (given.eta_y or 0) * state.alpha
            state.eta_y = given.eta_y or state.eta_z / state.alpha
        else:
            state = GtStepSizesState(given.alpha or self.context.alpha, given.eta_x, x_descent)
            state.curvature, _ = self._curvature.start(PenaltyPoint(x, theta, state.alpha))
            self._set_lower_steps(state, state.curvature)
        if given.schedule == "theorem":
            n, rounds = self.context.agents, self.context.horizon
            state.alpha *= (n * rounds) ** (1 / 7)
            state.eta_x = (given.eta_x or 0.0) * (n ** (2 / 7) * rounds ** (-5 / 7))
            state.eta_y *= n ** (2 / 7) * rounds ** (-5 / 7)
            state.eta_z *= n ** (3 / 7) * rounds ** (-4 / 7)
        return state

    def update(
        self, state: GtStepSizesState, x: Tensor, theta: Tensor, sample: GradientSample, done: int
    ) -> None:
        """Let automatic steps follow the curvature. Call it in every round."""
        if state.curvature and state.curvature.is_due(done):
            at = PenaltyPoint(x, theta, state.alpha)
            self._curvature.update(state.curvature, at, sample, done)
            self._set_lower_steps(state, state.curvature)

    def move_x(self, state: GtStepSizesState, x: Tensor, v: Tensor, done: int) -> None:
        """Move x against v, in place. With the paper's own steps, x has no bounds."""
        if self.given.eta_x is None:
            state.eta_x = self._x_descent.move(state.x_descent, x, v, done)
            return
        x.sub_(v, alpha=state.eta_x or 0.0)
        if state.curvature:
            self._x_space.clamp(x)

    def change_view(self, state: GtStepSizesState) -> None:
        """Suit the steps to the new graph. A gossip might never reach some members, so it stops."""
        state.x_descent.gossip.stop()
        if state.curvature:
            state.curvature.gossip.stop()
            self._set_lower_steps(state, state.curvature)

    def _set_lower_steps(self, state: GtStepSizesState, curvature: AgreedCurvatureState) -> None:
        stable = self._find_step_times_curvature() * curvature.backoff / curvature.largest
        state.eta_z = min(stable, self.known_step_share * self.context.longest_step)
        state.eta_y = state.eta_z / state.alpha  # So y and z see the same noise.

    def _find_step_times_curvature(self) -> float:
        """Return the η L that is safe for gradient tracking on this graph."""
        context, graph = self.context, self.context.graph_schedule
        if not graph.is_static_undirected:
            return (
                self.margin * find_tracking_limit(graph) * math.sqrt(context.relative_mixing_rate)
            )
        # The limit is (1 + λₙ)² / 2. A lone agent's λₙ of 1 would leave it little room for noise.
        smallest = context.spectrum.smallest if context.agents > 1 else 0.5
        return self.margin * (1 + smallest) ** 2 / 2 * self._connectivity
