"""Sites agree on how many cosines each curve needs.

Most curves are smooth. But single values of an amount or a code can matter by themselves, and a
position can matter street by street. Rows whose ranks are very close then have similar residuals.
For each band of frequencies, a site sends one sum over pairs of its rows that measures this. Two
rows of one person are alike for other reasons, so such pairs are left out.
The sums for single frequencies would be more telling, but they would give the rows' values away.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.basis.basis import Basis, BasisColumn
from dsbo_node.data.basis.own_fit import MOST_FACTORS, SiteCurveFit, count_factors
from dsbo_node.summaries.basis import CurveDetailSums

BAND_ENDS = (48, 96, 192)
MOST_NUMBERS = 48  # A table with more curves than this keeps them as they are.
MOST_FINE_COSINES = 600  # Those of all columns together, beyond the first band.
# A band is kept if its sum is beyond so many deviations. A needless one costs only time.
SMALLEST_SCORES = (1.0, 1.5, 2.5)


@dataclass(frozen=True)
class CurveDetailSearch:
    """This searches the numbers of a basis for detail that the sites' own curves miss."""

    curves: Basis

    def measure(self, fit: SiteCurveFit | None) -> CurveDetailSums:
        """Return one site's sums, which are zero if it has no fit."""
        positions = self._list_candidates()
        sums = np.zeros((3, len(positions), len(BAND_ENDS)), np.float32)
        edges = [count_factors(self.curves), *BAND_ENDS]
        if fit is None:
            return CurveDetailSums(*sums.reshape(3, -1))
        for row, position in enumerate(positions):
            column = self.curves.columns[position]
            scores = fit.features[:, column.features[0]].numpy()
            ranks = torch.from_numpy(np.interp(scores, column.knots, column.ranks)).float()
            for band, (start, end) in enumerate(pairwise(edges)):
                angles = torch.outer(ranks, math.pi * torch.arange(start + 1, end + 1).float())
                sums[:, row, band] = _sum_over_pairs_of_rows(math.sqrt(2) * angles.cos(), fit)
        return CurveDetailSums(*sums.reshape(3, -1))

    def choose(self, total: CurveDetailSums) -> list[BasisColumn]:
        """Return all columns, with the degrees and the detail that all sites' sums call for."""
        shape = -1, len(BAND_ENDS)
        scores = (total.sums / np.sqrt(np.maximum(total.variances, 1e-12))).reshape(shape)
        details = (total.sums / np.maximum(total.expected, 1e-12)).reshape(shape)
        positions = self._list_candidates()
        columns = list(self.curves.columns)
        room = MOST_FINE_COSINES
        for row in np.argsort(-scores[:, 1:].max(1), kind="stable"):
            column = columns[positions[row]]
            is_kept = scores[row] > SMALLEST_SCORES
            is_kept &= np.array(BAND_ENDS) - BAND_ENDS[0] <= room
            band = np.flatnonzero(is_kept).max(initial=-1)
            if band > 0:
                room -= BAND_ENDS[band] - BAND_ENDS[0]
                detail = float(f"{details[row, band]:.3g}")
                column = replace(column, degree=BAND_ENDS[band], detail=detail)
            elif band < 0:
                column = replace(column, degree=min(column.degree, MOST_FACTORS))
            columns[positions[row]] = column
        return columns

    def _list_candidates(self) -> list[int]:
        """Return the positions of the numbers with more knots than the own fit has cosines."""
        fitted = count_factors(self.curves)
        positions = [at for at, column in enumerate(self.curves.columns) if column.degree > fitted]
        return positions if len(positions) <= MOST_NUMBERS else []


def _sum_over_pairs_of_rows(cosines: Tensor, fit: SiteCurveFit) -> np.ndarray:
    """Return the fields of `CurveDetailSums` for one band, given each row's cosines."""
    sums, own = np.zeros(3), fit.residuals
    for residuals, variances in zip(own.values.float(), own.variances.float(), strict=True):
        total_variance = float(variances.sum()) or 1.0
        centred = cosines - variances @ cosines / total_variance
        own_products = centred.square().sum(1)
        within_groups = within_rows = float(residuals.square() @ own_products)
        if fit.groups is not None:
            by_group = torch.zeros_like(centred).index_add_(
                0, fit.groups, residuals[:, None] * centred
            )
            within_groups = float(by_group.square().sum())
        between_groups = float((residuals @ centred).square().sum()) - within_groups
        # A group's rows resemble each other, so they say less than as many independent ones.
        design_effect = max(within_groups / within_rows, 1.0) if within_rows else 1.0
        scaled = centred * variances.sqrt()[:, None]
        squares = (scaled.T @ scaled).square().sum() - (variances * own_products).square().sum()
        expected = float(squares) / own.dispersion**2
        sums += [between_groups, 2 * float(squares) * design_effect**2, expected]
    return sums
