"""This module rebuilds a finished run's problem with its trained x and y, in order to predict."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import torch
from torch import Tensor, nn

from dsbo_node.common.errors import InputError, SettingError, as_user_error
from dsbo_node.config.data import Dialect, TableData, TableFile
from dsbo_node.config.document import SettingsDocument
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.text_or_image_encoder import TextOrImageEncoder
from dsbo_node.engine.intervals.weight_estimates import read_estimates
from dsbo_node.engine.start.input_spec import InputSpec, compute_base_checksum, make_blank_data
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.state.tensor_files import read_result, select_by_prefix
from dsbo_node.problems.builtin.hyper_representation import HyperRepresentation
from dsbo_node.problems.builtin.label_correction import LabelCorrection
from dsbo_node.problems.builtin.linear_problem import LinearProblem
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.models.additive import AdditiveModel
from dsbo_node.problems.problem import Variables, defines
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.run_directory.layout import LOCAL, RESULT, NodeFolder, RunFolder, locate_run
from launcher.prediction.additive_module import AdditiveModule
from launcher.prediction.calibration import apply_calibration
from launcher.prediction.event_predictions import (
    parse_survival_times,
    predict_events,
    read_exposures,
)
from launcher.prediction.input_reader import PredictionInputReader
from launcher.prediction.input_settings import (
    describe_unapplied_conversions,
    find_training_dialect,
    read_training_formats,
)
from launcher.prediction.model_settings import ModelSettings
from launcher.prediction.output_columns import make_prediction_columns
from launcher.terminal.console import warn

# The names of a result's tensors begin with these prefixes.
_PREFIX_BY_LEVEL = {"x": "x.", "y": "model."}


class TrainedModel:
    """A trained model is loaded from a run directory, or with its local variables from a node's.

    Attributes:
        run: The run's settings, with the CPU as the device.
        table_settings: The run's `data` if that is a table, and otherwise a table's defaults.
        input_spec: What the result records of the rows that the model was trained on. A row's
            shape is that of its features, before any basis expands them.
        basis: The functions of the features that an additive model takes.
        estimates: The exact fit that intervals come from, or why there is none.
        uses_site_effects: Whether y has a site's effects. A shared model has zeros for them.
        problem: The run's problem, built anew.
        x, y: The trained variables, in the form that the problem's `init` gave them. Modules are in
            eval mode.
    """

    def __init__(
        self, folder: Path, trust_code: bool = False, *, shared_only: bool = False
    ) -> None:
        """With `shared_only`, nothing private is read, even from a node's folder."""
        self._named_folder = folder
        self._settings = ModelSettings.read(folder, trust_code)
        self._folder = self._settings.folder
        self.run = self._settings.run
        data = self.run.data
        self.table_settings = data if isinstance(data, TableData) else TableData(name="table")

        tensors, header = read_result(self._folder / RESULT)
        self.input_spec = cast(InputSpec, header)
        local_file = NodeFolder(folder).private / LOCAL
        has_local_file = not shared_only and os.access(local_file, os.R_OK)
        self.uses_site_effects = self.run.problem.has_site_effects and has_local_file
        self.estimates = read_estimates(tensors, header)
        if has_local_file:
            local_tensors, _ = read_result(local_file)
            tensors |= local_tensors
        elif self.run.problem.has_site_effects:
            if not shared_only:
                self._refuse_site_without_effects()
            tensors["model.site_weight"] = torch.zeros_like(tensors["model.weight"])
        with self.inference_context():
            self.problem = build_problem(self.run.problem)
            torch.default_generator.manual_seed(self.run.seed)
            with user_code():
                initial_x, initial_y = self.problem.init(make_blank_data(self.input_spec))
            x_layout, self.x = self._load_variables("x", initial_x, tensors)
            y_layout, self.y = self._load_variables("y", initial_y, tensors)
            self._require_same_pretrained_weights(x_layout, y_layout)

        self.basis = Basis.from_json(header["basis"]) if "basis" in header else None
        if self.basis:
            (dtype, _), *others = header["tensors"]
            self.input_spec["tensors"] = [[dtype, len(header["features"])], *others]

    @cached_property
    def encoder(self) -> TableEncoder | None:
        """Return how a table's columns become features, if the run's rows had a header."""
        stored = self.input_spec["schema"]
        return TableEncoder.from_json(stored) if stored else None

    @property
    def rates(self) -> EventRates | None:
        """The usual rates of events, if the task is counts or survival."""
        return self.encoder.rates if self.encoder else None

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        """Apply the run's numeric settings without gradients, and name the run file in errors."""
        try:
            with process_settings(self.run), torch.no_grad():
                yield
        except SettingError as error:
            raise as_user_error(error, self._settings.source) from None

    def predict(
        self,
        file: Path,
        file_options: Mapping[str, Any],
        shown_as: str | None = None,
        at: Any = None,
    ) -> pa.Table:
        """Return the id or the number of each row of the file, and the prediction for it.

        `file_options` say how the file was saved, with keys such as `delimiter`. Messages call the
        file `shown_as`, if that is given. A survival model also gives each row's probability of
        passing the times `at`.
        """
        times = parse_survival_times(at, self.rates)
        options = {name.removeprefix("data."): value for name, value in file_options.items()}
        given = SettingsDocument(options, "--set", Path.cwd()).validate(Dialect)
        self.warn_of_unused_site()
        with self.inference_context():
            reader = PredictionInputReader(
                file=TableFile.model_construct(file=file, shown_as=shown_as, **dict(given)),
                training_dialect=find_training_dialect(self.run, self._named_folder, file),
                training_formats=read_training_formats(self._named_folder),
                table_settings=self.table_settings,
                input_spec=self.input_spec,
                encoder=self.encoder,
            )
            table, batches = reader.read(self.media)
            scores = self.compute_scores(batches)
        if table.ids is None:
            identifiers = {"row": table.row_numbers}
        else:
            identifiers = {"id": table.ids.cast(pa.string())}
        if self.encoder and self.rates:
            events = predict_events(scores, self.rates, read_exposures(self.encoder, table), times)
            columns = {name: values.tolist() for name, values in events.items()}
        else:
            columns = make_prediction_columns(scores, self.input_spec)
        return pa.table(identifiers | columns)

    def warn_of_unused_site(self) -> None:
        """Say how to name a site, if none is named and that would change the predictions."""
        if warning := describe_unapplied_conversions(self.run, self._named_folder):
            warn(warning)
        if not self.run.problem.has_site_effects or self.uses_site_effects:
            return
        fix = "each site's own effects stay on its machine, where --node NAME uses them"
        if sites := RunFolder(self._named_folder).sites_here():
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
        if self.basis:
            batches = map(BasisExpansion(self.basis).expand, batches)
        with user_code():
            outputs = [(self.problem.predict(self.x, self.y, rows), len(rows)) for rows in batches]
        return torch.cat([_reshape_by_row(scores, row_count) for scores, row_count in outputs])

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
        if isinstance(self.problem, LabelCorrection):
            temperature, shift = self.problem.calibration(self.x)
            apply_calibration(module, temperature, shift)
        return module

    @cached_property
    def media(self) -> TextOrImageEncoder | None:
        """Return how texts or images become features, if the model reads those."""
        return TextOrImageEncoder.of(self.run)

    def _refuse_site_without_effects(self) -> None:
        run_folder, node = locate_run(self._named_folder)
        if node:
            raise InputError(
                f"the effects of '{node}' are not on this machine: they are in private/{LOCAL} of "
                f"its own node's folder, if it took part until the end; for the shared model, name "
                f"{run_folder.path} and no node"
            )

    def _load_variables(
        self, level: str, initial: Variables, tensors: Mapping[str, Tensor]
    ) -> tuple[VariableLayout, Any]:
        """Return the layout of x or y, and its stored values in the form that `init` gave them."""
        layout = VariableLayout(level, initial, train_rows=0, device="cpu")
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
            f"{self._folder} lacks {_PREFIX_BY_LEVEL[level]}{name}; for a local model, name a "
            "node's directory"
        )

    def _require_same_pretrained_weights(self, *layouts: VariableLayout) -> None:
        """Check the weights that a result does not hold against the checksum that it does."""
        encoder_checksum = self.media.fingerprint if self.media else None
        if compute_base_checksum(encoder_checksum, *layouts) != self.input_spec.get("base"):
            message = "the pretrained network has changed since the run; put it back"
            raise SettingError("problem", message)


def _reshape_by_row(scores: Tensor, row_count: int) -> Tensor:
    """Give the scores a first dimension of rows, if the problem has flattened or squeezed it."""
    if scores.shape[:1] == (row_count,):
        return scores
    return scores.reshape(row_count, -1)
