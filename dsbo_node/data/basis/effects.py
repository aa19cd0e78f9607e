"""This module expresses an additive model's terms in the units of the user's columns.

A term here is all that depends on one column, or on one pair of columns, so it includes what the
basis has for their gaps. Each term is centred on the training rows, and the intercept takes up the
difference. Only the basis's shares of rows are needed for that, and no rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dsbo_node.data.basis.axes import Axis, Floats, list_axes
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.basis.functions import BasisFunctions
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

# A surface has about so many points along each side. A pair tells fewer levels apart than this.
POINTS_ALONG_SURFACE = 33
CURVES_AT_ONCE = 64  # Building an expansion for each of thousands of columns would take seconds.


class Intervals(NamedTuple):
    """These are estimates with their 95% intervals, in the shape (values, outputs).

    All four are NaN for a value that has none. The names are those of the columns that users get.
    """

    estimate: Floats
    std_error: Floats
    low: Floats
    high: Floats

    @classmethod
    def around(cls, estimate: Floats, std_error: Floats, quantile: float) -> Self:
        estimate = np.where(np.isnan(std_error), np.nan, estimate)
        margin = quantile * std_error
        return cls(estimate, std_error, estimate - margin, estimate + margin)

    @classmethod
    def unknown(cls, shape: tuple[int, ...]) -> Self:
        return cls(*np.full((4, *shape), np.nan))


@dataclass(frozen=True)
class TermEffects:
    """These are the effects of the intercept, a curve or a surface, on the grid of its axes.

    Attributes:
        points: For each axis, the position on it of each point of the grid.
        effects: They have the shape (points, 1 or 2, outputs). The first are the whole effects,
            and the second a site's own part of them.
        band: How sure a curve is, if the run has intervals.
    """

    axes: Sequence[Axis]
    points: Sequence[np.ndarray]
    effects: Floats
    band: Intervals | None = None

    @property
    def name(self) -> str:
        return " × ".join(axis.name for axis in self.axes) or "(intercept)"

    @property
    def kind(self) -> str:
        return ("intercept", "curve", "pair")[len(self.axes)]

    @cached_property
    def shares(self) -> Floats:
        """These are the shares of rows at the points, if a pair's columns are independent."""
        shares = np.ones(len(self.effects))
        for axis, points in zip(self.axes, self.points, strict=True):
            shares *= axis.shares[points]
        return shares / (shares.sum() or 1.0)

    @cached_property
    def deviations(self) -> list[float]:
        """These are the standard deviations over the rows of the 1 or 2 kinds of effects."""
        effects = self.effects
        if effects.shape[2] > 1:  # What a term adds to all classes alike changes no prediction.
            effects = effects - effects.mean(2, keepdims=True)
        return [float(each) for each in np.sqrt(self.shares @ np.square(effects).mean(2))]


def evaluate_terms(basis: Basis, encoder: TableEncoder, weights: Floats) -> list[TermEffects]:
    """Return the intercept, the curves in the order of the columns, and then the surfaces.

    `weights` has the shape (functions, 1 or 2, outputs), and is for a standardised target.
    """
    scale, shift = encoder.score_scaling
    weights = weights * scale
    weights[0, 0] += shift
    axes = list_axes(basis, encoder)
    axis_of_column = {column: at for at, axis in enumerate(axes) for column in axis.columns}
    # The keys are the positions of a term's axes, and the values those of its pairs in the basis.
    pairs_by_term: dict[tuple[int, ...], list[int]] = {}
    for position, pair in enumerate(basis.pairs):
        own_axes = sorted({axis_of_column[pair.first], axis_of_column[pair.second]})
        pairs_by_term.setdefault(tuple(own_axes), []).append(position)

    terms = [
        TermEffects([axis], [np.arange(len(values))], np.tensordot(values, weights[own], 1))
        for axis, (own, values) in zip(axes, expand_axes(basis, axes), strict=True)
    ]
    for positions, pairs in pairs_by_term.items():
        term = _evaluate_pairs(basis, [axes[at] for at in positions], pairs, weights)
        if len(positions) == 2:
            terms.append(term)
        else:  # A number is paired with its own gaps, which only changes its curve.
            (at,) = positions
            terms[at] = replace(term, effects=terms[at].effects + term.effects)

    intercept = weights[:1].copy()
    centred = []
    for term in terms:
        mean = np.einsum("p,pko->ko", term.shares, term.effects)
        intercept += mean
        centred.append(replace(term, effects=term.effects - mean))
    return [TermEffects((), (), intercept), *centred]


def rank_terms(terms: Sequence[TermEffects]) -> list[TermEffects]:
    """Return the curves and surfaces, with those whose effects vary most first."""
    return sorted((term for term in terms if term.axes), key=lambda term: -term.deviations[0])


def expand_axes(basis: Basis, axes: Sequence[Axis]) -> Iterator[tuple[np.ndarray, Floats]]:
    """Yield the positions of each axis's functions in the basis, and their values at its points."""
    for start in range(0, len(axes), CURVES_AT_ONCE):
        batch = axes[start : start + CURVES_AT_ONCE]
        part = _select_from_basis(basis, [c for axis in batch for c in axis.columns], pairs=[])
        # The points of all these axes share the rows of one expansion.
        rows = np.arange(max(len(axis.values) for axis in batch))
        features = np.hstack([axis.features.take(rows, axis=0, mode="clip") for axis in batch])
        functions = BasisFunctions(part).forward(features)
        first = 1
        for axis in batch:
            positions = np.r_[*(basis.terms[1 + column].span for column in axis.columns)]
            yield positions, functions[: len(axis.values), first : first + len(positions)]
            first += len(positions)


def _evaluate_pairs(
    basis: Basis, axes: list[Axis], pairs: list[int], weights: Floats
) -> TermEffects:
    """Return the summed effects of the given pairs, whose columns are those of the axes."""
    if len(axes) == 2:
        axes = [axis.thin_out(POINTS_ALONG_SURFACE) for axis in axes]
    points = [each.ravel() for each in np.indices([len(axis.values) for axis in axes])]
    features = np.hstack([axis.features[own] for axis, own in zip(axes, points, strict=True)])

    columns = [column for axis in axes for column in axis.columns]
    part = _select_from_basis(basis, columns, pairs)
    functions = BasisFunctions(part).forward(features)
    positions = [1 + len(basis.columns) + pair for pair in pairs]
    own_weights = np.concatenate([weights[basis.terms[at].span] for at in positions])
    # The functions that count are the last ones, as pairs follow the intercept and the curves.
    effects = np.tensordot(functions[:, -len(own_weights) :], own_weights, 1)
    return TermEffects(axes, points, effects)


def _select_from_basis(basis: Basis, columns: list[int], pairs: list[int]) -> Basis:
    """Return the basis of only these columns and pairs, which takes only their features."""
    selected, start = [], 0
    for position in columns:
        stop = start + len(basis.columns[position].features)
        selected.append(replace(basis.columns[position], features=list(range(start, stop))))
        start = stop
    renumbered = [
        replace(pair, first=columns.index(pair.first), second=columns.index(pair.second))
        for pair in (basis.pairs[position] for position in pairs)
    ]
    return replace(basis, columns=selected, pairs=renumbered)
