"""The members of a run's first round agree on metadata, which holds for all who come later."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.summaries.rows import RowCounts


@dataclass
class SharedMetadata:
    """This is what a run's first members have agreed on. None stands for what is still open.

    Variables mean something only under it, so every checkpoint stores the fields by name.

    Attributes:
        graph: The digest of the first members' graph.
        schema: A table's preprocessing.
        basis: The `Basis` of an additive model.
        sources: The values of a table's `source` column.
        some_are_trusted: Whether any site has rows whose labels its user vouches for.
        row_counts: The first members' numbers of rows, by split and by class.
        shapes: The result of `Setup.shapes`.
        pinned_norms: The statistics of the BatchNorm layers, if they are pinned.
        private_scales: A record that only the release policy writes and reads.
        earlier_sites: The `Setup.recording_sites` of the run that `init_from` names.
        min_rows: The minimum of rows under which the splits and the schema were made.
        follows_earlier_splits: Whether rows stay in the splits that they had in that earlier run.
            It is false only for an upgraded run, which must keep the splits that it began with.
        checked_sites: The first members, once their files have passed the checks for likely
            mistakes. Later starts only check that those files are unchanged.
    """

    PART: ClassVar[str] = "shared_metadata"

    graph: str = ""
    schema: dict[str, Any] | None = None
    basis: dict[str, Any] | None = None
    sources: list[str] | None = None
    some_are_trusted: bool | None = None
    row_counts: RowCounts | None = None
    shapes: dict[str, Any] | None = None
    pinned_norms: list[list[float]] | None = None
    private_scales: object | None = None
    earlier_sites: list[str] | None = None
    min_rows: int | None = None
    follows_earlier_splits: bool = True
    checked_sites: list[str] = field(default_factory=list)

    @classmethod
    def from_snapshot(cls, saved: Snapshot) -> "SharedMetadata":
        """Read it from a checkpoint, which does not store the classes of the nested records."""
        metadata: SharedMetadata = saved.get(cls.PART, cls())
        if metadata.row_counts is not None:
            metadata.row_counts = RowCounts(**vars(metadata.row_counts))
        return metadata

    def register_state(self, registry: StateRegistry) -> None:
        registry.register_provider(self.PART, lambda: self)
