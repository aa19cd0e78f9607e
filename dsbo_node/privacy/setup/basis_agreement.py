"""Private sites agree on an additive model's basis: its knots, its scales, and then its pairs."""

from collections.abc import Mapping

import numpy as np

from dsbo_node.data.agent_data import DataWithInfo, move_rows_to_device
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.setup.basis_knots import (
    list_coarse_columns,
    place_clear_knots,
    release_histograms,
)
from dsbo_node.privacy.setup.basis_pairs import SiteRows, agree_on_pairs
from dsbo_node.privacy.setup.basis_scales import add_scaled_pairs, build_scaled_curves
from dsbo_node.summaries.base import MergeFunction, join_all
from dsbo_node.summaries.rows import RowCounts


def agree_on_private_basis(
    sites: Mapping[str, DataWithInfo],
    budgets: Mapping[str, PrivacyBudget],
    row_counts: RowCounts,
    merge: MergeFunction,
) -> Basis:
    """Agree on a basis without a network, from noised sums of the first members' training rows."""
    schema = next(iter(sites.values())).info.schema
    assert schema
    columns = list_coarse_columns(TableEncoder.from_json(schema))
    if not columns:  # The noise has hidden them all.
        return build_scaled_curves([])
    held = []
    for name, site in sites.items():
        rows = move_rows_to_device(site.train, "cpu")
        held.append(SiteRows(budgets[name], features=rows[0], targets=rows[-1]))

    own = (release_histograms(site.budget, columns, site.features.numpy()) for site in held)
    curves = build_scaled_curves(place_clear_knots(columns, merge(join_all(own))))
    commonest_class = int(np.argmax(row_counts.by_class)) if row_counts.by_class else None
    return add_scaled_pairs(
        curves, agree_on_pairs(curves, held, commonest_class, merge, EventRates.from_schema(schema))
    )
