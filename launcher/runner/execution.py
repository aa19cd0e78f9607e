"""This module runs one plan: it connects the sinks to a backend, and records the ending."""

from importlib import import_module

from dsbo_node.common.errors import DsboError, ErrorKind
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.config.data import TableData
from dsbo_node.files.durable_storage import lock_folder, make_private_folder
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import EventSink, combine_sinks
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.resuming import plan_for_resuming
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.owner_only_permissions import protect_run
from dsbo_node.user_code.trust_store import remember_code
from launcher.backends.base import Backend
from launcher.backends.local import LocalBackend
from launcher.results.result import Result
from launcher.results.summary_text import describe_result
from launcher.runner.coordinator import Coordinator
from launcher.runner.run_directory import finalize_run_directory, require_same_backend
from launcher.sinks.launcher_warnings import LauncherWarningRecorder
from launcher.sinks.metrics_logging import MetricsLoggingSink
from launcher.sinks.user_callback import MetricsCallback, UserCallbackSink
from launcher.terminal.interrupts import InterruptCounter
from launcher.terminal.progress import ProgressDisplay
from launcher.terminal.run_descriptions import describe_work

BACKENDS = ("local", "sim", "ssh", "slurm")


def run_plan(
    plan: Plan,
    backend: str,
    folder: RunFolder,
    *,
    quiet: bool,
    callback: MetricsCallback | None = None,
    show_warnings: bool = True,
) -> Result:
    """Run the plan in `folder`, or resume the run that is there, and print its summary.

    Raises:
        DsboError: The run was refused or has failed.
        KeyboardInterrupt: A signal arrived. This is raised even if the run has finished, because
            whatever called it must not go on.
    """
    with lock_folder(folder.path, patience=0), InterruptCounter() as interrupts:
        require_same_backend(folder, backend)
        if backend == "sim":
            make_private_folder(folder.simulator)
        plan = plan_for_resuming(plan, folder.settings)
        protect_run(folder)
        earlier_settings = folder.settings.read_bytes() if folder.settings.exists() else None
        plan.record(folder.settings)
        remember_code(plan.run)

        display = ProgressDisplay(
            0 if plan.is_evaluation else plan.run.algorithm.rounds,
            quiet=quiet,
            is_fleet=plan.graph.fleet.has_profiles,
            show_warnings=show_warnings,
        )
        warnings = LauncherWarningRecorder(folder, display)
        metrics_logging = MetricsLoggingSink(plan, folder, warnings.warn_of_failed_store)
        user_callback = UserCallbackSink(plan, folder, callback, interrupts)
        sink = combine_sinks(display, warnings, metrics_logging, user_callback)

        with display:
            display.note(describe_work(plan))
            if backend == "sim":
                with without_garbage_collection():
                    from launcher.sim.simulator import Simulation  # This imports torch.

                ending = Simulation(plan, display, sink, interrupts).run(folder)
            else:
                node_backend = _find_backend_class(backend)(plan, folder, interrupts)
                ending = _run_nodes(node_backend, display, warnings, sink)
        finalize_run_directory(folder, ending, earlier_settings)

    metrics_logging.close(ending.status)
    warnings.add_to_summary()
    user_callback.close()
    if ending.failure:
        if backend == "local" and ending.failure.kind == ErrorKind.FIXABLE_TABLE:
            _raise_errors_of_all_tables(plan)
        raise ending.failure.to_error()
    result = Result(folder.path)
    display.note(describe_result(result, plan))
    if ending.status == "stopped" and not plan.is_evaluation:
        display.note(ending.saved.describe())
        display.note(f"To go on, repeat the command with: --resume --out {folder.path}")
        display.note(f"To see how far it has come: dsbo report {folder.path}")
    if interrupts.count:
        raise KeyboardInterrupt
    return result


def _find_backend_class(name: str) -> type[Backend]:
    if name == "local":
        return LocalBackend
    from launcher.backends import slurm, ssh  # These import cryptography.

    return ssh.SshBackend if name == "ssh" else slurm.SlurmBackend


def _run_nodes(
    backend: Backend, display: ProgressDisplay, warnings: LauncherWarningRecorder, sink: EventSink
) -> Ending:
    """Run real node processes to the end. An error is returned as a failed `Ending`."""
    plan = backend.plan  # A remote backend replaces its own while it starts.
    try:
        with backend:
            backend.start_hosts()
            _import_report_modules(plan)
            ending = Coordinator(backend, display, warnings, sink).run()
            if not ending.is_local_failure and backend.interrupts.count < 2:
                backend.fetch_outputs()
            return ending
    except KeyboardInterrupt:  # This is raised only before any node has started.
        return Ending("stopped")
    except DsboError as error:
        return Ending.failed(Failure.from_exception(error, plan))


@without_garbage_collection()
def _import_report_modules(plan: Plan) -> None:
    """Use the time in which the hosts import torch, so that nobody waits for this afterwards."""
    if plan.run.report:
        import_module("launcher.report.writer")
        if isinstance(plan.run.data, TableData):
            import_module("launcher.report.sections.model_curves")


def _raise_errors_of_all_tables(plan: Plan) -> None:
    """Read every site's tables, so that one error can give all the fixes. A node reads its own."""
    if isinstance(plan.run.data, TableData):
        from dsbo_node.data.tables.loader import TableLoader  # This imports Arrow.
        from dsbo_node.privacy.factory import choose_release_policy  # This imports torch.

        tables = choose_release_policy(plan, ledger_path=None).setup.for_tables()
        TableLoader(
            plan.run.data,
            plan.run.topology,
            protects_each_row=tables.protects_each_row,
            year=plan.year,
        ).read()
