"""This module runs the baselines of a finished run, and prints how it compares with them."""

import shutil
from collections.abc import Sequence
from functools import partial

from dsbo_node.common.errors import DsboError
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.run_outcome import add_warnings
from launcher.baselines.baseline_comparison import describe_baseline_comparisons
from launcher.baselines.frozen_x import plan_with_x_frozen
from launcher.baselines.sites_alone import train_sites_alone
from launcher.cross_validation.fold_plans import FoldRun
from launcher.runner.execution import run_plan
from launcher.terminal.console import Console


def run_baselines(plan: Plan, backend: str, folder: RunFolder, console: Console) -> None:
    """Repeat the run without tuning, and train each site alone. A failure costs only a warning."""
    if frozen_plan := plan_with_x_frozen(plan):
        console.note("Running again without tuning")
        try:
            run_plan(frozen_plan, backend, folder.frozen, quiet=True, show_warnings=False)
        except DsboError as error:
            prefix = "the run without tuning has failed"
            warning = RunWarning(WarningKind.BASELINE_FAILED, f"{prefix}: {error.public_message}")
            console.warn(warning, full_text=f"{prefix}: {error}")
            add_warnings(folder, [warning.message])
    elif plan.run.privacy:
        console.note("There is no run without tuning, which would spend the privacy budget again")
    # This machine has all files of a local run, and the simulator saves starting its processes.
    run_folds = partial(_run_folds, "sim" if backend == "local" else backend, console)
    train_sites_alone(folder, folder.sites_here(), console, run_folds=run_folds)
    console.note(describe_baseline_comparisons(folder, plan))


def _run_folds(backend: str, console: Console, folds: Sequence[FoldRun]) -> None:
    console.note(f"Running again in {len(folds)} folds, to judge joining on more rows")
    with console.warn_on_error("joining is judged without folds"):
        for fold in folds:
            if not fold.has_finished:
                shutil.rmtree(fold.folder.path, ignore_errors=True)  # Its settings may be outdated.
                run_plan(fold.plan, backend, fold.folder, quiet=True, show_warnings=False)
