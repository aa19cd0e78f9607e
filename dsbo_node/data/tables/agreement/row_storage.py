"""This module decides whether the rows of all sites are stored as dense or as sparse ones."""

from dataclasses import replace

from dsbo_node.common.errors import SettingError
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.data.tables.agreement.protocol import AgreementInputs
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.readers.limits import fits_dense, is_mostly_zero
from dsbo_node.summaries.table_outlines import TableHeader


def choose_storage(
    inputs: AgreementInputs, encoder: TableEncoder, header: TableHeader
) -> TableEncoder:
    """Refuse an encoder with no features or too many, and decide whether rows are sparse."""
    width = len(encoder.feature_names)
    if not width and not inputs.settings.media:
        fewest = max(inputs.min_rows, inputs.settings.min_level_rows)
        raise SettingError(
            "data",
            f"no column has a value, or a level, in {fewest} rows of one site; "
            "give more rows, or list the levels under data.levels",
            public=True,
        )
    if width > MAX_FEATURES:
        raise SettingError(
            "data", f"{width:,} features pass the limit of {MAX_FEATURES:,}; use fewer levels"
        )
    stored = sum(1 + len(getattr(column, "cycles", ())) for column in encoder.columns)
    most_rows = int(header.most_rows.value)
    return replace(encoder, sparse=should_be_sparse(inputs, width, stored, most_rows))


def should_be_sparse(
    inputs: AgreementInputs, width: int, stored_in_a_row: float, most_rows: int
) -> bool:
    """Say whether rows of `width` features, of which so many are stored, are kept sparse."""
    if inputs.settings.media:
        return False
    if inputs.settings.sparse != "auto":
        return inputs.settings.sparse
    if fits_dense(most_rows, width):
        return is_mostly_zero(width, stored_in_a_row) and inputs.run.problem.takes_sparse_rows
    if inputs.run.problem.has_basis:
        raise SettingError(
            "problem.params",
            f"curves and site effects need dense rows, and a site has too many rows of {width:,} "
            "features for those; use `model: linear` without site_effects, or fewer levels",
            public=True,
        )
    return True
