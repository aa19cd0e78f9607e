"""The private set-up opens each site's budget, and releases its statistics with noise."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dsbo_node.config.privacy import PrivacySettings
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent, DataWithInfo, SplitContents
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.numerics import describe_numerics
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.start.split_overlap import require_different_rows
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.ledger import PrivacyLedger, RowsFingerprint
from dsbo_node.privacy.setup.class_counts import release_row_counts
from dsbo_node.privacy.setup.coverage import require_covered_problem, require_covered_rows
from dsbo_node.privacy.setup.gradient_norms import agree_on_scales
from dsbo_node.privacy.setup.scales import PrivateScales
from dsbo_node.summaries.base import MergeFunction, join_all
from dsbo_node.summaries.rows import RowCounts

if TYPE_CHECKING:
    from dsbo_node.data.tables.agreement.protocol import TableRelease


class PrivateSetupRelease:
    """This `SetupRelease` sends only what is public, and noised statistics of training rows.

    It adds each site's budget to `budgets` as soon as the site's rows are known.
    """

    min_rows = NO_MINIMUM  # The noise protects every row, however few there are.

    def __init__(
        self,
        plan: Plan,
        settings: PrivacySettings,
        ledger: PrivacyLedger,
        budgets: dict[str, PrivacyBudget],
    ) -> None:
        self._plan = plan
        self._settings = settings
        self._ledger = ledger
        self._budgets = budgets
        self._scales: PrivateScales | None = None

    @property
    def scales(self) -> PrivateScales:
        assert self._scales is not None, "the scales are known only after `finish`"
        return self._scales

    def reset(self) -> None:
        """Close the budgets, which hold what was agreed. The ledger keeps what they have spent."""
        self._budgets.clear()
        self._scales = None

    def for_tables(self) -> "TableRelease":
        from dsbo_node.privacy.setup.table_agreement import PrivateTableRelease  # It imports Arrow.

        return PrivateTableRelease(self._settings, self._budgets)

    def check_loaded_rows(self, data: DataWithInfo, agent: Agent) -> None:
        require_covered_rows(data)
        # No row's value may decide whether a site is refused, so placeholders get no exception.
        require_different_rows(data, agent, allows_placeholders=False)

    def record_rows(self, sites: Iterable[tuple[str, SplitContents]]) -> None:
        """Open each site's budget, or check that an open one is still for the same rows.

        Other first members may have moved a site's rows between its splits.
        """
        fingerprints = {site: RowsFingerprint.from_splits(splits) for site, splits in sites}
        if not self._budgets:
            self._open_budgets(fingerprints)
        for site, rows in fingerprints.items():
            self._budgets[site].require_same_rows(rows)

    def record_agreement(self, *values: object) -> None:
        for budget in self._budgets.values():
            budget.record_dependencies(*values)

    def agree_on_row_counts(self, own: Mapping[str, RowCounts], merge: MergeFunction) -> RowCounts:
        noised = [release_row_counts(counts, self._budgets[site]) for site, counts in own.items()]
        return merge(join_all(noised)).to_row_counts()

    def agree_on_basis(
        self,
        run: Run,
        sites: Mapping[str, DataWithInfo],
        row_counts: RowCounts,
        merge: MergeFunction,
        min_rows: int,
    ) -> Basis:
        # It imports Arrow.
        from dsbo_node.privacy.setup.basis_agreement import agree_on_private_basis

        return agree_on_private_basis(sites, self._budgets, row_counts, merge)

    def prepare_for_init(self, data: DataWithInfo) -> DataWithInfo:
        """Replace the rows by as many rows of zeros, and drop all else that tells of them."""
        splits: dict[str, Any] = {}
        for split in ("train", "val", "test", "holdout"):
            if rows := getattr(data, split):
                splits[split] = tuple(tensor.new_zeros(()).expand_as(tensor) for tensor in rows)
        info = replace(data.info, unchecked={}, true_labels=None, as_given=None, split_record=None)
        return replace(data, info=info, **splits)

    def finish(
        self,
        setup: Setup,
        metadata: SharedMetadata,
        first_members: Collection[str],
        transport: Transport,
    ) -> None:
        """Refuse a problem that the guarantee does not cover, and settle the clipping bound."""
        require_covered_problem(setup)
        if metadata.private_scales is None:
            self._scales = agree_on_scales(setup, self._budgets, first_members, transport)
        else:
            # The record may come from another site, so it is checked again.
            self._scales = PrivateScales(**vars(metadata.private_scales))
        metadata.private_scales = self._scales

    def _open_budgets(self, fingerprints: Mapping[str, RowsFingerprint]) -> None:
        run = self._plan.run
        # Nodes may be added to a run or removed from it, together with their weights.
        fixed_settings = {
            key: value
            for key, value in self._plan.identity().items()
            if key != "topology" and not key.startswith("weighting.")
        }
        for site, rows in fingerprints.items():
            self._budgets[site] = PrivacyBudget(self._ledger, run, fixed_settings, site, rows)
        # Without this, the same noise would be added to sums that were rounded in another way.
        self.record_agreement(describe_numerics(run))
