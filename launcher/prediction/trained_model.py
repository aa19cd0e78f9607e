"""This module rebuilds a finished run's problem with its trained x and y, in order to predict."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dsbo_node.common.devices import get_autocast_dtype
from dsbo_node.common.errors import InputError, SettingError, as_user_error
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.input_spec import get_pretrained_rules
from dsbo_node.data.tables.encoding.text_or_image_encoder import TextOrImageEncoder
from dsbo_node.engine.start.input_description import compute_base_checksum, make_blank_data
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.state.tensor_files import read_result, select_by_prefix
from dsbo_node.problems.builtin.hyper_representation import HyperRepresentation
from dsbo_node.problems.builtin.linear_problem import LinearProblem
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.models.additive import AdditiveModel
from dsbo_node.problems.problem import Variables, defines
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.run_directory.layout import RunFolder
from launcher.prediction.additive_module import AdditiveModule
from launcher.prediction.calibration import apply_calibration
from launcher.prediction.input_settings import describe_unapplied_conversions
from launcher.prediction.saved_model import SavedModel
from launcher.terminal.console import warn

# The names of a result's tensors begin with these prefixes.
_PREFIX_BY_LEVEL = {"x": "x.", "y": "model."}


class TrainedModel(SavedModel):
    """A trained model is a saved one that has been built again.

    Attributes:
        input_spec: Here a row's shape is that of its features, before any basis expands them.
        problem: The run's problem, built anew.
        x, y: The trained variables, in the form that the problem's `init` gave them. Modules are in
            eval mode. A shared model has zeros for a site's effects.
    """

    def __init__(
        self,
        folder: Path,
        trust_code: bool = False,
        *,
        shared_only: bool = False,
        device: str = "cpu",
    ) -> None:
        super().__init__(folder, trust_code, shared_only=shared_only, device=device)
        tensors, _ = read_result(self._shared_file)
        if self._local_file:
            tensors |= read_result(self._local_file)[0]
        elif self.run.problem.has_site_effects:
            tensors["model.site_weight"] = torch.zeros_like(tensors["model.weight"])
        with self.inference_context():
            self.problem = build_problem(self.run.problem)
            torch.default_generator.manual_seed(self.run.seed)
            blank = make_blank_data(self.input_spec, device)
            with user_code():
                initial_x, initial_y = self.problem.init(blank)
            x_layout, self.x = self._load_variables("x", initial_x, tensors)
            y_layout, self.y = self._load_variables("y", initial_y, tensors)
            self._require_same_pretrained_weights(x_layout, y_layout)
            # A model that was trained in mixed precision predicts and exports without autocast.
            for layout in (x_layout, y_layout):
                for frozen in layout.untrained().values():
                    if frozen.dtype == torch.bfloat16:
                        frozen.data = frozen.data.float()

        if self.basis:
            (dtype, _), *others = self.input_spec["tensors"]
            self.input_spec["tensors"] = [[dtype, len(self._header["features"])], *others]

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        """Apply the run's numeric settings without gradients, and name the run file in errors."""
        with process_settings(self.run), torch.no_grad():  # The device is not the run file's.
            try:
                yield
            except SettingError as error:
                raise as_user_error(error, self._settings.source) from None

    def warn_of_unused_site(self) -> None:
        """Say how to name a site, if none is named and that would change the predictions."""
        if warning := describe_unapplied_conversions(self.run, self.named_folder):
            warn(warning)
        if not self.run.problem.has_site_effects or self.uses_site_effects:
            return
        fix = "each site's own effects stay on its machine, where --node NAME uses them"
        if sites := RunFolder(self.named_folder).sites_here():
            fix = f"for a site's own effects, add --node {sites[0]}, or node={sites[0]!r} in Python"
        warn(f"this is the shared model, which suits a new site; {fix}")

    def compute_scores(self, batches: Iterable[Tensor]) -> Tensor:
        """Call the problem's `predict` on batches of features, and join the scores row by row."""
        if not defines(self.problem, "predict"):
            message = "the problem has no `predict` method; add one and run again"
            raise SettingError("problem.name", message)
        if len(self.input_spec.get("keys", ())) > 2:
            message = "its `predict` takes several tensors; call result.module()"
            raise SettingError("problem", message)
        batches = (rows.to(self.run.device) for rows in batches)
        if self.basis:
            batches = map(self._expansion.expand, batches)
        with user_code():
            outputs = [(self.problem.predict(self.x, self.y, rows), len(rows)) for rows in batches]
        return torch.cat(
            [_reshape_by_row(scores, row_count) for scores, row_count in outputs]
        ).cpu()

    def to_module(self) -> nn.Module:
        """Return the model as a module. This may change y, so do not predict afterwards."""
        if isinstance(self.problem, HyperRepresentation):
            return nn.Sequential(self.x, self.y)
        if isinstance(self.problem, LinearProblem):
            outputs, features = self.y["weight"].shape
            linear = nn.Linear(features, outputs, bias="bias" in self.y, device="meta")
            linear.load_state_dict(
                {name: self.y[name] for name in linear.state_dict()}, assign=True
            )
            return linear
        module = self.y
        if self.basis:
            assert isinstance(self.problem, WeightDecayTuning)
            assert isinstance(self.problem.model, AdditiveModel)
            with self.inference_context():
                module = AdditiveModule(self.problem.model, self.y).eval()
        if not isinstance(module, nn.Module):
            raise InputError("this problem's y is no module; its tensors are in result.model")
        apply_calibration(module, self.calibration)
        return module

    @cached_property
    def media(self) -> TextOrImageEncoder | None:
        """Return how texts or images become features, if the model reads those."""
        return TextOrImageEncoder.of(self.run)

    @cached_property
    def _expansion(self) -> BasisExpansion:
        assert self.basis
        return BasisExpansion(self.basis).to(self.run.device)

    def _load_variables(
        self, level: str, initial: Variables, tensors: Mapping[str, Tensor]
    ) -> tuple[VariableLayout, Any]:
        """Return the layout of x or y, and its stored values in the form that `init` gave them."""
        autocast_dtype = get_autocast_dtype(self.run.mixed_precision)
        layout = VariableLayout(level, initial, 0, self.run.device, autocast_dtype)
        stored = select_by_prefix(_PREFIX_BY_LEVEL[level], tensors)
        flat = layout.start(initial)
        layout.load_untrained(stored)
        # A variable with a value for each training row plays no part in predicting.
        missing = set(layout.load(flat, stored)) - set(layout.per_row)
        if level == "x" and isinstance(self.problem, SupervisedProblem):
            # Nor does the local x of these problems, which only describes a site's label noise.
            missing -= {entry.name for entry in layout.entries if entry.local}
        if missing:
            raise self._explain_missing_variable(level, min(missing), stored)
        layout.point_modules_at(flat)
        for module, _ in layout.modules():
            module.eval()
        views = {
            name: view for name, view in layout.views(flat).items() if name not in layout.per_row
        }
        return layout, layout.call_with_values(views, lambda variables: variables)

    def _explain_missing_variable(
        self, level: str, name: str, stored: Mapping[str, Tensor]
    ) -> Exception:
        if name in stored:
            return SettingError(
                "problem",
                f"`init` gives {name} another shape without the training rows; "
                "take sizes from `params`",
            )
        return InputError(
            f"{self._settings.folder} lacks {_PREFIX_BY_LEVEL[level]}{name}; for a local model, "
            "name a node's directory"
        )

    def _require_same_pretrained_weights(self, *layouts: VariableLayout) -> None:
        """Check the weights that a result does not hold against the checksum that it does."""
        encoder_checksum = self.media.fingerprint if self.media else None
        has_changed = compute_base_checksum(encoder_checksum, *layouts) != self.input_spec.get(
            "base"
        )
        stored_rules = get_pretrained_rules(self.input_spec)
        if stored_rules is not None and self.media and self.media.record:
            has_changed |= self.media.record["rules"] != stored_rules
        if has_changed:
            message = "the pretrained network has changed since the run; put it back"
            raise SettingError("problem", message)


def _reshape_by_row(scores: Tensor, row_count: int) -> Tensor:
    """Give the scores a first dimension of rows, if the problem has flattened or squeezed it."""
    if scores.shape[:1] == (row_count,):
        return scores
    return scores.reshape(row_count, -1)
