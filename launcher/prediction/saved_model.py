"""This module reads what a result says of its model. It builds nothing, and so needs no torch."""

import os
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import TableData
from dsbo_node.data.basis.axes import Floats
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.input_spec import InputSpec
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.engine.intervals.weight_estimates import (
    INTERVALS,
    NoEstimates,
    WeightEstimates,
    read_estimates,
)
from dsbo_node.problems.calibration import LOG_TEMPERATURE, Calibration
from dsbo_node.run_directory.layout import LOCAL, RESULT, NodeFolder, locate_run
from dsbo_node.run_directory.result_header import read_result_arrays, read_result_header
from launcher.prediction.model_settings import ModelSettings


class SavedModel:
    """A saved model is read from a run directory, or with its local variables from a node's.

    Attributes:
        named_folder: That directory.
        run: The run's settings, with the device that predicts.
        table_settings: The run's `data` if that is a table, and otherwise a table's defaults.
        input_spec: What the result records of the rows that the model was trained on.
        basis: The functions of the features that an additive model takes.
        uses_site_effects: Whether the model has a site's effects. A shared model has none.
    """

    def __init__(
        self,
        folder: Path,
        trust_code: bool = False,
        *,
        shared_only: bool = False,
        device: str = "cpu",
    ) -> None:
        """With `shared_only`, nothing private is read, even from a node's folder."""
        self.named_folder = folder
        self._settings = ModelSettings.read(folder, trust_code, device)
        self.run = self._settings.run
        data = self.run.data
        self.table_settings = data if isinstance(data, TableData) else TableData(name="table")

        self._shared_file = self._settings.folder / RESULT
        self._header = read_result_header(self._shared_file)
        self.input_spec = cast(InputSpec, self._header)
        if commit := self._header.get("pretrained", {}).get("commit"):  # The Hub may have moved on.
            self.run = self.run.model_copy(update={"problem": self.run.problem.with_commit(commit)})
        self.basis = Basis.from_json(self._header["basis"]) if "basis" in self._header else None

        local_file = NodeFolder(folder).private / LOCAL
        self._local_file = None if shared_only or not os.access(local_file, os.R_OK) else local_file
        self.uses_site_effects = self.run.problem.has_site_effects and bool(self._local_file)
        if self.run.problem.has_site_effects and not (self._local_file or shared_only):
            self._refuse_site_without_effects()

    @cached_property
    def encoder(self) -> TableEncoder | None:
        """Return how a table's columns become features, if the run's rows had a header."""
        stored = self.input_spec["schema"]
        return TableEncoder.from_json(stored) if stored else None

    @property
    def rates(self) -> EventRates | None:
        """The usual rates of events, if the task is counts or survival."""
        return self.encoder.rates if self.encoder else None

    @cached_property
    def estimates(self) -> WeightEstimates | NoEstimates:
        """The exact fit that intervals come from, or why there is none."""
        return read_estimates(read_result_arrays(self._shared_file, f"{INTERVALS}."), self._header)

    @cached_property
    def calibration(self) -> Calibration:
        x = read_result_arrays(self._shared_file, f"x.{LOG_TEMPERATURE}")
        by_name = {name.removeprefix("x."): value for name, value in x.items()}
        return Calibration.of(self.run.problem, self.input_spec, by_name)

    @cached_property
    def weights(self) -> Floats:
        """The shared weights of a linear or an additive model, which give its predictions.

        They have the shape (functions, outputs). The functions are those of the basis, or else 1
        and the features.
        """
        arrays = read_result_arrays(self._shared_file, "model.weight", "model.bias")
        weights = arrays["model.weight"].T.astype(np.float64)
        if not self.basis:
            weights = np.vstack([arrays.get("model.bias", np.zeros(weights.shape[1])), weights])
        return self.calibration.fold_into(weights)

    @cached_property
    def site_weights(self) -> Floats:
        """What the site's effects add to the `weights`."""
        if not (self.uses_site_effects and self._local_file):
            return np.zeros_like(self.weights)
        (stored,) = read_result_arrays(self._local_file, "model.site_weight").values()
        return stored.T.astype(np.float64) / self.calibration.temperature

    def _refuse_site_without_effects(self) -> None:
        run_folder, node = locate_run(self.named_folder)
        if node:
            raise InputError(
                f"the effects of '{node}' are not on this machine: they are in private/{LOCAL} of "
                f"its own node's folder, if it took part until the end; for the shared model, name "
                f"{run_folder.path} and no node"
            )
