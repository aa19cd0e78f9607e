"""An additive model sums a curve for each column and a surface for each chosen pair.

Its features are the functions of a `Basis`, so it is linear in its weights, and the lower problem
is strongly convex. Every term has a penalty of its own, which grows with a function's frequency k:

    log λ = log λ₀ + 2 log k + a + b (log k) / 2 + aⱼ + bⱼ (log k) / 2

Where the sites have found fine detail in a column, its first penalties level off to allow that.
x holds a and b for all curves and for all pairs, and aⱼ and bⱼ for each term j. With site effects,
each site adds weights of its own, whose penalties are shared and tuned in the same way.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.common.devices import as_tensor_like, to_device_non_blocking
from dsbo_node.common.size_limits import require_variables_fit
from dsbo_node.data.agent_data import Data, get_data_info
from dsbo_node.data.basis.basis import KINDS, Basis
from dsbo_node.data.minimum_row_counts import ROWS_FOR_ANY_FEATURES
from dsbo_node.problems.losses import Loss
from dsbo_node.problems.models.baseline_hazard import append_baseline, make_baseline
from dsbo_node.problems.models.blended_network import BlendedNetwork, BlendedVariable
from dsbo_node.problems.models.tuned_model import StepHints, TunedModel
from dsbo_node.problems.models.weight_decay import FirstLogL2
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import NamedTensors, Variable, Variables

# These are λ₀ for the summed log loss, so a weight is expected to be about 1 / √λ₀ in size.
FIRST_PENALTY = {"intercept": 0.01, "curve": 16.0, "pair": 50.0}
LOGIT_DEVIATION = 2.0  # Those are for scores that vary this much.
# These are λ₀ of the site effects, in units of the loss's curvature. They are strong, so that sites
# which are alike lose little. Wherever sites differ, tuning soon weakens them.
FIRST_SITE_PENALTY = {"intercept": 0.02, "curve": 1.5, "pair": 15.0}
# These are the prior variances of what x adds to the log penalties.
KIND_VARIANCE = 4.0
TERM_VARIANCE = 2.0
# A few validation rows are easily overfitted, so with this many the variances are halved.
DOUBTFUL_VAL_ROWS = 600
KIND_SCALE = 1.0
TERM_SCALE = 2.0
# Noised gradients allow only short steps, which hold the weights back as a penalty does. They also
# make δ so unsure that x would wander. So the first penalties and x's steps get these factors.
NOISED_PENALTY_FACTOR = 0.2
NOISED_STEP_FACTOR = 0.2
# λ levels off here, where a weight has long been shrunk to nearly nothing. A larger one would only
# magnify the errors of y and z in δ.
LARGEST_PENALTY = 20.0
# Where the mean site has so many training rows, more of the functions' directions are whitened.
FEWEST_ROWS_FOR_HIGH_RANK = 400
HIGH_RANK = 128
# This local variable is the mean site's training rows over this site's. No gradient moves it.
SITE_SMALLNESS = "site_smallness"


class TermPenalties:
    """These are the penalties on one set of weights, for the mean loss. λ₀ is `first` × `unit`.

    Their variables in x are NAME_by_kind, of the shape (2, kinds), and NAME_by_term, of the shape
    (2, terms). The first row has a, and the second b.

    Attributes:
        base: The log of each function's penalty over the largest one, where x is 0.
        half_log_frequency: (log k) / 2 for each function.
        kind_of: The position in `KINDS` of each function's term.
        term_of: The position of each function's term.
    """

    def __init__(self, name: str, basis: Basis, first: dict[str, float], unit: float) -> None:
        self.by_kind = f"{name}_by_kind"
        self.by_term = f"{name}_by_term"
        self._term_count = len(basis.terms)
        self._step_factor = NOISED_STEP_FACTOR if basis.is_noised else 1.0
        sizes = [term.span.stop - term.span.start for term in basis.terms]
        self.kind_of = np.repeat([KINDS.index(term.kind) for term in basis.terms], sizes)
        self.term_of = np.repeat(range(self._term_count), sizes)
        self.half_log_frequency = np.log(basis.frequencies) / 2
        first_by_kind = np.array([first[kind] for kind in KINDS])
        self.base = np.log(first_by_kind[self.kind_of] * unit / LARGEST_PENALTY)
        self.base += 4 * self.half_log_frequency
        self.base += 2 * np.log(basis.scales)  # A smaller function needs a larger weight.

    def limit_by_detail(self, basis: Basis, unit: float) -> None:
        """Start no penalty of a column with fine detail above `unit` over the detail's variance."""
        for column, term in zip(basis.columns, basis.terms[1:], strict=False):
            if column.detail:
                limit = math.log(unit / column.detail / LARGEST_PENALTY)
                self.base[term.span] = self.base[term.span].clip(max=limit)

    def make_variables(self) -> dict[str, Variable]:
        return {
            self.by_kind: Variable(
                torch.zeros(2, len(KINDS)), bounds=(-8, 8), scale=self._step_factor * KIND_SCALE
            ),
            self.by_term: Variable(
                torch.zeros(2, self._term_count),
                bounds=(-8, 8),
                scale=self._step_factor * TERM_SCALE,
            ),
        }

    def make_priors(self, val_rows: float) -> dict[str, Prior]:
        return {
            self.by_kind: Prior(pull=1 / (KIND_VARIANCE * val_rows)),
            self.by_term: Prior(pull=1 / (TERM_VARIANCE * val_rows)),
        }

    def compute(self, x: NamedTensors) -> Tensor:
        """Return each function's λ. Any leading axes of x are kept."""
        by_kind, by_term = x[self.by_kind], x[self.by_term]
        kinds, terms = (
            to_device_non_blocking(torch.as_tensor(positions), by_kind.device)
            for positions in (self.kind_of, self.term_of)
        )
        level, slope = (by_kind[..., kinds] + by_term[..., terms]).unbind(-2)
        base, half_log = (
            as_tensor_like(level, self.base),
            as_tensor_like(level, self.half_log_frequency),
        )
        return LARGEST_PENALTY * (base + level + slope * half_log).sigmoid()


class AdditiveModel(TunedModel):
    """Here y has "weight", with site effects the local "site_weight", and perhaps a "network".

    For survival it also has the baseline hazard, which those all share.

    Attributes:
        basis: The functions that the rows hold. `init` sets it.
        penalties: The penalties of each set of weights, by its name in y. `init` sets them.
    """

    is_linear = True
    step_hints = StepHints(
        whitening_rows=2048,
        fewest_local_steps=16,
        smallest_alpha=100.0,
        always_fits_last=True,
        penalty_variables=(
            "log_l2_by_kind",
            "log_l2_by_term",
            "site_log_l2_by_kind",
            "site_log_l2_by_term",
        ),
    )

    def __init__(self, has_site_effects: bool, log_l2: FirstLogL2) -> None:
        """`log_l2` is added to the first log penalties of the shared weights."""
        self._has_site_effects = has_site_effects
        self._log_l2 = log_l2
        self.step_hints = replace(self.step_hints, has_site_effects=has_site_effects)

    def init(
        self, data: Data, loss: Loss, wide_data_factor: float
    ) -> tuple[dict[str, Variable], Variables]:
        info = get_data_info(data)
        assert info.basis
        self.basis = basis = info.basis
        outputs = loss.outputs
        self.feature_count = sum(len(column.features) for column in basis.columns)
        require_variables_fit(outputs * basis.size, 1, "data")
        noise = loss.estimate_dispersion(max(basis.unexplained, 0.01))
        first_factor = noise * (LOGIT_DEVIATION / loss.score_deviation) ** 2
        rows = info.row_counts
        if not basis.is_linear:  # The rule for small numbers counts features, and not functions.
            self.step_hints = replace(self.step_hints, fewest_whitening_rows=ROWS_FOR_ANY_FEATURES)
        if rows.train >= FEWEST_ROWS_FOR_HIGH_RANK * rows.agents:
            self.step_hints = replace(
                self.step_hints, whitening_rank=HIGH_RANK, fewest_whitening_rows=2 * HIGH_RANK
            )
        self.step_hints = replace(self.step_hints, loss_curvature=loss.curvature)

        given_factor = self._compute_given_factor(first_factor)
        unit = first_factor * given_factor / rows.train
        if basis.is_noised:
            unit *= NOISED_PENALTY_FACTOR
        self.penalties = {"weight": TermPenalties("log_l2", basis, FIRST_PENALTY, unit)}
        self.penalties["weight"].limit_by_detail(basis, noise * given_factor / rows.train)
        y: dict[str, Variable] = {}
        if basis.has_network:
            y["network"] = BlendedVariable(BlendedNetwork(basis, outputs))
        y["weight"] = Variable(torch.zeros(outputs, basis.size), convex=True)
        y |= {name: Variable(start, convex=True) for name, start in make_baseline(loss).items()}
        x: dict[str, Variable] = {}
        if self._has_site_effects:
            mean_rows = rows.train / rows.agents
            self.penalties["site_weight"] = TermPenalties(
                "site_log_l2", basis, FIRST_SITE_PENALTY, self.step_hints.loss_curvature
            )
            y["site_weight"] = Variable(torch.zeros(outputs, basis.size), local=True, convex=True)
            # All sites have one prior, which weighs more against the mean loss of fewer rows.
            x[SITE_SMALLNESS] = Variable(torch.tensor(mean_rows / len(data.train[0])), local=True)

        self.priors = {}
        val_rows = max(rows.val, 1)
        for penalties in self.penalties.values():
            x |= penalties.make_variables()
            self.priors |= penalties.make_priors(
                val_rows**2 / (val_rows + DOUBTFUL_VAL_ROWS) / noise
            )
        return x, y

    def _compute_given_factor(self, first_factor: float) -> float:
        """Return what `log_l2` multiplies the first penalties of the shared weights by."""
        if self._log_l2 != "standard":
            return math.exp(self._log_l2 or 0.0)
        # The standard penalty on the summed loss is 1.
        return 1 / (first_factor * FIRST_PENALTY["curve"]) if self.basis.is_linear else 1.0

    def compute_scores(self, y: Any, features: Tensor) -> Tensor:
        weight = y["weight"] + y["site_weight"] if "site_weight" in y else y["weight"]
        return append_baseline(functional.linear(features, weight), y)

    def compute_network_scores(self, y: Any, features: Tensor, noise: Tensor | None) -> Tensor:
        """Return the scores under which the network stands in for all shared weights."""
        scores: Tensor = y["network"](features, noise)
        if "site_weight" in y:
            scores = scores + functional.linear(features, y["site_weight"])
        return append_baseline(scores, y)

    def predict(self, y: Any, features: Tensor) -> Tensor:
        scores = self.compute_scores(y, features)
        if "network" not in y:
            return scores
        share: Tensor = y["network"].share
        return scores + share * (self.compute_network_scores(y, features, None) - scores)

    def penalty(self, x: NamedTensors, y: Any) -> Tensor:
        by_name = self._compute_penalties(x)
        return torch.stack([(by_name[n] * y[n].square()).sum() for n in by_name]).sum() / 2

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        return {name: each.unsqueeze(1) for name, each in self._compute_penalties(x).items()}

    def _compute_penalties(self, x: NamedTensors) -> NamedTensors:
        by_name = {name: penalties.compute(x) for name, penalties in self.penalties.items()}
        if "site_weight" in by_name:
            by_name["site_weight"] = by_name["site_weight"] * x[SITE_SMALLNESS].detach()[..., None]
        return by_name
