"""One run from its file to its result, on any backend."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dsbo_node.config.data import SyntheticData, TableData, TableFile
from dsbo_node.config.run import RunSource
from dsbo_node.data.tables.findings import FileKey
from dsbo_node.errors import DsboError, ErrorKind, InputError, SettingError, explained, suggest
from dsbo_node.events import Sink, to_all
from dsbo_node.folders import RunFolder
from dsbo_node.history import Metrics
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.limits import require_synthetic_fits
from dsbo_node.plan import Plan
from dsbo_node.private_files import protect_run
from dsbo_node.requirements import require_distributable
from dsbo_node.resuming import continuing
from dsbo_node.run_outcome import add_warnings
from dsbo_node.run_warnings import RunWarning, WarningKind
from dsbo_node.storage import lock, make_private_folder
from dsbo_node.trusted_code import remember_code
from launcher import formatting
from launcher.backends.local import Backend
from launcher.baselines.frozen_x import plan_with_x_frozen
from launcher.baselines.sites_alone import train_sites_alone
from launcher.facts import describe
from launcher.inputs.argument_types import (
    require_callback,
    require_flags,
    require_overrides,
    require_path,
    require_source,
    require_type,
)
from launcher.inputs.in_memory_tables import TemporaryTableFiles, data_section
from launcher.results.result import Result
from launcher.runner.coordinator import Coordinator
from launcher.runner.run_directory import close_books, require_same_backend, run_folder
from launcher.sinks.callback import Callback
from launcher.sinks.launcher_warnings import LauncherWarnings
from launcher.sinks.logs import Logs
from launcher.sinks.stores import require_stores
from launcher.terminal.console import Console
from launcher.terminal.interrupts import InterruptCounter
from launcher.terminal.progress import ProgressDisplay
from launcher.verdicts import describe_verdicts

BACKENDS = ("local", "sim", "ssh", "slurm")
MOST_LOCAL_NODES = 256


def run(
    source: RunSource,
    *,
    backend: str = "local",
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    quiet: bool = False,
    baselines: bool = False,
    callback: Callable[[Metrics], object] | None = None,
) -> Result:
    """Run a run file, or the same settings as a dict.

    A DataFrame or arrays may stand for any data file.
    `overrides` maps dotted keys to values, like `--set`. `baselines` then runs it with x frozen,
    and trains each site alone. `callback` gets each evaluation once.
    Raises InputError for bad input and RunError for a failed run. Ctrl-C stops at a checkpoint,
    then raises KeyboardInterrupt.
    """
    require_source(source)
    require_type("backend", backend, str, f"one of {', '.join(BACKENDS)}")
    require_flags(resume=resume, quiet=quiet, baselines=baselines)
    if overrides is not None:
        require_overrides(overrides)
    if out is not None:
        require_path("out", out)
    if callback is not None:
        require_callback(callback)
    if backend not in BACKENDS:
        raise InputError(f"unknown backend '{backend}'; {suggest(backend, BACKENDS)}")
    stem = "run" if isinstance(source, Mapping) else Path(source).stem
    with TemporaryTableFiles.temporary(data_section(source, overrides or {})) as files:
        changes = {
            k: files.replace_in(v, tuple(k.split("."))) for k, v in (overrides or {}).items()
        }
        plan = Plan.read(files.replace_in(source), changes)
        if files.are_used and backend not in ("local", "sim"):
            raise InputError(f"tables in memory do not reach the hosts of {backend}; give files")
        _require_runnable(plan, backend)
        if baselines:
            plan_with_x_frozen(plan)  # so that a refusal comes before the run
        require_stores(plan)
        with run_folder(stem, out, resume) as folder:
            result = run_plan(plan, backend, folder, quiet, callback)
        if result.summary["status"] == "finished":
            console = Console(quiet)
            if baselines:
                _run_baselines(continuing(plan, folder.settings), backend, folder, console)
            if plan.run.report:
                from launcher.report.command import describe_reports, write_reports

                with console.tolerating("no report"):
                    console.note(describe_reports(write_reports(folder.path)))
        return result


def _run_baselines(plan: Plan, backend: str, folder: RunFolder, console: Console) -> None:
    if frozen := plan_with_x_frozen(plan):
        console.note("Running again with x frozen")
        try:
            run_plan(frozen, backend, folder.frozen, quiet=True, warns=False)
        except DsboError as error:
            loss = "the run with x frozen has failed"
            warning = RunWarning(WarningKind.BASELINE_FAILED, f"{loss}: {error.public_message}")
            console.warn(warning, f"{loss}: {error}")
            add_warnings(folder, [warning.message])
    elif plan.run.privacy:
        console.note("There is no run with x frozen, since it would spend the privacy budget again")
    train_sites_alone(folder, folder.sites_here(), console)
    console.note(describe_verdicts(folder, plan))


def _require_runnable(plan: Plan, backend: str) -> None:
    if backend == "sim":
        return
    if backend == "local" and len(plan.graph) > MOST_LOCAL_NODES:
        raise InputError(
            f"{plan.source}: topology.nodes: one machine runs at most {MOST_LOCAL_NODES} node "
            "processes; use --backend sim"
        )
    if backend == "local" and isinstance(data := plan.run.data, SyntheticData):
        try:
            require_synthetic_fits(data.rows, data.features, len(plan.graph))
        except SettingError as error:
            raise explained(error, plan.source) from None
    require_distributable(plan)
    if backend == "local":
        _require_different_files(plan)


def _require_different_files(plan: Plan) -> None:
    """A node sees only its own files, so it cannot tell that another one tests on them."""
    data, nodes = plan.run.data, plan.run.topology.nodes.items()
    if not isinstance(data, TableData):
        return
    files: dict[FileKey, TableFile] = {
        (name, split): file
        for name, node in nodes
        for split, file in (node.data.by_split(data) if node.data else {}).items()
    }
    if any(split != "train" for _, split in files):
        from dsbo_node.data.tables.overlap import require_different_files  # imports Arrow

        require_different_files(files)


def run_plan(
    plan: Plan,
    backend: str,
    folder: RunFolder,
    quiet: bool,
    callback: Callable[[Metrics], object] | None = None,
    warns: bool = True,
) -> Result:
    with lock(folder.path, patience=0), InterruptCounter() as interrupts:
        require_same_backend(folder, backend)
        if backend == "sim":
            make_private_folder(folder.simulator)
        plan = continuing(plan, folder.settings)
        protect_run(folder)
        earlier = folder.settings.read_bytes() if folder.settings.exists() else None
        plan.record(folder.settings)
        remember_code(plan.run)
        display = ProgressDisplay(
            plan.run.algorithm.rounds, quiet, plan.graph.fleet.has_profiles, warns
        )
        warnings = LauncherWarnings(folder, display)
        logs = Logs(plan, folder, warnings.warn_of_store)
        users_function = Callback(plan, folder, callback, interrupts)
        with display:
            display.note(formatting.title(plan))
            sink = to_all(display, warnings, logs, users_function)
            ending = _execute(backend, plan, folder, display, warnings, sink, interrupts)
        close_books(folder, ending, earlier)
    logs.close(ending.status)
    warnings.add_to_summary()
    users_function.close()
    if ending.failure:
        if backend == "local" and ending.failure.kind == ErrorKind.FIXABLE_TABLE:
            _report_all_files(plan)
        raise ending.failure.to_error()
    result = Result(folder.path)
    display.note(describe(result, plan))
    if ending.status == "stopped":
        display.note(ending.saved.describe())
        display.note(f"To go on, repeat the command with: --resume --out {folder.path}")
    if interrupts.count:  # even if the run finished, whatever called it must not go on
        raise KeyboardInterrupt
    return result


def _report_all_files(plan: Plan) -> None:
    """A node reads only its own tables. Here are all, so one report can mend every site's."""
    if isinstance(plan.run.data, TableData):
        from dsbo_node.data.tables.survey import Survey  # imports Arrow

        Survey(plan.run.data, plan.run.topology).read()


def _execute(
    backend: str,
    plan: Plan,
    folder: RunFolder,
    display: ProgressDisplay,
    warnings: LauncherWarnings,
    sink: Sink,
    interrupts: InterruptCounter,
) -> Ending:
    if backend == "sim":
        from launcher.sim.simulator import Simulation  # imports torch

        return Simulation(plan, display, sink, interrupts).run(folder)
    try:
        with _backend(backend)(plan, folder, interrupts) as hosts:
            hosts.start()
            ending = Coordinator(hosts, display, warnings, sink).run()
            if not ending.is_local_failure and interrupts.count < 2:
                hosts.collect()
            return ending
    except KeyboardInterrupt:  # before any node started
        return Ending("stopped")
    except DsboError as error:
        return Ending.failed(Failure.from_exception(error, plan))


def _backend(name: str) -> type[Backend]:
    if name == "local":
        return Backend
    from launcher.backends import slurm, ssh  # they import cryptography

    return ssh.SshBackend if name == "ssh" else slurm.SlurmBackend
