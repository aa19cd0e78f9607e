"""Sites agree on where a column's curve may bend, from histograms on a grid that all of them know.

Knots are points of that grid, so none is a row's value. A site moves the rows of its small bins
together until every bin that it sends has enough rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.basis.basis import BasisColumn
from dsbo_node.summaries.basis import FeatureHistograms

if TYPE_CHECKING:  # The tables import Arrow, which only a run with a table needs.
    from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

Floats = NDArray[np.float64]

MOST_BINS = 2**17  # The grids of all columns together have about so many points at most.
POINTS_IN_A_DEVIATION = 64
MOST_KNOTS = 128
MOST_COSINES = 48  # of one column
COSINES_OF_ALL_COLUMNS = 800
# A bin takes up ranks in proportion to this power of its rows. With 1, a column that is mostly
# zero would leave its other values no room.
DENSITY_POWER = 0.4


@dataclass(frozen=True)
class GriddedColumn:
    """This is a column before the sites have counted its rows.

    Attributes:
        grid: For a number, the standard scores at which rows are counted.
        indicator: For a number, the position of the feature that marks its gaps, if it has one.
    """

    column: BasisColumn
    grid: Floats | None = None
    indicator: int | None = None


def list_columns(encoder: "TableEncoder") -> list[GriddedColumn]:
    """Divide an encoder's features into numbers and sets of indicators."""
    from dsbo_node.data.tables.columns.column_types import CYCLES
    from dsbo_node.data.tables.encoding.column_encoders import NumberEncoder, TimeEncoder

    number_count = sum(isinstance(each, NumberEncoder) for each in encoder.columns)
    # A grid has about 16 times as many points as one deviation has.
    density = min(POINTS_IN_A_DEVIATION, MOST_BINS / 16 / max(number_count, 1))
    columns = []
    for each in encoder.columns:
        span = encoder.feature_slices[each.name]
        features = list(range(span.start, span.stop))
        if not isinstance(each, NumberEncoder):
            if features:
                columns.append(GriddedColumn(BasisColumn(each.name, each.name, features, False)))
            continue
        indicator = features.pop() if each.has_indicator else None
        grid = make_grid(zero=-each.shift / each.scale, density=max(density, 2))
        number = BasisColumn(each.name, each.name, [features.pop(0)], is_number=True)
        columns.append(GriddedColumn(number, grid, indicator))
        for cycle in each.cycles if isinstance(each, TimeEncoder) else ():
            places, features = features[: len(CYCLES[cycle])], features[len(CYCLES[cycle]) :]
            name = f"{each.name}.{cycle}"
            columns.append(GriddedColumn(BasisColumn(name, each.name, places, False)))
        if indicator is not None:
            name = each.feature_names[-1]
            columns.append(GriddedColumn(BasisColumn(name, each.name, [indicator], False)))
    return columns


def make_grid(zero: float, density: float) -> Floats:
    """Return standard scores that are evenly spaced around the mean, and wider apart in the tails.

    Amounts and counts crowd just above zero, so the grid is also finer around the score `zero` that
    such a cell has.
    """
    even = np.arange(-5 * density, 5 * density + 1) / density
    growth = 8 / 3 / density
    tails = 5 * np.exp(np.arange(growth, np.log(20), growth))
    parts = [even, tails, -tails]
    if abs(zero) < 5:
        radius = 3 / 8  # Up to here, steps that grow by `growth` are the finer ones.
        near = radius * np.exp(-np.arange(0, np.log(400), growth))
        parts = [even[abs(even - zero) > radius + 0.5 / density], tails, -tails]
        parts += [zero + near, zero - near, np.array([zero])]
    return np.unique(np.concatenate(parts).astype(np.float32)).astype(np.float64)


def count_features(
    columns: Sequence[GriddedColumn], features: NDArray[np.floating], min_rows: int
) -> FeatureHistograms:
    """Count one site's training rows at each grid point and with each level."""
    counts = []
    for each in columns:
        own = features[:, each.column.features]
        if each.grid is None:
            by_level = np.count_nonzero(own, axis=0)
            is_safe = (by_level >= min_rows) & (len(own) - by_level >= min_rows)
            counts.append(np.where(is_safe, by_level, len(own) * (2 * by_level > len(own))))
            continue
        scores = own[:, 0] if each.indicator is None else own[features[:, each.indicator] == 0, 0]
        nearest = np.searchsorted((each.grid[1:] + each.grid[:-1]) / 2, scores)
        counts.append(_merge_small_bins(np.bincount(nearest, minlength=len(each.grid)), min_rows))
    return FeatureHistograms(rows=len(features), counts=np.concatenate(counts).astype(np.int64))


def _merge_small_bins(counts: NDArray[np.int64], min_rows: int) -> NDArray[np.int64]:
    """Move each run of at least `min_rows` rows from small bins into the mean of their bins.

    The bin of its middle row would tell that row's value. Rows that are too few for a run join the
    fullest bin, so that the total gives nothing away.
    """
    is_small = counts < min_rows
    merged = np.where(is_small, 0, counts)
    bin_of_row = np.repeat(np.flatnonzero(is_small), counts[is_small])
    if run_count := len(bin_of_row) // min_rows:
        edges = np.arange(run_count + 1) * len(bin_of_row) // run_count
        mean_bins = np.add.reduceat(bin_of_row, edges[:-1]) / np.diff(edges)
        np.add.at(merged, mean_bins.round().astype(np.int64), np.diff(edges))
    elif merged.any():
        merged[merged.argmax()] += len(bin_of_row)
    return merged


def place_knots(columns: Sequence[GriddedColumn], total: FeatureHistograms) -> list[BasisColumn]:
    """Return the columns with their knots and shares, from all sites' counts."""
    number_count = sum(each.column.is_number for each in columns)
    most_cosines = min(MOST_COSINES, COSINES_OF_ALL_COLUMNS // max(number_count, 1))
    placed = []
    start = 0
    for each in columns:
        size = len(each.column.features) if each.grid is None else len(each.grid)
        counts = total.counts[start : start + size]
        start += size
        if each.grid is None:
            placed.append(replace(each.column, shares=(counts / total.rows).tolist()))
        else:
            placed.append(_place_on_grid(each.column, each.grid, counts, most_cosines))
    return placed


def _place_on_grid(
    column: BasisColumn, grid: Floats, counts: NDArray[np.int64], most_cosines: int
) -> BasisColumn:
    points, counts = grid[counts > 0], counts[counts > 0]
    if not len(points):
        return column
    room = counts**DENSITY_POWER
    ranks = (room.cumsum() - room / 2) / room.sum()
    kept = np.arange(len(points))
    most_knots = min(MOST_KNOTS, 8 + 4 * most_cosines)
    if len(points) > most_knots:
        kept = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], most_knots)))
    nearest = np.searchsorted((ranks[kept][1:] + ranks[kept][:-1]) / 2, ranks)
    return replace(
        column,
        shares=(np.bincount(nearest, counts) / counts.sum()).round(6).tolist(),
        knots=points[kept].tolist(),
        ranks=ranks[kept].round(6).tolist(),
        # Over two values, a straight line is all that a curve can be.
        degree=min(most_cosines, len(kept) - 1) if len(kept) > 2 else 0,
    )
