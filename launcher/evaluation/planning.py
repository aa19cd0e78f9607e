"""This module reads the plan of an evaluation, and checks its models before any node starts."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import TableData
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.config.run import Run, RunSource
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.graph.reading import read_run_document, validate_run
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from launcher.prediction.model_settings import ModelSettings

_TABLE_SOURCES = ("table", "images")
# Where the run file leaves out one of these keys of `data`, it is taken from the models.
_KEYS_FROM_MODELS = ("target", "task", "duration", "id", "group", "group_by_id")


def check_model_folder(folder: Path, trust_code: bool) -> Path:
    """Return a model's whole path, once the user's record of trusted code has all that it needs.

    Nodes go only by that record, so that no file that they are given can make them trust code.
    """
    ModelSettings.read(folder.expanduser(), trust_code)
    if trust_code:
        try:
            ModelSettings.read(folder.expanduser(), trust_code=False)
        except InputError:
            raise InputError(
                "--trust-code cannot be recorded for the nodes; set XDG_STATE_HOME to a folder "
                "that you may write to"
            ) from None
    # A link is not followed, since its name is what the user calls the model.
    return Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100


def read_evaluation_plan(
    source: RunSource, overrides: Mapping[str, Any], folders: Sequence[Path]
) -> Plan:
    """Return the plan of scoring the models in these checked folders at the sites of a run file."""
    if not 1 <= len(folders) <= 2:
        raise InputError(f"--model: expected one model, or two to compare; got {len(folders)}")
    model_runs = [ModelSettings.read(folder, trust_code=False).run for folder in folders]
    tables = [run.data for run in model_runs if isinstance(run.data, TableData)]

    document = read_run_document(source, overrides)
    if "models" in document.content:
        raise document.error(["models"], "unknown key; name the models with --model")
    document.content["models"] = list(folders)
    _require_same_outcome(tables)
    given = document.content.get("data") or {}
    if isinstance(given, Mapping) and (section := fill_in_data_section(given, folders)):
        document.content["data"] = section
    run, graph = validate_run(document, EvaluationRun)
    for folder, model_run in zip(folders, model_runs, strict=True):
        _require_same_target(document, run, folder, model_run)
    return Plan(run, graph, document.name)


def require_no_earlier_work(folder: RunFolder, name: str) -> None:
    """Refuse an output folder in which a node that is started by hand would replace a result.

    Nodes may share the folder, and an evaluation that has not finished may be repeated in it.
    """
    for each in (folder, folder.node(name).copy):
        is_of_training = each.settings.exists() and not Plan.stored_in(each).is_evaluation
        if is_of_training or each.status == "finished":
            what = "a run" if is_of_training else "a finished evaluation"
            raise InputError(f"--out: {folder.path} holds {what}; choose a new folder")


def fill_in_data_section(given: Mapping[str, Any], folders: Sequence[Path]) -> dict[str, Any]:
    """Return a run file's `data`, with what the models say of the roles that it leaves open."""
    section = dict(given)
    for folder in folders:
        data = ModelSettings.read(folder, trust_code=False).run.data
        if isinstance(data, TableData) and section.setdefault("name", data.name) in _TABLE_SOURCES:
            for key in _KEYS_FROM_MODELS:
                if (value := getattr(data, key)) is not None:
                    section.setdefault(key, value)
    return section


def _require_same_target(document: SettingsDocument, run: Run, folder: Path, model: Run) -> None:
    if not (isinstance(run.data, TableData) and isinstance(model.data, TableData)):
        return
    if run.data.task != model.data.task:
        raise document.error(
            ["data", "task"],
            f"the model in {folder} is one for {model.data.task}; remove this, or name another",
        )
    for key in ("target", "duration"):
        ours, theirs = getattr(run.data, key), getattr(model.data, key)
        if ours and theirs and normalise_name(ours) != normalise_name(theirs):
            raise document.error(
                ["data", key],
                f"the {key} here is '{ours}', but that of the model in {folder} is '{theirs}'; "
                f"name another model, or if they mean the same, set {key}: {theirs} and "
                f"rename: {{{ours}: {theirs}}}",
            )


def _require_same_outcome(tables: Sequence[TableData]) -> None:
    """Refuse two models of tables that predict different things. Counts may differ in exposure."""
    outcomes = [
        f"'{table.target}' after '{table.duration}'"
        if table.task == "survival"
        else f"'{table.target}' ({table.task})"
        for table in tables
    ]
    if len(set(map(normalise_name, outcomes))) > 1:
        raise InputError(
            f"--model: one model predicts {outcomes[0]} and the other {outcomes[1]}, so no score "
            "compares them; evaluate them one at a time"
        )
