"""Columns in which a site has so few numbers that a gradient would give them away."""

from dataclasses import replace

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.partition import Split
from dsbo_node.data.tables.encoding.column_encoding import quantities
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.name_normalisation import key
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows


def without_nearly_empty_columns(
    holding: SiteSplits, schema: TableEncoder, min_rows: int, warn: Warn
) -> dict[Split, TableRows]:
    """Return the training and validation rows, with every cell of such columns emptied."""
    train, emptied = holding.parts["train"], dict[str, str]()
    for field in schema.fields:
        if field.levels is None and key(field.name) in train.table.features:
            values = quantities(train.table.features[key(field.name)], train.rows)
            if 0 < np.count_nonzero(~np.isnan(values)) < min_rows:
                emptied[key(field.name)] = repr(field.name)
    if not emptied:
        return {}
    message = (
        f"{holding.agent.name} has values of {join_limited(emptied.values())} in fewer than "
        f"{min_rows} training rows, so it trains as if those cells were empty"
    )
    warn(RunWarning(WarningKind.FEW_FILLED_CELLS, message, holding.agent.name))

    def blanked(part: TableRows) -> TableRows:
        nothing = dict.fromkeys(emptied, np.full(len(part.table.row_numbers), np.nan))
        return TableRows(replace(part.table, features=part.table.features | nothing), part.rows)

    return {"train": blanked(train), "val": blanked(holding.parts["val"])}
