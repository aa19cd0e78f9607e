"""This module applies `data.minimum_row_counts` to the sites that one process holds."""

from collections.abc import Sequence

from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.run import Run
from dsbo_node.data.minimum_row_counts import (
    MIN_ROWS,
    NO_MINIMUM,
    SiteSize,
    find_too_small_site_error,
    make_too_few_validation_rows_error,
)


class MinimumRowCountRule:
    """The rule refuses a real node that has too few rows. The simulator gives the rule up instead.

    Attributes:
        min_rows: The fewest rows of which a statistic may be sent. It is final after `check`.
        refusal: Why real nodes would refuse this simulated run, if they would.
    """

    def __init__(self, run: Run, min_rows: int, is_real_node: bool, warn: Warn) -> None:
        self.min_rows = min_rows
        self.refusal: SettingError | None = None
        self._eval_rows = run.eval_rows
        self._is_real_node = is_real_node
        self._warn = warn

    def check(self, sites: Sequence[SiteSize]) -> None:
        """Check the sizes of the held sites' splits."""
        if self.min_rows == NO_MINIMUM:
            return
        if refusal := self._find_refusal(sites):
            if self._is_real_node:
                raise refusal
            self.refusal = refusal
            self.min_rows = NO_MINIMUM
            return
        for site in sites:
            if 0 < site.val < self.min_rows:
                message = (
                    f"{site.name} has fewer than {MIN_ROWS} validation rows, so they tune nothing, "
                    "and only the site itself sees their scores"
                )
                self._warn(RunWarning(WarningKind.FEW_VALIDATION_ROWS, message, site.name))

    def _find_refusal(self, sites: Sequence[SiteSize]) -> SettingError | None:
        if refusal := find_too_small_site_error(sites, self._eval_rows):
            return refusal
        # A real node hears of the other sites' validation rows only later.
        if not self._is_real_node and all(site.val < MIN_ROWS for site in sites):
            return make_too_few_validation_rows_error()
        return None
