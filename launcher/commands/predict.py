"""`dsbo predict`."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dsbo_node.config.data import Dialect, TableData
from dsbo_node.config.document import Document
from dsbo_node.config.run import Run
from dsbo_node.data.sparse import row_range
from dsbo_node.data.tables.readers import FORMATS
from dsbo_node.data.tables.readers.packing import inner_suffix
from dsbo_node.engine.evaluation.scorer import ROWS_AT_ONCE
from dsbo_node.engine.evaluation.scores import by_label, guesses
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.setup import blank_data
from dsbo_node.engine.tensor_files import read_tensors, under
from dsbo_node.errors import InputError, SettingError, explained
from dsbo_node.folders import LOCAL, PROBLEM_COPY, RESULT, NodeFolder
from dsbo_node.local_code import imports_digest
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.problem import defines
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.task import as_logits
from dsbo_node.problems.user_code import user_code
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import read_json, write_atomically
from launcher.commands.predict_rows import NewRows


def write_predictions(
    folder: Path, file: Path, out: Path | None, options: Mapping[str, Any]
) -> None:
    own = NodeFolder(folder)
    if not (folder / RESULT).is_file() and (own.private / LOCAL).is_file():
        folder = folder.absolute().parents[1]  # the simulator writes the shared files only once
    stored = read_json(folder / "run.json")
    if not stored or not (folder / RESULT).is_file():
        raise InputError(f"{folder} holds no result; name a finished run's or node's directory")
    if out and out.exists():
        raise InputError(f"--out: {out} exists; choose a new file")
    run = Run.from_stored(stored["run"] | {"device": "cpu"})
    given = {name.removeprefix("data."): value for name, value in options.items()}
    dialect = Document(given, "--set", Path.cwd()).validate(Dialect)
    tensors, description = read_tensors(folder / RESULT)
    if (local := own.private / LOCAL).exists():
        tensors |= read_tensors(local)[0]
    _warn_of_changed_imports(run, stored["identity"])
    with process_settings(run), torch.no_grad():
        settings = run.data if isinstance(run.data, TableData) else TableData(name="table")
        rows = NewRows(file, dialect, _usual_dialect(run, folder, file), settings, description)
        sheet, features = rows.read(_warn)
        try:
            scores = _score(run, folder, tensors, description, features)
        except SettingError as error:
            raise explained(error, stored["source"]) from None
    columns = (
        {"row": sheet.numbers.tolist()} if sheet.ids is None else {"id": sheet.ids.to_pylist()}
    )
    columns |= _readable(scores, description)
    text = to_csv(list(columns), zip(*columns.values(), strict=True))
    if out:
        write_atomically(out, text.encode("utf-8-sig"))
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))


def _warn_of_changed_imports(run: Run, identity: Mapping[str, Any]) -> None:
    """The run directory has a copy of the problem's file, but not of what that imports."""
    file, before = Path(run.problem.code[1].rpartition(":")[0]), identity.get("problem imports")
    if before and file.is_file() and imports_digest(file) != before:
        _warn(
            f"the files that {file} imports have changed since the run, so predictions may be wrong"
        )


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _usual_dialect(run: Run, folder: Path, file: Path) -> Dialect:
    """As the site's own files were saved, or else the run's."""
    if not isinstance(run.data, TableData):
        return Dialect()
    node = run.topology.nodes.get((read_json(NodeFolder(folder).card) or {}).get("name", ""))
    own = node.data if node and node.data else run.data
    usual = own.by_split(run.data).get("train", own)
    trained_on = [each.data or run.data for each in run.topology.nodes.values()]
    suffixes = {inner_suffix(files.by_split(run.data)["train"].file) for files in trained_on}
    if inner_suffix(file) in FORMATS.keys() - suffixes:  # its own name says more than theirs
        return usual.model_copy(update={"format": None})
    return usual


def _score(
    run: Run,
    folder: Path,
    tensors: dict[str, Tensor],
    description: dict[str, Any],
    features: Tensor,
) -> Tensor:
    problem = build_problem(run.problem.with_code(_problem_code(run, folder)))
    if not defines(problem, "predict"):
        raise SettingError(
            "problem.name", "the problem has no `predict` method; add one and run again"
        )
    with user_code():
        variables = problem.init(blank_data(description))
    layouts, views = [], []
    for level, prefix, given in zip("xy", ("x.", "model."), variables, strict=True):
        layout = VariableLayout(level, given, 0, "cpu")
        flat = layout.start(given)
        layout.load_untrained(under(prefix, tensors))
        lacking = set(layout.load(flat, under(prefix, tensors))) - set(layout.per_row)
        if isinstance(problem, Supervised) and level == "x":  # whose local x only describes noise
            lacking -= {entry.name for entry in layout.entries if entry.local}
        if lacking:
            name = min(lacking)
            if prefix + name in tensors:
                raise SettingError(
                    "problem",
                    f"`init` gives {name} another shape without the training rows; "
                    "take sizes from `params`",
                )
            raise InputError(
                f"{folder} lacks {prefix}{name}; for a local model, name a node's directory"
            )
        layouts.append(layout)
        views.append(
            {name: view for name, view in layout.views(flat).items() if name not in layout.per_row}
        )

    def predict(x: Any, y: Any) -> Tensor:
        batches = (
            row_range(features, row, row + ROWS_AT_ONCE)
            for row in range(0, len(features), ROWS_AT_ONCE)
        )
        found = [(problem.predict(x, y, rows), len(rows)) for rows in batches]
        return torch.cat(
            [s if s.shape[:1] == (rows,) else s.reshape(rows, -1) for s, rows in found]
        )

    with layouts[0].evaluating(), layouts[1].evaluating(), user_code():
        return layouts[0].present(
            views[0], lambda x: layouts[1].present(views[1], lambda y: predict(x, y))
        )


def _problem_code(run: Run, folder: Path) -> str:
    """The original file, beside what it may import, while it is unchanged; else the run's copy."""
    file, colon, name = run.problem.code[1].rpartition(":")
    copy = folder / PROBLEM_COPY
    if (
        not colon
        or not copy.is_file()
        or (Path(file).is_file() and Path(file).read_bytes() == copy.read_bytes())
    ):
        return run.problem.code[1]
    return f"{copy.absolute()}:{name}"


def _readable(scores: Tensor, description: dict[str, Any]) -> dict[str, list[Any]]:
    labels = description["tensors"][-1][1:]  # the shape of a row's target
    if description["classifies"] and math.prod(labels) > 1:
        each = guesses(by_label(scores, torch.zeros(len(scores), *labels))[0]).view(len(scores), -1)
        return {f"prediction_{i}": column for i, column in enumerate(each.T.tolist())}
    scores = scores.reshape(len(scores), -1)
    if not description["classifies"]:
        target = (description["schema"] or {}).get("target", {"scale": 1, "shift": 0})
        values = (scores.double() * target["scale"] + target["shift"]).T.tolist()
        names = (
            ["prediction"] if len(values) == 1 else [f"prediction_{i}" for i in range(len(values))]
        )
        return dict(zip(names, values, strict=True))
    logits = as_logits(scores)
    classes = description["classes"] or range(logits.shape[1])
    chances = dict(
        zip((f"p_{name}" for name in classes), logits.softmax(1).T.tolist(), strict=True)
    )
    return {"prediction": [classes[guess] for guess in guesses(scores).tolist()], **chances}
