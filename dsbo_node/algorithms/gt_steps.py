"""DSGDA-GT's steps: as given, by Theorem 4.1, or chosen as the run goes."""

from torch import Tensor

from dsbo_node.algorithms.algorithm import Context, State
from dsbo_node.algorithms.curvature import Curvature
from dsbo_node.algorithms.pace import ALPHA, X_STEP, Pace, connectivity
from dsbo_node.config.algorithms import DsgdaGtSettings
from dsbo_node.problems.oracle import Batch

MARGIN = 0.8  # of the stable step
ROUNDS_BETWEEN_X_STEPS = 20


class GtSteps:
    """With all steps given this changes nothing, and the method is exactly the paper's."""

    def __init__(self, context: Context, settings: DsgdaGtSettings) -> None:
        self._context, self._given, self._pace = context, settings, Pace(context)
        self._curvature = None if settings.eta_y or settings.eta_z else Curvature(context)
        spectrum = context.spectrum
        self._connectivity = connectivity(1 - spectrum.second)
        # Tracking is stable while η L < (1 + λ_min)² / 2; a lone agent has λ_min = 1.
        smallest = spectrum.smallest if context.agents > 1 else 0.5
        self._step = MARGIN * (1 + smallest) ** 2 / 2 * self._connectivity

    def start(self, s: State) -> None:
        given = self._given
        s.alpha, s.eta_x = given.alpha or ALPHA, given.eta_x
        if given.eta_x is None:
            s.steepest = 0.0
        if self._curvature:
            self._curvature.start(s)
            self._set_lower_steps(s, self._step / s.curvature)
        else:
            s.eta_z = given.eta_z or (given.eta_y or 0) * s.alpha
            s.eta_y = given.eta_y or s.eta_z / s.alpha
        if given.schedule == "theorem":
            n, rounds = self._context.agents, self._context.horizon
            s.alpha *= (n * rounds) ** (1 / 7)
            s.eta_x *= n ** (2 / 7) * rounds ** (-5 / 7)
            s.eta_y *= n ** (2 / 7) * rounds ** (-5 / 7)
            s.eta_z *= n ** (3 / 7) * rounds ** (-4 / 7)

    def watch(self, s: State, done: int, batch: Batch, gradient: Tensor) -> None:
        if self._curvature:
            self._curvature.watch(s, done, batch, gradient)
            self._set_lower_steps(s, self._step * s.caution / s.curvature)

    def _set_lower_steps(self, s: State, eta: float) -> None:
        s.eta_y, s.eta_z = eta / s.alpha, eta  # so that y and z see the same noise

    def move_x(self, s: State, mixed: Tensor, done: int) -> Tensor:
        if self._given.eta_x is not None:
            moved = mixed.sub_(s.v, alpha=s.eta_x)
            return self._pace.confine(moved) if self._curvature else moved
        # One η_x for all entries, at which the steepest moves by X_STEP of its scale.
        scale = self._pace.scale
        slopes = s.v * scale
        if done % ROUNDS_BETWEEN_X_STEPS == 0 or (not s.steepest and done < ROUNDS_BETWEEN_X_STEPS):
            steepest = float(self._context.mixer.agree(slopes.abs().amax(1), "max"))
            s.steepest = max(steepest, 0.8 * s.steepest)
        reach = X_STEP * self._connectivity * self._pace.decay(done)
        s.eta_x = reach / max(s.steepest, 1e-30) if s.steepest else 0.0
        step = slopes.mul_(s.eta_x).clamp_(-reach, reach)  # v may outgrow the last agreement
        return self._pace.confine(mixed.addcmul_(step, scale, value=-1))
