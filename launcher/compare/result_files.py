"""This module writes a comparison's results.csv, trials.csv and comparison.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsbo_node.files.durable_storage import write_atomically, write_json
from dsbo_node.files.spreadsheet_csv import dicts_to_csv
from launcher.compare.method_results import MethodResult, average_total_costs, list_reported_scores
from launcher.compare.settings import ComparisonSettings
from launcher.compare.trial import TrialOutcome
from launcher.report.comparison_file import COMPARISON_FILE

# A row maps column names to cells. Its columns depend on the metrics that the runs have.
CsvRow = dict[str, Any]


def write_results_csv(folder: Path, results: Sequence[MethodResult]) -> list[CsvRow]:
    """Write a row for each scenario and method, and return those rows."""
    rows = [_make_result_row(result) for result in results]
    write_atomically(folder / "results.csv", dicts_to_csv(rows).encode())
    return rows


def write_trials_csv(
    folder: Path, settings: ComparisonSettings, outcomes: Sequence[TrialOutcome]
) -> None:
    """Write a row for each trial."""
    rows = [_make_trial_row(settings, outcome) for outcome in outcomes]
    write_atomically(folder / "trials.csv", dicts_to_csv(rows).encode())


def write_comparison_file(
    folder: Path,
    settings: ComparisonSettings,
    results: Sequence[MethodResult],
    *,
    outcomes: Sequence[TrialOutcome],
    table: list[list[str]],
    warnings: list[str],
) -> None:
    """Write all that the report is made from, with the keys that `ComparisonFile` declares."""
    rows = []
    for result in results:
        row = _make_result_row(result)
        row["was_refused"] = result.was_refused
        row["seeds"] = [outcome.trial.seed for outcome in result.finished_outcomes]
        row["histories"] = [outcome.history for outcome in result.finished_outcomes]
        finals = [outcome.final_metrics for outcome in result.finished_outcomes]
        row["selecting_scores"] = [
            metrics[settings.select] for metrics in finals if settings.select in metrics
        ]
        rows.append(row)
    content = {
        "design": settings.model_dump(mode="json"),
        "table": table,
        "rows": rows,
        "unfinished_trials": [
            _make_trial_row(settings, outcome) for outcome in outcomes if not outcome.is_finished
        ],
        "warnings": warnings,
    }
    write_json(folder / COMPARISON_FILE, content)


def _make_result_row(result: MethodResult) -> CsvRow:
    trial = result.first_trial
    row: CsvRow = {
        "scenario": trial.scenario,
        "method": trial.method,
        "settings": trial.describe_candidate(),
        "tried": result.candidate_count,
        "status": result.status,
        "trial": trial.name,
    }
    if result.cost_to_target:
        row["reached"] = result.cost_to_target.reached
        for cost, value in result.cost_to_target.medians.items():
            row[f"{cost}_to_target"] = value
    for name, score in result.scores.items():
        row[name] = score.mean
        row[f"{name}_sd"] = score.deviation
    row.update(result.total_costs)
    row["edge"] = result.grid_advice
    row["cause"] = result.cause
    return row


def _make_trial_row(settings: ComparisonSettings, outcome: TrialOutcome) -> CsvRow:
    trial = outcome.trial
    row: CsvRow = {
        "scenario": trial.scenario,
        "method": trial.method,
        "settings": trial.describe_candidate(),
        "seed": trial.seed,
        "status": outcome.status,
        "folder": f"trials/{trial.name}",
    }
    if outcome.is_finished:
        for name in list_reported_scores(settings, outcome.final_metrics):
            row[name] = outcome.final_metrics[name]
    row["cause"] = outcome.cause
    row.update(average_total_costs([outcome]))
    return row
