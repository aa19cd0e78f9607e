"""The problem of a run directory, rebuilt with its trained x and y."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import torch
from torch import Tensor, nn

from dsbo_node.config.data import Dialect, TableData
from dsbo_node.config.document import Document
from dsbo_node.config.run import Run
from dsbo_node.data.tables.media import Media
from dsbo_node.data.tables.readers import FORMATS
from dsbo_node.data.tables.readers.packing import inner_suffix
from dsbo_node.engine.evaluation.class_scores import flatten_labels, predict_classes
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.saving.tensor_files import read_result, under
from dsbo_node.engine.start.input_spec import InputSpec, compute_base_checksum, make_blank_data
from dsbo_node.errors import InputError, SettingError, explained
from dsbo_node.folders import LOCAL, RESULT, NodeFolder
from dsbo_node.plan import read_run_record
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.hyper_representation import HyperRepresentation
from dsbo_node.problems.label_correction import LabelCorrection
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.linear import LinearProblem
from dsbo_node.problems.problem import Variables, defines
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.task import as_logits
from dsbo_node.problems.user_code import user_code
from dsbo_node.storage import read_json
from launcher.inputs.stored_user_code import StoredUserCode
from launcher.prediction.calibration import calibrate
from launcher.prediction.rows import NewRows
from launcher.terminal.console import warn


class TrainedModel:
    """From a run's directory, or from a node's, which adds that node's local variables.

    `x` and `y` have the form that the problem's `init` gave them, with modules in eval mode.
    """

    def __init__(self, folder: Path, trust_code: bool = False) -> None:
        local = NodeFolder(folder).private / LOCAL
        if (
            not (folder / RESULT).is_file()
            and NodeFolder(folder).private.is_dir()
            and folder.absolute().parent.name == "nodes"
        ):
            folder = folder.absolute().parents[1]  # the simulator writes the shared files only once
        stored = read_run_record(folder / "run.json")
        if not stored or not (folder / RESULT).is_file():
            raise InputError(f"{folder} holds no result; name a finished run's or node's directory")
        self._folder, self._source = folder, stored["source"]
        self._code = StoredUserCode(folder, stored["identity"], trust_code)
        # Predicting needs no algorithm, and a user's own would put its folder on the import path.
        needed = stored["run"] | {"device": "cpu", "algorithm": {"name": "dsgda-local"}}
        self.run = self._code.with_problem(Run.model_validate(needed))
        self.settings = (
            self.run.data if isinstance(self.run.data, TableData) else TableData(name="table")
        )
        tensors, header = read_result(folder / RESULT)
        self.description = cast(InputSpec, header)
        tensors |= read_result(local)[0] if local.exists() else {}
        with self.running():
            self.problem = build_problem(self.run.problem)
            torch.default_generator.manual_seed(self.run.seed)
            with user_code():
                x, y = self.problem.init(make_blank_data(self.description))
            in_x, self.x = self._restore("x", "x.", x, tensors)
            in_y, self.y = self._restore("y", "model.", y, tensors)
            of_inputs = self._media.fingerprint if self._media else None
            if compute_base_checksum(of_inputs, in_x, in_y) != self.description.get("base"):
                raise SettingError(
                    "problem", "the pretrained network has changed since the run; put it back"
                )

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with process_settings(self.run), torch.no_grad():
                yield
        except SettingError as error:
            raise explained(error, self._source) from None

    def predict(self, file: Path, options: Mapping[str, Any]) -> pa.Table:
        """`options` say how the file was saved."""
        given = {name.removeprefix("data."): value for name, value in options.items()}
        dialect = Document(given, "--set", Path.cwd()).validate(Dialect)
        with self.running():
            usual = self._usual_dialect(file)
            sheet, batches = NewRows(file, dialect, usual, self.settings, self.description).read(
                self._media, warn
            )
            scores = self.scores(batches)
        names = {"row": sheet.numbers} if sheet.ids is None else {"id": sheet.ids.cast(pa.string())}
        return pa.table(names | self._readable(scores))

    def scores(self, batches: Iterable[Tensor]) -> Tensor:
        if not defines(self.problem, "predict"):
            message = "the problem has no `predict` method; add one and run again"
            raise SettingError("problem.name", message)
        if len(self.description.get("keys", ())) > 2:
            raise SettingError(
                "problem", "its `predict` takes several tensors; call result.module()"
            )
        with user_code():
            found = [(self.problem.predict(self.x, self.y, rows), len(rows)) for rows in batches]
        return torch.cat([s if s.shape[:1] == (n,) else s.reshape(n, -1) for s, n in found])

    def module(self) -> nn.Module:
        """Give the model as a module. This may change y, so do not predict afterwards."""
        if isinstance(self.problem, HyperRepresentation):
            return nn.Sequential(self.x, self.y)
        if isinstance(self.problem, LinearProblem):
            outputs, features = self.y["weight"].shape
            linear = nn.Linear(features, outputs, "bias" in self.y, "meta")
            linear.load_state_dict(self.y, assign=True)
            return linear
        if not isinstance(self.y, nn.Module):
            raise InputError("this problem's y is no module; its tensors are in result.model")
        if isinstance(self.problem, LabelCorrection):
            calibrate(self.y, *self.problem.calibration(self.x))
        return self.y

    @cached_property
    def _media(self) -> Media | None:
        return Media.of(self.run)

    def _restore(
        self, level: str, prefix: str, given: Variables, tensors: Mapping[str, Tensor]
    ) -> tuple[VariableLayout, Any]:
        layout, stored = VariableLayout(level, given, 0, "cpu"), under(prefix, tensors)
        flat = layout.start(given)
        layout.load_untrained(stored)
        lacking = set(layout.load(flat, stored)) - set(layout.per_row)
        if isinstance(self.problem, Supervised) and level == "x":  # local ones only describe noise
            lacking -= {entry.name for entry in layout.entries if entry.local}
        if lacking and min(lacking) in stored:
            raise SettingError(
                "problem",
                f"`init` gives {min(lacking)} another shape without the training rows; "
                "take sizes from `params`",
            )
        if lacking:
            raise InputError(
                f"{self._folder} lacks {prefix}{min(lacking)}; for a local model, name a node's "
                "directory"
            )
        layout.lend_start(flat)
        for module, _ in layout.modules():
            module.eval()
        views = {name: v for name, v in layout.views(flat).items() if name not in layout.per_row}
        return layout, layout.present(views, lambda variables: variables)

    def _usual_dialect(self, file: Path) -> Dialect:
        """As the site's own files were saved, or else the run's."""
        run = self.run
        if not isinstance(run.data, TableData):
            return Dialect()
        node = run.topology.nodes.get(
            (read_json(NodeFolder(self._folder).card) or {}).get("name", "")
        )
        own = node.data if node and node.data else run.data
        usual = own.by_split(run.data).get("train", own)
        trained_on = [each.data or run.data for each in run.topology.nodes.values()]
        suffixes = {inner_suffix(files.by_split(run.data)["train"].file) for files in trained_on}
        if inner_suffix(file) in FORMATS.keys() - suffixes:  # its own name says more than theirs
            return usual.model_copy(update={"format": None})
        return usual

    def _readable(self, scores: Tensor) -> dict[str, list[Any]]:
        description = self.description
        labels = description["tensors"][-1][1:]  # the shape of a row's target
        if description["classifies"] and math.prod(labels) > 1:
            each = predict_classes(
                flatten_labels(scores, torch.zeros(len(scores), *labels))[0]
            ).view(len(scores), -1)
            return {f"prediction_{i}": column for i, column in enumerate(each.T.tolist())}
        scores = scores.reshape(len(scores), -1)
        if not description["classifies"]:
            values = self.in_target_units(scores).T.tolist()
            return {"prediction" + f"_{i}" * (len(values) > 1): v for i, v in enumerate(values)}
        logits = as_logits(scores)
        classes = description["classes"] or range(logits.shape[1])
        chances = zip((f"p_{name}" for name in classes), logits.softmax(1).T.tolist(), strict=True)
        return {
            "prediction": [classes[guess] for guess in predict_classes(scores).tolist()],
            **dict(chances),
        }

    def in_target_units(self, scores: Tensor) -> Tensor:
        target = (self.description["schema"] or {}).get("target", {"scale": 1, "shift": 0})
        values: Tensor = scores.double() * target["scale"] + target["shift"]
        return values
