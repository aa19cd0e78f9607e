"""`dsbo.Result` reads a run directory. Torch and Arrow are imported only where they are needed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsbo_node.common.errors import InputError, suggest_choice
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import RESULT, SUSPECTS, RunFolder, locate_run
from dsbo_node.run_directory.result_header import read_result_header
from launcher.inputs.api_argument_checks import require_flags, require_path
from launcher.prediction.model_folders import find_node_folder, find_result_folder
from launcher.results.summary_text import describe_result_as_html
from launcher.terminal.work_progress import show_progress

if TYPE_CHECKING:
    import pyarrow as pa
    from torch import Tensor, nn

    from launcher.prediction.saved_model import SavedModel
    from launcher.prediction.trained_model import TrainedModel


@dataclass(frozen=True)
class Result:
    """A result is a run's outcome, as read from the run directory or the node's folder at `path`.

    If the run has a problem or model of a user's own, then the methods that use the model need
    that code. It runs only if this user has run the same code before, or with `trust_code`.
    """

    path: Path
    trust_code: bool = field(repr=False, compare=False)

    def __init__(self, path: str | os.PathLike[str], *, trust_code: bool = False) -> None:
        require_path("path", path)
        require_flags(trust_code=trust_code)
        _require_run(Path(path))
        # The dataclass is frozen, so plain assignments would fail.
        object.__setattr__(self, "path", Path(path))
        object.__setattr__(self, "trust_code", trust_code)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return read_json(RunFolder(self._shared_folder).summary) or {}

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each evaluation, oldest first."""
        return RunFolder(self._shared_folder).read_metrics()

    @cached_property
    def x(self) -> "dict[str, Tensor]":
        """The agents' mean of the shared upper variables."""
        return self._read_tensors("x.")

    @cached_property
    def model(self) -> "dict[str, Tensor]":
        """The agents' mean of the shared lower variables; for a module, its `state_dict`."""
        return self._read_tensors("model.")

    @cached_property
    def features(self) -> list[str] | None:
        """The names of what the model reads, such as `age` and `ward=north`."""
        features: list[str] | None = read_result_header(self._shared_folder / RESULT)["features"]
        return features

    @cached_property
    def classes(self) -> list[str] | None:
        """The names of the classes, if the model predicts one."""
        classes: list[str] | None = read_result_header(self._shared_folder / RESULT)["classes"]
        return classes

    def predict(
        self,
        table: Any,
        node: str | None = None,
        *,
        at: float | Sequence[float] | None = None,
        device: str = "cpu",
        **how_saved: Any,
    ) -> "pa.Table":
        """Apply the model to new rows, and return the columns that `dsbo predict` writes.

        Args:
            table: A DataFrame, arrays, or the path of a file.
            node: The site whose effects or other local variables are used too, and whose `rename`,
                `scale` and `values` apply to the rows.
            at: For survival, one or more times. Each adds a column such as `survival_365`, with
                the probability of passing that time without the event.
            device: Where the model computes, whatever it was trained on.
            how_saved: Settings for reading the file, such as `delimiter`.
        """
        with without_garbage_collection():
            from launcher.prediction.in_memory_input import predict_on_input

        with show_progress():
            return predict_on_input(self._load_model(node, device), table, how_saved, at)

    def coefficients(self, node: str | None = None) -> "pa.Table":
        """Return a linear model's coefficients in the units of the columns, and how sure they are.

        `coefficient` is what the model predicts with, which its tuned penalty shrinks. `estimate`
        is the fit without a penalty, and has the `std_error` and the 95% interval from `low` to
        `high`. Where those would be wrong they are null, and `note` says why.
        """
        from launcher.prediction.coefficients import compute_coefficients

        return compute_coefficients(self._read_model(node)).to_table()

    def curves(self, node: str | None = None) -> "pa.Table":
        """Return the points of an additive model's curves and surfaces, in the columns' units.

        Each `effect` is in log odds, in the target's units, or the logarithm of a ratio of rates or
        hazards. With a site's effects it includes them, and `site_difference` has them alone.
        A shared curve has a 95% band from `low` to `high`, around the `estimate` of the exact fit.
        """
        from launcher.prediction.curves import compute_curves

        return compute_curves(self._read_model(node))

    def importance(self, node: str | None = None) -> "pa.Table":
        """Return the standard deviation of each term's effect over the rows, largest first."""
        from launcher.prediction.curves import compute_importance

        return compute_importance(self._read_model(node))

    def suspects(self, node: str) -> "pa.Table":
        """Return that site's rows, with the likeliest wrong labels first."""
        from launcher.results.suspected_labels import read_suspects

        return read_suspects(
            find_node_folder(self.path, node) / "private" / SUSPECTS, bool(self.classes)
        )

    def module(self, node: str | None = None) -> "nn.Module":
        """Return the trained module, in eval mode. It takes features as the run prepared them."""
        from launcher.prediction.trained_model import TrainedModel

        # It is built anew, so that the caller may change it.
        return TrainedModel(find_node_folder(self.path, node), self.trust_code).to_module()

    def _repr_html_(self) -> str:
        return describe_result_as_html(self)

    @property
    def _shared_folder(self) -> Path:
        return find_result_folder(self.path)

    @cached_property
    def _loaded_models(self) -> "dict[tuple[Path, str], TrainedModel]":
        return {}

    def _read_model(self, node: str | None) -> "SavedModel":
        from launcher.prediction.saved_model import SavedModel

        return SavedModel(find_node_folder(self.path, node), self.trust_code)

    def _load_model(self, node: str | None, device: str) -> "TrainedModel":
        from launcher.prediction.trained_model import TrainedModel

        folder = find_node_folder(self.path, node)
        key = folder, device
        if key not in self._loaded_models:
            self._loaded_models[key] = TrainedModel(folder, self.trust_code, device=device)
        return self._loaded_models[key]

    def _read_tensors(self, prefix: str) -> "dict[str, Tensor]":
        from dsbo_node.engine.state.tensor_files import read_result, select_by_prefix

        tensors = read_result(self._shared_folder / RESULT)[0]
        return select_by_prefix(prefix, tensors)


def _require_run(path: Path) -> None:
    """Refuse a path that holds no run, and suggest the one that was probably meant."""
    folder, node = locate_run(path)
    # The simulator gives a node's folder only that node's private files.
    is_of_simulated_node = node and path.is_dir() and folder.settings.is_file()
    if is_of_simulated_node or RunFolder(path).settings.is_file() or (path / RESULT).is_file():
        return
    if RunFolder(path).copies():  # A site has files at the top only if it is the first member.
        return
    if nearby := [each.parent.name for each in path.parent.glob("*/run.json")]:
        fix = suggest_choice(path.name, nearby)
    else:
        fix = "name the folder that a run wrote"
    raise InputError(f"{path} holds no run; {fix}")
