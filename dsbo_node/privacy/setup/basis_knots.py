"""Private sites place their knots by noised histograms on a coarse grid.

The grid follows from the encoder, which was itself made from noised releases. Only the bins that
stand out from the noise become knots, so the fewer rows there are, the simpler the curves.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.basis.basis import BasisColumn
from dsbo_node.data.basis.knots import Floats, GriddedColumn, list_columns, make_grid, place_knots
from dsbo_node.data.tables.encoding.column_encoders import NumberEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.setup.row_sums import release_row_sums
from dsbo_node.summaries.basis import FeatureHistograms
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.noised_basis import NoisedBasisSums

POINTS_IN_A_DEVIATION = 4
CLEAR_COUNT = 3.0  # A count is believed if it passes so many deviations of its noise.
CLEAR_LONE_COUNT = 4.5  # Among so many empty bins, one without a clear neighbour needs more.
# Hidden rows are taken to lie within so many deviations of the clear bins, or of the mean.
MARGIN = 0.5
LONG_TAIL = 10.0
MOST_COSINES = 12


def list_coarse_columns(encoder: TableEncoder) -> list[GriddedColumn]:
    """Return the encoder's columns, on grids whose bins are wide enough to stand out from noise."""
    grids = {
        each.name: make_grid(zero=-each.shift / each.scale, density=POINTS_IN_A_DEVIATION)
        for each in encoder.columns
        if isinstance(each, NumberEncoder)
    }
    return [
        replace(each, grid=grids[each.column.source]) if each.column.is_number else each
        for each in list_columns(encoder)
    ]


def release_histograms(
    budget: PrivacyBudget, columns: Sequence[GriddedColumn], features: NDArray[np.floating]
) -> NoisedBasisSums:
    """Release one site's counts of training rows. A row is in at most one bin of each column."""
    counts = []
    for each in columns:
        own = features[:, each.column.features]
        if each.grid is None:
            bins, size = own[own.any(1)].argmax(1), own.shape[1]
        else:
            filled = own if each.indicator is None else own[features[:, each.indicator] == 0]
            bins = np.searchsorted((each.grid[1:] + each.grid[:-1]) / 2, filled[:, 0])
            size = len(each.grid)
        counts.append(np.bincount(bins, minlength=size))
    return release_row_sums(
        budget,
        ReleaseKind.KNOTS,
        np.concatenate(counts),
        rows=len(features),
        sensitivity=math.sqrt(len(columns)),
    )


def place_clear_knots(
    columns: Sequence[GriddedColumn], total: NoisedBasisSums
) -> list[BasisColumn]:
    """Return the columns with their knots and shares, from all sites' noised counts."""
    deviation = math.sqrt(total.noise_variance)
    clear = np.where(total.sums > CLEAR_COUNT * deviation, total.sums, 0).clip(0, total.rows)
    sizes = [len(each.column.features if each.grid is None else each.grid) for each in columns]
    by_column = np.split(clear, np.cumsum(sizes)[:-1])
    by_feature = {c.column.features[0]: own for c, own in zip(columns, by_column, strict=True)}
    for each, counts in zip(columns, by_column, strict=True):
        if each.grid is None:
            continue
        is_lone = np.convolve(counts, [1, 0, 1], "same") == 0
        counts[is_lone & (counts < CLEAR_LONE_COUNT * deviation)] = 0
        gaps = 0 if each.indicator is None else by_feature[each.indicator][0]
        hidden_rows = total.rows - gaps - counts.sum()
        if counts.any() and hidden_rows > CLEAR_COUNT * deviation:
            counts += _spread_hidden_rows(hidden_rows, counts, each.grid)
    histograms = FeatureHistograms(rows=max(total.rows, 1), counts=np.concatenate(by_column))
    placed = place_knots(columns, histograms)
    return [replace(column, degree=min(column.degree, MOST_COSINES)) for column in placed]


def _spread_hidden_rows(rows: int, counts: NDArray[np.int64], grid: Floats) -> NDArray[np.int64]:
    """Guess where the rows lie that are in no clear bin: evenly among and beside the clear ones.

    If most of a column has one value, as amounts that are mostly zero do, the others may all be
    hidden. They lie beyond the mean, and up to many deviations away.
    """
    low, high = grid[counts > 0][[0, -1]] + [-MARGIN, MARGIN]
    if 2 * counts.max() > counts.sum() + rows:
        commonest = grid[counts.argmax()]
        low, high = (commonest, LONG_TAIL) if commonest < 0 else (-LONG_TAIL, commonest)
    widths = np.gradient(grid).clip(max=1 / POINTS_IN_A_DEVIATION)
    widths *= (counts == 0) & (low <= grid) & (grid <= high)
    return np.asarray(np.rint(rows * widths / (widths.sum() or 1.0)), np.int64)
