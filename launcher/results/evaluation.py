"""`dsbo.Evaluation` reads the folder that `dsbo evaluate` has written."""

import html
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import read_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import NodeFolder, RunFolder
from launcher.inputs.api_argument_checks import require_path
from launcher.prediction.model_folders import find_node_folder
from launcher.results.evaluation_text import describe_evaluation_summary


@dataclass(frozen=True)
class Evaluation:
    """An evaluation has the scores of one or two models, as read from the folder at `path`."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        require_path("path", path)
        if not Plan.stored_in(RunFolder(Path(path)).furthest()).is_evaluation:
            raise InputError(f"{path} holds a run, and no evaluation; open it with dsbo.Result")
        object.__setattr__(self, "path", Path(path))  # The dataclass is frozen.

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return read_json(RunFolder(self.path).furthest().summary) or {}

    @property
    def models(self) -> list[dict[str, Any]]:
        """One dict for each model, in the order given, with its `name` and its `metrics`."""
        return list(self.summary.get("models", ()))

    @property
    def comparison(self) -> dict[str, Any] | None:
        """For two models, the `verdict` on the second, and the `differences` of their metrics."""
        return self.summary.get("comparison")

    def at_site(self, node: str) -> dict[str, Any]:
        """Return the `models` and the `comparison` on one site's rows. Only that site has them."""
        scores = read_json(NodeFolder(find_node_folder(self.path, node)).scores)
        if not scores:
            raise InputError(f"{self.path} has no scores of '{node}', which scored no rows here")
        return scores

    def __str__(self) -> str:
        return describe_evaluation_summary(self.summary, self.path)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"
