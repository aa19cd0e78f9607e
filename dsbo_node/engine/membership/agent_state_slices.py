"""This module picks and joins the rows that single agents have in an algorithm's state."""

from collections.abc import Collection
from dataclasses import dataclass, field

from torch import Tensor

from dsbo_node.common.errors import SettingError


@dataclass
class AgentStateSlices:
    """These are some agents' rows of the state's tensors, which go by their paths in a snapshot."""

    names: list[str] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def without(self, names: Collection[str]) -> "AgentStateSlices":
        """Return a copy of the other agents' rows."""
        kept = [row for row, name in enumerate(self.names) if name not in names]
        if not kept:
            return AgentStateSlices()
        tensors = {path: tensor[kept] for path, tensor in self.tensors.items()}
        return AgentStateSlices([self.names[row] for row in kept], tensors)

    def copy_from(self, source: "AgentStateSlices") -> None:
        """Overwrite the rows of those agents and tensors that `source` has too."""
        row_of = {name: row for row, name in enumerate(self.names)}
        source_rows = [row for row, name in enumerate(source.names) if name in row_of]
        if not source_rows:
            return
        own_rows = [row_of[source.names[row]] for row in source_rows]
        for path in self.tensors.keys() & source.tensors.keys():
            own, other = self.tensors[path], source.tensors[path]
            if own.shape[1:] != other.shape[1:]:
                raise SettingError(
                    "topology.nodes",
                    f"with these nodes {path} has another size; undo the change, or start a new "
                    "run with init_from",
                )
            own[own_rows] = other[source_rows].to(own.device)

    def concatenate(self, other: "AgentStateSlices") -> "AgentStateSlices":
        """Return the rows of both. Where only one has a tensor, the other's rows are zero."""
        both = AgentStateSlices(self.names + other.names)
        for path, tensor in (self.tensors | other.tensors).items():
            both.tensors[path] = tensor.new_zeros(len(both.names), *tensor.shape[1:])
        both.copy_from(self)
        both.copy_from(other)
        return both
