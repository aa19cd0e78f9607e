"""A private basis is scaled so that a row's clipping bound goes to the functions that matter most.

Every weight gets the same noise, which grows with the length of a row. A function that is scaled
down adds less to that length and less noise to a score, but is learned more slowly. The constants
were chosen on held-out rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dsbo_node.data.basis.basis import Basis, BasisColumn, BasisPair
from dsbo_node.data.basis.expansion import BasisExpansion

NUMBER_MEAN_SQUARE = 0.6  # A number adds this to a squared length, about as much as a category.
LARGEST_SCALE = 1.0
PAIR_SCALE = 0.5
DAMPING = 0.3
PAIRS_SHARE = 0.5  # All pairs add at most this share of what the curves add to a squared length.


def build_scaled_curves(columns: Sequence[BasisColumn]) -> Basis:
    """Return the basis of these columns' curves, in which all numbers are about equally large.

    Levels keep their size, since a row has only one of each column's.
    """
    scaled = []
    for column in columns:
        scale = 1.0
        if column.is_number:
            scale = math.sqrt(NUMBER_MEAN_SQUARE / max(_sum_variances(column), 1e-6))
        scaled.append(replace(column, scale=round(min(scale, LARGEST_SCALE), 4)))
    return Basis(scaled, damping=DAMPING, is_noised=True)


def add_scaled_pairs(curves: Basis, pairs: list[BasisPair]) -> Basis:
    """Return the basis with these pairs, which are the smaller the more of them there are."""
    if not pairs:
        return curves
    mean_square = np.square(replace(curves, pairs=pairs).scales[curves.size :]).sum()
    scale = min(PAIR_SCALE, math.sqrt(PAIRS_SHARE * estimate_mean_square(curves) / mean_square))
    return replace(curves, pairs=[replace(pair, scale=round(scale, 6)) for pair in pairs])


def estimate_mean_square(curves: Basis) -> float:
    """Return about the mean squared length of a row, for a basis without pairs."""
    return 1 + sum(column.scale**2 * _sum_variances(column) for column in curves.columns)


def _sum_variances(column: BasisColumn) -> float:
    """Return the summed variance of the column's functions, with damping but without its scale."""
    shares = np.array(column.shares)
    if not column.is_number:
        return float(shares @ (1 - shares))
    if not column.degree:
        return 1.0
    alone = Basis([replace(column, features=[0], scale=1.0)], damping=DAMPING)
    at_knots = BasisExpansion(alone).double()(torch.tensor(column.knots).double()[:, None])
    return float(shares @ np.square(at_knots[:, 1:].numpy()).sum(1))
