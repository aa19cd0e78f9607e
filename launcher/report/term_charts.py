"""This module turns an additive model's terms into charts: curves, levels' bars and heat maps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from dsbo_node.data.basis.axes import Axis, Floats
from dsbo_node.data.basis.effects import TermEffects
from dsbo_node.data.basis.functions import SOFT_CLIP
from launcher.report.blocks import ChartGrid, CurveChart, HeatMap, LevelChart
from launcher.terminal.formatting import format_number

MAX_CLASSES = 4  # The page has as many colours.
MAX_LEVEL_BARS = 12
MAX_HEAT_MAP_SIDE = 10
HISTOGRAM_BINS = 30
# No chart's range is under this share of the widest, or a flat curve would look like a strong one.
SMALLEST_RANGE = 0.25
# Noised counts put knots where no rows lie, so a private run's charts omit this share at each end.
NOISED_TAIL = 0.01
# A chart's range reaches at most so many of a band's usual widths beyond its curve.
WIDEST_BAND = 1.5


@dataclass(frozen=True)
class Curve:
    """A curve has labelled effects at each point of one axis, of which the last is a gap.

    `bands` has the 95% limits of any of the series, in the shape (points, 2).
    """

    axis: Axis
    series: dict[str, Floats]
    bands: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, term: TermEffects, classes: Sequence[str]) -> Self:
        """Return a term's whole effects, with its bands if it has any."""
        series = label_effects(term, term.effects[:, 0], classes)
        if term.band is None:
            return cls(term.axes[0], series)
        limits = np.stack([term.band.low, term.band.high], axis=2)
        labels = classes if limits.shape[1] > 1 else list(series)
        return cls(term.axes[0], series, {name: limits[:, labels.index(name)] for name in series})

    def list_limits(self, points: Sequence[int]) -> dict[str, list[tuple[float, float] | None]]:
        """Return the bands at these points, as a chart takes them."""
        return {
            label: [
                None if np.isnan(low) else (_round(low), _round(high))
                for low, high in limits[list(points)]
            ]
            for label, limits in self.bands.items()
        }

    @property
    def extremes(self) -> tuple[float, float]:
        """Return the lowest and the highest value that a chart shows, with 0 between them.

        A band may be far wider where there are hardly any rows, and is cut off there.
        """
        is_shown = np.append(np.ones(len(self.axis.values) - 1, bool), _has_gaps(self.axis))
        shown = np.array(list(self.series.values()))[:, is_shown].ravel()
        for limits in self.bands.values():
            known = limits[is_shown & ~np.isnan(limits[:, 0])]
            if len(known):
                room = WIDEST_BAND * np.median(known[:, 1] - known[:, 0])
                shown = np.append(shown, known.clip(shown.min() - room, shown.max() + room))
        return float(shown.min(initial=0)), float(shown.max(initial=0))

    def trim_tails(self, share: float) -> Self:
        """Leave out far outliers, and the numbers at each end with up to that share of the rows."""
        axis = self.axis
        if not _is_number(axis):
            return self
        shares = axis.shares[:-1] / (axis.shares[:-1].sum() or 1)
        is_inner = (shares.cumsum() > share) & (shares[::-1].cumsum()[::-1] > share)
        is_inner &= abs(axis.features[:-1, 0]) <= SOFT_CLIP  # These are standard scores.
        kept = np.flatnonzero(np.append(is_inner, True))
        if len(kept) <= 3:
            return self
        series = {label: values[kept] for label, values in self.series.items()}
        inner_axis = replace(
            axis,
            values=axis.values[kept],
            labels=[axis.labels[point] for point in kept],
            shares=axis.shares[kept],
            features=axis.features[kept],
        )
        bands = {label: limits[kept] for label, limits in self.bands.items()}
        return replace(self, axis=inner_axis, series=series, bands=bands)


def label_effects(
    term: TermEffects, effects: Floats, classes: Sequence[str], max_classes: int = MAX_CLASSES
) -> dict[str, Floats]:
    """Name effects of the shape (points, outputs). Of many classes, keep those that move most.

    The classes stay in their order, so that a few of them have the same colours in every chart.
    """
    if effects.shape[1] == 1:
        return {"effect": effects[:, 0]}
    relative = effects - effects.mean(1, keepdims=True)
    largest_first = np.argsort(-(term.shares @ np.square(relative)), kind="stable")
    return {classes[output]: relative[:, output] for output in sorted(largest_first[:max_classes])}


def plot_curves(curves: Sequence[Curve], *, is_noised: bool) -> ChartGrid:
    """Draw a line for each number and bars for each category, on ranges that can be compared."""
    if is_noised:
        curves = [curve.trim_tails(NOISED_TAIL) for curve in curves]
    widest = max(high - low for low, high in (curve.extremes for curve in curves))
    charts: list[CurveChart | LevelChart] = []
    for curve in curves:
        low, high = curve.extremes
        margin = max(SMALLEST_RANGE * widest - (high - low), 0.1 * (high - low)) / 2
        limits = (low - margin, high + margin)
        # A line through two points would suggest that the column has values between them.
        if _is_number(curve.axis) and len(curve.axis.values) > 3:
            charts.append(_plot_number(curve, limits))
        else:
            charts.append(_plot_levels(curve, limits))
    return ChartGrid(charts)


def plot_pair(term: TermEffects, effects: Floats, classes: Sequence[str]) -> HeatMap:
    """Draw a pair's surface. Of many classes, draw the one that it moves most."""
    ((label, values),) = label_effects(term, effects, classes, max_classes=1).items()
    down, across = term.axes
    rows, columns = _choose_cells(down), _choose_cells(across)
    if _is_number(down):
        rows = rows[::-1]  # Numbers rise upwards, as in any chart.
    surface = values.reshape(len(down.values), len(across.values))
    return HeatMap(
        title=term.name if effects.shape[1] == 1 else f"{term.name}, for '{label}'",
        row_name=down.name,
        row_labels=[_label_point(down, point) for point in rows],
        column_name=across.name,
        column_labels=[_label_point(across, point) for point in columns],
        values=surface[np.ix_(rows, columns)].tolist(),
    )


def _plot_number(curve: Curve, limits: tuple[float, float]) -> CurveChart:
    axis = curve.axis
    histogram, _ = np.histogram(axis.values[:-1], HISTOGRAM_BINS, weights=axis.shares[:-1])
    note = ""
    if _has_gaps(axis):
        effects = (
            format_number(values[-1]) + (f" ({label})" if len(curve.series) > 1 else "")
            for label, values in curve.series.items()
        )
        note = f"Missing in {axis.shares[-1]:.1%} of the rows, which adds {', '.join(effects)}."
    return CurveChart(
        title=axis.name,
        x=axis.values[:-1].tolist(),
        series={
            label: [_round(value) for value in values[:-1]]
            for label, values in curve.series.items()
        },
        x_format=_choose_format(axis),
        y_range=limits,
        histogram=(histogram / (histogram.max() or 1)).round(3).tolist(),
        note=note,
        bands=curve.list_limits(range(len(axis.values) - 1)),
    )


def _plot_levels(curve: Curve, limits: tuple[float, float]) -> LevelChart:
    axis = curve.axis
    level_count = len(axis.values) - 1
    points = np.arange(level_count + 1 if _has_gaps(axis) else level_count)
    most = MAX_LEVEL_BARS if len(curve.series) == 1 else MAX_LEVEL_BARS // 2
    has_more = len(points) > most
    # Of many levels, those are kept that make up most of the term's importance.
    variances = axis.shares * np.square(list(curve.series.values())).sum(0)
    points = np.sort(np.argsort(-variances[points], kind="stable")[:most])
    return LevelChart(
        title=axis.name,
        levels=[_label_point(axis, point) for point in points.tolist()],
        row_shares=axis.shares[points].tolist(),
        series={label: values[points].tolist() for label, values in curve.series.items()},
        value_range=limits,
        note=f"Of its {level_count:,} levels, these matter most." if has_more else "",
        bands=curve.list_limits(points.tolist()),
    )


def _choose_cells(axis: Axis) -> list[int]:
    """Return the points of a heat map's side: quantiles of a number, or the commonest levels."""
    shares = axis.shares[:-1]
    if len(shares) <= MAX_HEAT_MAP_SIDE:
        points = np.arange(len(shares))
    elif _is_number(axis):
        # Square roots leave room for the other values of a column that is mostly one value.
        cumulative = np.sqrt(shares).cumsum()
        middles = (np.arange(MAX_HEAT_MAP_SIDE) + 0.5) / MAX_HEAT_MAP_SIDE
        points = np.unique(np.searchsorted(cumulative, middles * cumulative[-1]))
    else:
        points = np.sort(np.argsort(-shares, kind="stable")[:MAX_HEAT_MAP_SIDE])
    return [*points.tolist(), len(shares)] if _has_gaps(axis) else points.tolist()


def _round(value: float) -> float:
    return float(f"{value:.4g}")


def _is_number(axis: Axis) -> bool:
    return not np.isnan(axis.values[0])


def _has_gaps(axis: Axis) -> bool:
    """Say whether the column is known to have missing cells, beyond the rounding of its shares."""
    return bool(axis.shares[-1] >= 0.001)


def _label_point(axis: Axis, point: int) -> str:
    if point == len(axis.values) - 1 and not _is_number(axis):
        # No site counts a level that few of its rows have, so those rows are in this share too.
        return "(missing or rare)"
    label = axis.labels[point]
    return f"{axis.values[point]:.7g}" if label is None else label


def _choose_format(axis: Axis) -> Literal["number", "date", "time"]:
    label = axis.labels[0]
    if label is None:
        return "number"
    return "date" if "-" in label else "time"
