"""This module runs the folds of a finished run one after another, on the same backend."""

import shutil
from collections.abc import Sequence

from dsbo_node.common.errors import DsboError, RunError
from dsbo_node.config.data import TableData
from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.cross_validation.fold_plans import (
    FoldRun,
    Folds,
    plan_folds,
    plan_scoring_of_left_out_site,
)
from launcher.cross_validation.pooling import pool_metrics
from launcher.results.cross_validation_text import describe_cross_validation
from launcher.results.result import Result
from launcher.results.summary_file import CrossValidationRecord, FoldKind, FoldRecord
from launcher.runner.execution import run_plan
from launcher.terminal.console import Console


def cross_validate_run(
    plan: Plan, folds: Folds, backend: str, folder: RunFolder, console: Console
) -> None:
    """Run the folds that have not finished yet, and add their scores to the run's summary.

    If a fold is stopped, the summary stays as it is.
    """
    records = []
    for run in plan_folds(plan, folds, folder, Result(folder.path).classes):
        record = None
        try:
            record = _complete_fold(plan, run, backend, console)
        except DsboError as error:
            raise RunError(
                f"--cross-validate: the run's own model is in {folder.path}, but fold {run.title} "
                f"has failed: {error}"
            ) from error
        finally:
            if record is None:
                console.note(f"To go on, repeat the command with: --resume --out {folder.path}")
        if record is None:
            return
        records.append(record)

    pooled = _pool_folds(plan, folds, records)
    for each in (folder, *folder.copies()):
        if summary := read_json(each.summary):
            write_json(each.summary, summary | {"cross_validation": pooled})
    console.note(describe_cross_validation(pooled))


def _complete_fold(plan: Plan, run: FoldRun, backend: str, console: Console) -> FoldRecord | None:
    """Do what is left of a fold, and return its scores unless it was stopped."""
    if not run.has_finished:
        console.note(f"Fold {run.title}")
        _discard_fold_of_other_sites(run)
        run_plan(run.plan, backend, run.folder, quiet=True, show_warnings=False)
        if run.folder.status != "finished":
            return None
    if run.fold.site:
        scores = _score_left_out_site(plan, run)
        return FoldRecord(fold=run.fold.number, site=run.fold.site, metrics=scores)
    metrics = Result(run.folder.path).summary["metrics"]
    scores = {name: value for name, value in metrics.items() if name.startswith("test_")}
    return FoldRecord(fold=run.fold.number, metrics=scores)


def _score_left_out_site(plan: Plan, run: FoldRun) -> Metrics:
    """Score the fold's model in this process, since a single site has nothing to exchange."""
    folder = RunFolder(run.folder.path / "evaluation")
    shutil.rmtree(folder.path, ignore_errors=True)  # It may be of the fold's earlier model.
    folder.path.mkdir()
    scoring = plan_scoring_of_left_out_site(plan, run)
    (model,) = run_plan(scoring, "sim", folder, quiet=True, show_warnings=False).summary["models"]
    scores: Metrics = model["metrics"]
    return scores


def _discard_fold_of_other_sites(run: FoldRun) -> None:
    """Let a fold begin again if sites have come or gone, since it then has other rows."""
    if run.folder.settings.exists():
        stored = Plan.stored_in(run.folder)
        if (stored.run.fold, stored.graph.names) != (run.fold, run.plan.graph.names):
            shutil.rmtree(run.folder.path)


def _pool_folds(plan: Plan, folds: Folds, records: Sequence[FoldRecord]) -> CrossValidationRecord:
    data = plan.run.data
    assert isinstance(data, TableData)
    by: FoldKind = "time" if data.time else "rows"
    if folds == "sites":
        by = "sites"
    are_random = by == "rows" and not (data.group or data.id)
    metrics = pool_metrics([record["metrics"] for record in records], are_random=are_random)
    return CrossValidationRecord(by=by, metrics=metrics, folds=list(records))
