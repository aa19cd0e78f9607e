"""What the members of a run's first round agreed on. It holds for all who come later."""

from dataclasses import dataclass, field
from typing import Any

from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.privacy.scales import PrivateScales
from dsbo_node.summaries.rows import RowCounts


@dataclass
class Founding:
    """Variables mean something only under it, so every checkpoint holds it.

    None stands for what has not been agreed on yet.
    """

    graph: str = ""  # the digest of the founders'
    schema: dict[str, Any] | None = None
    sources: list[str] | None = None
    some_are_trusted: bool | None = None
    row_counts: RowCounts | None = None
    shapes: dict[str, Any] | None = None
    pinned_norms: list[list[float]] | None = None
    private_scales: PrivateScales | None = None
    earlier_sites: list[str] | None = None  # the `Setup.recording_sites` of `init_from`
    min_rows: int | None = None  # under which the splits and the schema were made
    # Whether rows stay in the splits that they had in the run that `init_from` names.
    follows_earlier_splits: bool = True
    # The founders, once their files have passed the checks for likely mistakes. Later starts only
    # check that those files are unchanged.
    checked_sites: list[str] = field(default_factory=list)

    @classmethod
    def from_snapshot(cls, saved: Snapshot) -> "Founding":
        """Read it from a checkpoint, which does not store the classes of the nested records."""
        founding: Founding = saved.get("founding", cls())
        if founding.row_counts is not None:
            founding.row_counts = RowCounts(**vars(founding.row_counts))
        if founding.private_scales is not None:
            founding.private_scales = PrivateScales(**vars(founding.private_scales))
        return founding
