"""This module defines the part of a release policy that acts before round 1."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent, DataWithInfo, SplitContents
from dsbo_node.data.basis.basis import Basis
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.rows import RowCounts

if TYPE_CHECKING:  # The tables import Arrow, which only a run with a table needs.
    from dsbo_node.data.tables.agreement.protocol import TableRelease


class SetupRelease(Protocol):
    """This releases the statistics that sites need in order to set a run up together.

    The methods stand in the order of their first call.

    A statistic of a table's raw columns is not added here, but to the two subclasses of
    `TableAgreement`; `data.tables.agreement.protocol` lists the steps. For any other statistic:

    1. Define its summary in `summaries`, and a second type for its noised form.
    2. Agree on it in a new method here. `NonPrivateSetupRelease` must send no number that comes
       from fewer than `min_rows` rows. `PrivateSetupRelease` must pay as `privacy.planning`
       describes.
    3. Keep the result in a field of `SharedMetadata`, which checkpoints store and results do not.
       With the default None it needs no migration, and is None when an older run resumes.
    """

    @property
    def min_rows(self) -> int:
        """This is the fewest rows of which a real node may send a statistic."""

    def reset(self) -> None:
        """Forget all that was recorded and agreed, because the rows are being read afresh."""

    def for_tables(self) -> "TableRelease":
        """Return the part that releases a table's columns, levels and moments."""

    def check_loaded_rows(self, data: DataWithInfo, agent: Agent) -> None:
        """Refuse rows from a problem's own `load` that the run cannot use."""

    def record_rows(self, sites: Iterable[tuple[str, SplitContents]]) -> None:
        """Take note of each held site's rows, before any statistic of them is released.

        `sites` is lazy, so a policy that keeps no record costs nothing.
        """

    def record_agreement(self, *values: object) -> None:
        """Take note of agreed values that shape the rows or the losses from here on."""

    def agree_on_row_counts(self, own: Mapping[str, RowCounts], merge: MergeFunction) -> RowCounts:
        """Return the counts of all first members, given the exact ones of those that are held."""

    def agree_on_basis(
        self,
        run: Run,
        sites: Mapping[str, DataWithInfo],
        row_counts: RowCounts,
        merge: MergeFunction,
        min_rows: int,
    ) -> Basis:
        """Return the knots and pairs of an additive model, given the held first members' rows."""

    def prepare_for_init(self, data: DataWithInfo) -> DataWithInfo:
        """Return what a problem's `init` may see of the rows, since its variables will be sent."""

    def finish(
        self,
        setup: Setup,
        metadata: SharedMetadata,
        first_members: Collection[str],
        transport: Transport,
    ) -> None:
        """Check the finished set-up, and add to `metadata` what needs the problem's variables."""
