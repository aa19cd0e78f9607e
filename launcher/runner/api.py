"""`dsbo.run`, which is also the work behind the command `dsbo run`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError, suggest_choice
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.config.run import RunSource
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.resuming import plan_for_resuming
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.baselines.frozen_x import plan_with_x_frozen
from launcher.cross_validation.fold_plans import parse_folds, require_cross_validatable
from launcher.inputs.api_argument_checks import (
    require_callback,
    require_flags,
    require_overrides,
    require_path,
    require_source,
    require_type,
)
from launcher.inputs.in_memory_tables import TemporaryTableFiles, peek_data_section
from launcher.results.next_steps import describe_next_steps
from launcher.results.result import Result
from launcher.results.summary_file import read_summary_file
from launcher.runner.baselines import run_baselines
from launcher.runner.cross_validation import cross_validate_run
from launcher.runner.execution import BACKENDS, run_plan
from launcher.runner.preflight_checks import require_runnable
from launcher.runner.run_directory import open_run_directory
from launcher.sinks.metrics_logging import require_store_packages
from launcher.terminal.console import Console
from launcher.terminal.work_progress import show_progress


def run(
    source: RunSource,
    *,
    backend: str = "local",
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    quiet: bool = False,
    baselines: bool = False,
    cross_validate: int | str | None = None,
    callback: Callable[[Metrics], object] | None = None,
) -> Result:
    """Run a run file, or the same settings as a dict, and return its result.

    Args:
        source: The path of a run file, or a dict. A DataFrame or arrays may stand for any data
            file.
        backend: Where the nodes run: `local`, `sim`, `ssh` or `slurm`.
        overrides: Values that replace settings, by their dotted keys, as `--set` gives them.
        out: The run directory. The default is a new one in `runs/`.
        resume: Whether to go on from the last checkpoint.
        quiet: Whether to print nothing but warnings.
        baselines: Whether to run it again without tuning, and to train each site alone.
        cross_validate: A number of folds in which to run it again, or "sites" to leave out each
            site in turn. The summary then also has `cross_validation`.
        callback: A function that is called with the metrics of each evaluation, once.

    Raises:
        InputError: A file, setting or argument is wrong.
        RunError: The run started and could not finish.
        KeyboardInterrupt: Ctrl-C was pressed. The run has first stopped at a checkpoint.
    """
    require_source(source)
    require_type("backend", backend, str, f"one of {', '.join(BACKENDS)}")
    require_flags(resume=resume, quiet=quiet, baselines=baselines)
    if overrides is None:
        overrides = {}
    require_overrides(overrides)
    if out is not None:
        require_path("out", out)
    if callback is not None:
        require_callback(callback)
    folds = None if cross_validate is None else parse_folds(cross_validate)
    if backend not in BACKENDS:
        raise InputError(f"unknown backend '{backend}'; {suggest_choice(backend, BACKENDS)}")

    run_name = "run" if isinstance(source, Mapping) else Path(source).stem
    with TemporaryTableFiles.temporary(peek_data_section(source, overrides)) as table_files:
        plan = _read_plan(source, overrides, table_files)
        if table_files.has_files and backend not in ("local", "sim"):
            raise InputError(f"tables in memory do not reach the hosts of {backend}; give files")
        require_runnable(plan, backend)
        if baselines:
            plan_with_x_frozen(plan)  # If this is refused, the user should hear so before the run.
        if folds:
            require_cross_validatable(plan, folds, backend)
        require_store_packages(plan)
        with open_run_directory(run_name, out, resume) as folder:
            result = run_plan(plan, backend, folder, quiet=quiet, callback=callback)
        if result.summary["status"] == "finished":
            console = Console(quiet)
            if folds:
                stored_plan = plan_for_resuming(plan, folder.settings)
                cross_validate_run(stored_plan, folds, backend, folder, console)
                result = Result(folder.path)  # The earlier one has read the summary already.
            if baselines:  # These come last, so that they can use the folds.
                run_baselines(plan_for_resuming(plan, folder.settings), backend, folder, console)
            if plan.run.report:
                write_and_announce_reports(folder, console)
            console.note(describe_next_steps(read_summary_file(folder), plan, folder.path))
        return result


def _read_plan(
    source: RunSource, overrides: Mapping[str, Any], table_files: TemporaryTableFiles
) -> Plan:
    """Read the settings, with a temporary file in place of each table in memory."""
    overrides = table_files.replace_overrides(overrides)
    return Plan.read(table_files.replace_tables(source), overrides)


def write_and_announce_reports(folder: RunFolder, console: Console) -> None:
    """Write a finished folder's pages, and say where they are. An error is only a warning."""
    # Nodes import `dsbo` too, and need not wait for the report's libraries.
    with without_garbage_collection():
        from launcher.report.writer import describe_reports, write_reports

    with console.warn_on_error("no report"):
        with show_progress(console.quiet):
            pages = write_reports(folder.path)
        console.note(describe_reports(pages))
