"""This module chooses the points at which a curve is given, in the units of the user's column."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.basis.basis import Basis, BasisColumn
from dsbo_node.data.tables.columns.column_types import CYCLES, DAY
from dsbo_node.data.tables.encoding.column_encoders import NumberEncoder, TimeEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

Floats = NDArray[np.float64]

MISSING = "(missing)"
OTHER = "(other)"


@dataclass(frozen=True)
class Axis:
    """An axis has the points of one column, or of one cycle of a date. The last is a missing cell.

    Attributes:
        columns: The positions of its columns in the basis: its own, and that of a number's gaps.
        values: The number at each point, or its seconds, and NaN for a level.
        labels: The level, date or time at each point, and None for a plain number.
        shares: The share of the training rows at each point.
        features: The features of those columns at each point.
    """

    name: str
    columns: list[int]
    values: Floats
    labels: list[str | None]
    shares: Floats
    features: Floats

    def thin_out(self, most: int) -> Self:
        """Keep about `most` points: evenly spaced numbers, or the commonest levels and the rest."""
        count = len(self.values) - 1
        if count <= most:
            return self
        labels = self.labels.copy()
        if np.isnan(self.values[0]):
            by_share = np.argsort(-self.shares[:-1], kind="stable")
            kept = np.append(np.sort(by_share[:most]), by_share[most])
            labels[kept[-1]] = OTHER
            shares = np.append(self.shares[kept[:-1]], self.shares[by_share[most:]].sum())
        else:
            kept = np.linspace(0, count - 1, most).round().astype(int)
            nearest = np.searchsorted((kept[1:] + kept[:-1]) / 2, np.arange(count))
            shares = np.bincount(nearest, self.shares[:-1]).astype(float)
        kept = np.append(kept, count)
        return replace(
            self,
            values=self.values[kept],
            labels=[labels[point] for point in kept],
            shares=np.append(shares, self.shares[-1]),
            features=self.features[kept],
        )


def list_axes(basis: Basis, encoder: TableEncoder) -> list[Axis]:
    """Return an axis for each of the basis's columns, except that gaps join their number's."""
    position_by_feature = {column.features[0]: at for at, column in enumerate(basis.columns)}
    axes = []
    for field in encoder.columns:
        span = encoder.feature_slices[field.name]
        own = [
            position_by_feature[f] for f in range(span.start, span.stop) if f in position_by_feature
        ]
        if isinstance(field, NumberEncoder):
            gaps = own.pop() if field.has_indicator else None
            axes.append(_make_number_axis(basis, own.pop(0), gaps, field))
            levels = (
                [CYCLES[cycle] for cycle in field.cycles] if isinstance(field, TimeEncoder) else []
            )
        else:
            levels = [field.levels] if field.levels else []
        for position, names in zip(own, levels, strict=True):
            axes.append(_make_level_axis(basis.columns[position], position, names))
    return axes


def _make_level_axis(column: BasisColumn, position: int, levels: list[str]) -> Axis:
    return Axis(
        name=column.name,
        columns=[position],
        values=np.full(len(levels) + 1, np.nan),
        labels=[*levels, MISSING],
        shares=np.append(column.shares, max(1 - sum(column.shares), 0)).round(9),
        features=np.eye(len(levels) + 1, len(levels)),
    )


def _make_number_axis(basis: Basis, position: int, gaps: int | None, field: NumberEncoder) -> Axis:
    column = basis.columns[position]
    # A column of which no site had enough cells to count has no knots, and its curve is a line.
    knots, shares = (column.knots, column.shares) if column.knots else ([-1.0, 1.0], [0.5, 0.5])
    if column.detail:
        knots, shares = _add_points_between_knots(column)
    values = _round_knots(np.array(knots), field)
    features = (np.append(values, field.fill)[:, None] - field.shift) / field.scale
    missing_share = 0.0
    if gaps is not None:
        missing_share = basis.columns[gaps].shares[0]
        features = np.column_stack([features, np.arange(len(features)) == len(values)])
    return Axis(
        name=column.name,
        columns=[position] if gaps is None else [position, gaps],
        values=np.append(values, np.nan),
        labels=[*_label_values(values, field), MISSING],
        shares=np.append(np.array(shares) * (1 - missing_share), missing_share),
        features=features,
    )


def _add_points_between_knots(column: BasisColumn) -> tuple[list[float], list[float]]:
    """Return points that are close enough to show the column's highest cosine, and their shares."""
    knots, shares = [column.knots[0]], [column.shares[0]]
    for at, gap in enumerate(np.diff(column.ranks), start=1):
        count = math.ceil(2 * column.degree * gap)
        knots += np.linspace(column.knots[at - 1], column.knots[at], count + 1)[1:].tolist()
        shares += [0.0] * (count - 1) + [column.shares[at]]
    return knots, shares


def _round_knots(knots: Floats, field: NumberEncoder) -> Floats:
    """Return the roundest value in the column's units that is close to each knot.

    Knots lie on a grid of standard scores, so that of an age of 38 may be at 38.04.
    """
    exact = knots * field.scale + field.shift
    to_neighbours = np.diff(knots, prepend=-np.inf, append=np.inf)
    room = np.minimum(to_neighbours[1:], to_neighbours[:-1]) / 2.1
    # The grid has wider steps in its tails.
    tolerance = field.scale * np.minimum(room, np.where(abs(knots) > 5, abs(knots) / 40, 0.01))
    if isinstance(field, TimeEncoder):
        candidates = [(exact / step).round() * step for step in (1, 60, 3600, DAY)]
    else:
        coarsest = -int(np.ceil(np.log10(field.scale))) - 1
        candidates = [exact.round(digits) for digits in range(coarsest + 9, coarsest - 1, -1)]
    values = exact
    for rounded in candidates:
        values = np.where(abs(rounded - exact) <= tolerance, rounded, values)
    return values + 0.0  # This turns −0 into 0.


def _label_values(values: Floats, field: NumberEncoder) -> list[str | None]:
    if not isinstance(field, TimeEncoder):
        return [None] * len(values)
    moments = np.datetime_as_string(values.round().astype("datetime64[s]")).tolist()
    if field.kind == "times":
        return [moment.partition("T")[2] for moment in moments]
    return [moment.removesuffix("T00:00:00").replace("T", " ") for moment in moments]
