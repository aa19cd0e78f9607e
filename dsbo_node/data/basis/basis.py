"""A basis lists the functions of a row's features that an additive model gives a weight each.

The first function is always 1. Then come those of each column, and then those of each pair:

- A number has its standard score, and the cosines √2 cos(π k u) of its rank u for k = 1, 2, ...
- A category has an indicator for each level.
- A pair has products of its two columns' `factors`.

All but the first are centred, so that the intercept and the curves keep their meaning beside pairs.
"""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

KINDS = ("intercept", "curve", "pair")  # These are the kinds of terms.


@dataclass(frozen=True)
class BasisColumn:
    """This is a number, or a set of indicators, among the features that a table's encoder gives.

    Attributes:
        name: The table's column, with a suffix for its indicator of gaps or for a date's cycle.
        source: The name of the table's column.
        features: The positions of its features. A number has one.
        is_number: Whether that feature is a standard score.
        shares: The share of the training rows at each knot, or with each level.
        knots: The standard scores between which the rank rises in straight lines.
        ranks: The rank at each knot, between 0 and 1.
        degree: The number of cosines.
        scale: The factor of the column's own functions; see `Basis.scales`.
        detail: The variance of its highest cosines' weights, if the sites have found fine detail.
    """

    name: str
    source: str
    features: list[int]
    is_number: bool
    shares: list[float] = field(default_factory=list)
    knots: list[float] = field(default_factory=list)
    ranks: list[float] = field(default_factory=list)
    degree: int = 0
    scale: float = 1.0
    detail: float = 0.0

    @property
    def frequencies(self) -> list[int]:
        """This says how rough each of the column's functions is. All but the cosines count as 1."""
        return [1] * len(self.features) + list(range(1, self.degree + 1))

    @property
    def factors(self) -> list[int]:
        """These are the functions that pairs multiply, by position, with the most useful first."""
        if self.degree:
            return list(range(1, self.degree + 1))
        if self.is_number:
            return [0]
        commonest_first = sorted(range(len(self.features)), key=lambda level: -self.shares[level])
        # One of two levels says all that both do.
        return commonest_first[:1] if len(self.features) == 2 else commonest_first


@dataclass(frozen=True)
class BasisPair:
    """This is a surface over two columns, given by their positions, with so many factors each."""

    first: int
    second: int
    first_factors: int
    second_factors: int
    scale: float = 1.0


@dataclass(frozen=True)
class Term:
    """A term is a part of the model that has a penalty of its own, and its span of functions."""

    name: str
    kind: Literal["intercept", "curve", "pair"]
    span: slice


@dataclass(frozen=True)
class Basis:
    """A basis is what the sites have agreed on. Results and checkpoints store its fields by name.

    Attributes:
        is_linear: Whether each function is just a feature, as for a linear model with site effects.
        unexplained: The share of the target's variance that curves alone leave, roughly. For
            counts and survival, it is the dispersion of what they leave.
        has_network: Whether the model is joined with a network.
        damping: Each function's scale falls with this power of its frequency.
        is_noised: Whether it was made for a run that adds noise to its gradients.
    """

    columns: list[BasisColumn]
    pairs: list[BasisPair] = field(default_factory=list)
    is_linear: bool = False
    unexplained: float = 1.0
    has_network: bool = False
    damping: float = 0.0
    is_noised: bool = False

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        columns = [BasisColumn(**column) for column in content["columns"]]
        pairs = [BasisPair(**pair) for pair in content["pairs"]]
        fields: dict[str, Any] = content | {"columns": columns, "pairs": pairs}
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def terms(self) -> list[Term]:
        """These are the intercept, then a curve for each column, and then the pairs."""
        terms = [Term("intercept", "intercept", slice(0, 1))]
        for column in self.columns:
            start = terms[-1].span.stop
            terms.append(Term(column.name, "curve", slice(start, start + len(column.frequencies))))
        for pair in self.pairs:
            start = terms[-1].span.stop
            name = f"{self.columns[pair.first].name} × {self.columns[pair.second].name}"
            size = pair.first_factors * pair.second_factors
            terms.append(Term(name, "pair", slice(start, start + size)))
        return terms

    @property
    def size(self) -> int:
        """This is the number of functions."""
        return int(self.terms[-1].span.stop)

    @cached_property
    def frequencies(self) -> NDArray[np.float64]:
        """This says how rough each function is, from 1 on. Penalties grow with it."""
        frequencies: list[float] = [1]
        for column in self.columns:
            frequencies += column.frequencies
        for pair in self.pairs:
            first = self._list_factor_frequencies(pair.first, pair.first_factors)
            second = self._list_factor_frequencies(pair.second, pair.second_factors)
            frequencies += [math.hypot(a, b) for a in first for b in second]
        return np.array(frequencies)

    @cached_property
    def scales(self) -> NDArray[np.float64]:
        """This has the factor by which each function is multiplied.

        A private run makes rough functions small, so that they use little of a row's clipping
        bound. In other runs, all factors are 1.
        """
        by_term = [1.0, *(c.scale for c in self.columns), *(pair.scale for pair in self.pairs)]
        sizes = [term.span.stop - term.span.start for term in self.terms]
        return np.asarray(np.repeat(by_term, sizes) / self.frequencies**self.damping)

    def _list_factor_frequencies(self, position: int, count: int) -> list[int]:
        column = self.columns[position]
        frequencies = column.frequencies
        return [frequencies[factor] for factor in column.factors[:count]]
