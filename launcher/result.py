"""What `dsbo.run` returns."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.storage import read_json

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Result:
    """The run directory at `path`."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "path", Path(path))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return read_json(RunFolder(self.path).summary) or {}

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each evaluation, oldest first."""
        return RunFolder(self.path).read_metrics()

    @cached_property
    def x(self) -> "dict[str, Tensor]":
        """The agents' mean of the shared upper variables."""
        return self._tensors("x.")

    @cached_property
    def model(self) -> "dict[str, Tensor]":
        """The agents' mean of the shared lower variables; for a module, its `state_dict`."""
        return self._tensors("model.")

    def _tensors(self, prefix: str) -> "dict[str, Tensor]":
        from dsbo_node.engine.tensor_files import read_tensors, under  # imports torch

        return under(prefix, read_tensors(self.path / RESULT)[0])
