"""This module releases the sums from which private sites agree on an additive model's basis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.noised_basis import NoisedBasisSums


def release_row_sums(
    budget: PrivacyBudget,
    kind: ReleaseKind,
    exact: NDArray[Any],
    *,
    rows: int,
    sensitivity: float,
    number: int = 0,
    query: tuple[NDArray[Any], ...] = (),
) -> NoisedBasisSums:
    """Pay for sums over so many training rows, and return them with noise.

    A site adds nothing if its plan has no such release, or if an earlier start has spent it on
    another query. `query` is what the sums depend on, beside the rows and their encoding. One row
    must move them by at most `sensitivity`.
    """
    noise = budget.try_spend(kind, number, *query, exact)
    if noise is None:
        return NoisedBasisSums(rows=0, sums=np.zeros(exact.size, np.int64), noise_variance=0.0)
    multiplier = budget.schedule["train"][kind].noise
    noised = noise.add_noise(exact.astype(np.float64), sensitivity, multiplier)
    return NoisedBasisSums(
        rows=rows,
        sums=np.rint(noised).astype(np.int64),
        noise_variance=float(sensitivity * multiplier) ** 2,
    )
