"""`dsbo.evaluate`, which is also the work behind the command `dsbo evaluate`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from dsbo_node.common.errors import InputError, suggest_choice
from dsbo_node.config.run import RunSource
from dsbo_node.run_directory.layout import RunFolder, require_unused
from launcher.evaluation.planning import (
    check_model_folder,
    fill_in_data_section,
    read_evaluation_plan,
    require_no_earlier_work,
)
from launcher.inputs.api_argument_checks import (
    require_flags,
    require_overrides,
    require_path,
    require_source,
    require_type,
)
from launcher.inputs.in_memory_tables import TemporaryTableFiles, peek_data_section
from launcher.results.evaluation import Evaluation
from launcher.results.result import Result
from launcher.runner.api import write_and_announce_reports
from launcher.runner.execution import BACKENDS, run_plan
from launcher.runner.preflight_checks import require_runnable
from launcher.runner.run_directory import DEFAULT_PARENT, open_run_directory
from launcher.runner.standalone_node import run_standalone_node
from launcher.terminal.console import Console

# The other backends would have to carry each model, with each site's own part, to the hosts.
EVALUATION_BACKENDS = ("local", "sim")

ModelSource = str | os.PathLike[str] | Result


def evaluate(
    source: RunSource,
    models: ModelSource | Sequence[ModelSource],
    *,
    backend: str = "local",
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    trust_code: bool = False,
) -> Evaluation:
    """Score one or two stored models on every site's rows, without training.

    Args:
        source: The path of a run file, or a dict. It needs only a topology whose nodes have a
            `test` file, for which a DataFrame or arrays may stand.
        models: A run directory or a `Result`, or a list of two, which are compared row by row.
        backend: Where the nodes run: `local` or `sim`.
        overrides: Values that replace settings, by their dotted keys, as `--set` gives them.
        out: A new folder for the results. The default is a new one in `runs/`.
        quiet: Whether to print nothing but warnings.
        trust_code: Whether a model's own code may run, although this user has not run it before.

    Raises:
        InputError: A file, setting or argument is wrong.
        RunError: The evaluation started and could not finish.
    """
    require_source(source)
    _require_backend(backend)
    require_flags(quiet=quiet, trust_code=trust_code)
    if overrides is None:
        overrides = {}
    require_overrides(overrides)
    if out is not None:
        require_path("out", out)
    given = list(models) if isinstance(models, list | tuple) else [models]
    folders = [_find_model_folder(model, trust_code) for model in given]

    name = "evaluation" if isinstance(source, Mapping) else f"{Path(source).stem}-evaluation"
    data_section = fill_in_data_section(peek_data_section(source, overrides), folders)
    with TemporaryTableFiles.temporary(data_section) as table_files:
        overrides = table_files.replace_overrides(overrides)
        plan = read_evaluation_plan(table_files.replace_tables(source), overrides, folders)
        require_runnable(plan, backend)
        if out is not None:
            require_unused(Path(out))
        with open_run_directory(name, out, resume=False) as folder:
            run_plan(plan, backend, folder, quiet=quiet)
    if folder.status == "finished" and plan.run.report:
        write_and_announce_reports(folder, Console(quiet))
    return Evaluation(folder.path)


def evaluate_at_node(
    file: Path,
    name: str,
    models: Sequence[Path],
    overrides: Mapping[str, Any],
    out: Path | None,
    trust_code: bool,
) -> NoReturn:
    """Take part in an evaluation as one node, for `dsbo node`. The process exits at the end."""
    folders = [check_model_folder(model, trust_code) for model in models]
    plan = read_evaluation_plan(file, overrides, folders)
    folder = RunFolder(out or DEFAULT_PARENT / f"{file.stem}-evaluation")
    require_no_earlier_work(folder, name)
    run_standalone_node(plan, name, folder, is_new_run=False)


def _require_backend(backend: str) -> None:
    require_type("backend", backend, str, " or ".join(EVALUATION_BACKENDS))
    if backend not in BACKENDS:
        fix = suggest_choice(backend, EVALUATION_BACKENDS)
        raise InputError(f"unknown backend '{backend}'; {fix}")
    if backend not in EVALUATION_BACKENDS:
        raise InputError(
            f"the backend {backend} does not carry models to its hosts; copy the model there, and "
            "start each node with `dsbo node RUN.yaml --name NAME --model DIR`"
        )


def _find_model_folder(model: Any, trust_code: bool) -> Path:
    if isinstance(model, Result):
        return check_model_folder(model.path, trust_code or model.trust_code)
    require_type("models", model, str | os.PathLike, "a run directory, a Result, or a list of two")
    return check_model_folder(Path(model), trust_code)
