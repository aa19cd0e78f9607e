"""This module does to a site's splits what the agreed encoder cannot do row by row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.minimum_row_counts import NO_MINIMUM, training_rows_needed
from dsbo_node.data.partition import Split
from dsbo_node.data.tables.encoding import site_rows
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.tensors import clip_to_training_range
from dsbo_node.data.tables.encoding.unusable_cells import describe_wild_cells
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows


@dataclass(frozen=True)
class SitePreparation:
    """These steps prepare each site's rows, and tell only that site what they have changed.

    Attributes:
        min_rows: The fewest rows of which a site may send an exact statistic.
        is_exact: It is false under `privacy`, where no cell may change a site's number of rows or
            another row's values.
    """

    encoder: TableEncoder
    settings: TableData
    min_rows: int
    is_exact: bool
    warn: Warn

    def leave_out_wild_targets(self, site: SiteSplits) -> SiteSplits:
        """Tell the site of all its wild cells, and return it without rows whose target is wild."""
        parts = [(part.table, part.rows) for part in site.parts.values()]
        found = [
            cells for part in parts for cells in site_rows.find_wild_cells(self.encoder, *part)
        ]
        message = describe_wild_cells(found)
        if message is None:
            return site
        kept = {}
        for split, part in site.parts.items():
            is_wild = site_rows.find_wild_targets(self.encoder, part.table, part.rows)
            if self.is_exact and is_wild.any():
                kept[split] = TableRows(part.table, part.rows[~is_wild])
        if kept:
            outcome = "target or duration" if self.encoder.duration else "target"
            message += f", so that a row with such a {outcome} is left out"
        message += "; if such values are real, set data.wild_cells: keep"
        needed = 1 if self.min_rows == NO_MINIMUM else training_rows_needed(site.size.features)
        if "train" in kept and len(kept["train"].rows) < needed:
            raise DataError(f"{site.agent.name} has too few training rows with a target: {message}")
        self._warn_of_wild_cells(message, site.agent.name)
        return replace(site, parts=site.parts | kept)

    def hide_nearly_empty_columns(self, site: SiteSplits) -> dict[Split, TableRows]:
        """Return the site's splits, in which a column with too few numbers trains as empty."""
        train, parts = site.parts["train"], dict(site.parts)
        names = site_rows.find_nearly_empty_columns(
            self.encoder, train.table, train.rows, self.min_rows
        )
        if not names:
            return parts
        message = (
            f"{site.agent.name} has values of {join_limited(map(repr, names))} in fewer than "
            f"{self.min_rows} training rows, so it trains as if those cells were empty"
        )
        self.warn(RunWarning(WarningKind.FEW_FILLED_CELLS, message, site.agent.name))
        for split in ("train", "val"):
            table = site_rows.empty_columns(parts[split].table, names)
            parts[split] = TableRows(table, parts[split].rows)
        return parts

    def clip_far_values(self, tensors: Mapping[Split, Rows], site_name: str) -> None:
        """Clip the validation and held-out rows in place, if the encoder knows no wild cells.

        One far value there would make every step short, or decide every comparison of two models.
        """
        if self.settings.wild_cells == "keep" or self.encoder.has_bounds or not self.is_exact:
            return
        train, count = tensors["train"], 0
        for rows in (tensors["val"], tensors["holdout"]):
            count += clip_to_training_range(rows[0], train[0])
            if not self.encoder.rates:  # Events and durations are not standardised.
                count += clip_to_training_range(rows[-1][:, None], train[-1][:, None])
        if count:
            message = (
                f"{site_name} has validation or held-out cells far outside the training rows' "
                f"range ({count:,} in all), which count as its nearest end; if they stand for an "
                "unknown value, list that under missing"
            )
            self._warn_of_wild_cells(message, site_name)

    def _warn_of_wild_cells(self, message: str, site_name: str) -> None:
        self.warn(RunWarning(WarningKind.WILD_CELLS, message, site_name))
