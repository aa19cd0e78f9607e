"""This is `l2-tuning` for an additive model, with its gradients in closed form."""

import numpy as np

from dsbo_node.data.agent_data import Data
from dsbo_node.data.basis.basis import KINDS
from dsbo_node.problems.builtin.linear_gradients import compute_loss_gradient
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.models.additive import (
    LARGEST_PENALTY,
    SITE_SMALLNESS,
    AdditiveModel,
    TermPenalties,
)
from dsbo_node.problems.problem import Array, ArrayRows, NamedArrays, Variable, Variables


class _PenaltyFormulas:
    """These compute `TermPenalties` and their gradients in NumPy."""

    def __init__(self, penalties: TermPenalties, dtype: np.dtype) -> None:
        self._penalties = penalties
        self._base = penalties.base.astype(dtype)
        self._half_log_frequency = penalties.half_log_frequency.astype(dtype)
        # A term's functions lie side by side, so sums by term are sums over slices.
        self._term_starts = np.flatnonzero(np.diff(penalties.term_of, prepend=-1))
        self._term_sizes = np.bincount(penalties.term_of)
        self._kind_of_term = penalties.kind_of[self._term_starts]
        self._is_of_kind = np.eye(len(KINDS), dtype=dtype)[self._kind_of_term]

    def compute(self, x: NamedArrays) -> Array:
        """Return each function's λ, with the shape (agents, 1, functions)."""
        by_kind, by_term = x[self._penalties.by_kind], x[self._penalties.by_term]
        both = np.repeat(by_term + by_kind[..., self._kind_of_term], self._term_sizes, axis=-1)
        logits = self._base + both[:, :, 0] + both[:, :, 1] * self._half_log_frequency
        penalties: Array = LARGEST_PENALTY / (1 + np.exp(-logits))
        return penalties

    def backpropagate(self, in_log_penalties: Array) -> NamedArrays:
        """Return the gradient in x from that in what x adds to each function's `base`."""
        both = np.stack([in_log_penalties, in_log_penalties * self._half_log_frequency], axis=2)
        by_term = np.add.reduceat(both, self._term_starts, axis=-1)
        return {
            self._penalties.by_term: by_term,
            self._penalties.by_kind: by_term @ self._is_of_kind,
        }


class AdditiveTuning(WeightDecayTuning):
    """This is `WeightDecayTuning` for an `AdditiveModel`, and several times faster."""

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        x, y = super().init(data)
        assert isinstance(self.model, AdditiveModel)
        dtype = data.train[0].new_zeros(0, device="cpu").numpy().dtype
        self._formulas = {
            name: _PenaltyFormulas(penalties, dtype)
            for name, penalties in self.model.penalties.items()
        }
        return x, y

    def upper_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        return {}, self._compute_loss_gradient(y, batch)

    def lower_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        in_y = self._compute_loss_gradient(y, batch)
        in_x: NamedArrays = {}
        for name, formulas in self._formulas.items():
            penalties = formulas.compute(x)
            room = 1 - penalties / LARGEST_PENALTY
            if name == "site_weight":
                penalties *= x[SITE_SMALLNESS][..., None]
            decay = penalties[:, :, None] * y[name]
            in_y[name] = in_y[name] + decay
            in_x |= formulas.backpropagate((decay * y[name]).sum(2) * (room / 2))
        return in_x, in_y

    def _compute_loss_gradient(self, y: NamedArrays, batch: ArrayRows) -> NamedArrays:
        """Return the mean loss's gradient, which is the same in the shared and the site weights."""
        weight = y["weight"] + y["site_weight"] if "site_weight" in y else y["weight"]
        in_y = compute_loss_gradient(self.loss, y | {"weight": weight}, batch)
        return in_y | dict.fromkeys(self._formulas, in_y["weight"])
