"""What the members of a run's first round agreed on. It holds for all who come later."""

from dataclasses import dataclass
from typing import Any

from dsbo_node.data.small_numbers import NO_MINIMUM


@dataclass
class Founding:
    """Variables mean something only under it, so every checkpoint holds it.

    None stands for what has not been agreed on yet, or what an older checkpoint does not say.
    """

    graph: str = ""  # the digest of the founders'
    schema: dict[str, Any] | None = None
    sources: list[str] | None = None
    some_are_trusted: bool | None = None
    census: list[Any] | None = None
    shapes: dict[str, Any] | None = None
    pinned_norms: list[list[float]] | None = None
    private_scales: list[Any] | None = None
    earlier_sites: list[str] | None = None  # the `Setup.recording_sites` of `init_from`
    min_rows: int | None = None  # under which the splits and the schema were made
    # An earlier release began the run. It goes on with the splits and the schema that it has.
    predates_split_rules: bool = False

    def note_if_older(self) -> None:
        """Call it on what a checkpoint gave."""
        if self.min_rows is None:
            self.min_rows, self.predates_split_rules = NO_MINIMUM, True
