"""This module runs a comparison's trials, and writes its results once all trials have ended."""

from collections.abc import Sequence
from pathlib import Path

from dsbo_node.common.errors import InputError, suggest_choice
from dsbo_node.config.run import RunSource
from dsbo_node.files.durable_storage import lock_folder
from dsbo_node.run_directory.layout import require_unused
from dsbo_node.run_directory.metrics_file import LAST_FIT_LOSS
from launcher.compare.method_results import summarise_methods
from launcher.compare.result_files import (
    CsvRow,
    write_comparison_file,
    write_results_csv,
    write_trials_csv,
)
from launcher.compare.result_table import align_columns, build_result_table
from launcher.compare.result_warnings import find_warnings
from launcher.compare.settings import ComparisonSettings
from launcher.compare.sharding import TrialSharding
from launcher.compare.trial import Trial, TrialOutcome
from launcher.compare.trial_executor import TrialExecutor
from launcher.compare.trial_planning import plan_comparison
from launcher.report.comparison_file import read_comparison_file
from launcher.report.comparison_winners import find_winners
from launcher.report.writer import write_reports
from launcher.terminal.console import Console
from launcher.terminal.formatting import format_count

# Shards that end together take turns to write the results, and each waits this long for its turn.
LOCK_TIMEOUT_SECONDS = 600


def run_comparison(
    source: RunSource, out: Path, shard: str | None, quiet: bool = False
) -> list[CsvRow]:
    """Run this shard's trials, and return the rows of results.csv.

    Whichever shard finds that all trials have ended writes the results. The others return no rows.
    """
    settings, trials = plan_comparison(source)
    sharding = TrialSharding.from_option(shard)
    if sharding.count > 1 and any(trial.uses_class_in_process for trial in trials):
        raise InputError("other shards cannot reach a class of this process; put it in a file")
    trials_path = _open_trials_folder(out)
    folder = TrialExecutor(trials_path)
    console = Console(quiet)

    # Trials with one name are the same run, as when two scenarios come to the same settings.
    distinct_trials = list({trial.name: trial for trial in trials}.values())
    for index in range(sharding.claim_index(trials_path), len(distinct_trials), sharding.count):
        trial = distinct_trials[index]
        if folder.needs_running(trial):
            status = folder.run_trial(trial)
            console.note(f"{index + 1}/{len(distinct_trials)}  {_describe_trial(trial)}: {status}")
        # This reports a misspelt metric at once, and not only after the last trial.
        _read_checked_outcomes(settings, folder, [trial])

    outcomes = _read_checked_outcomes(settings, folder, trials)
    if len(outcomes) < len(trials):
        console.note(f"{len(trials) - len(outcomes)} trials are left to other shards.")
        return []
    with lock_folder(out, patience=LOCK_TIMEOUT_SECONDS):
        rows = _publish_results(_resolve_select(settings, outcomes), outcomes, out, console)
    if not any(outcome.history for outcome in outcomes):
        raise InputError(f"no trial ran: {folder.read_full_cause(outcomes[0])}")
    return rows


def _open_trials_folder(out: Path) -> Path:
    """Begin a comparison in an unused folder or join the one in it, and return its trials/."""
    trials_path = out / "trials"
    try:
        require_unused(out)
    except InputError:
        # This is asked last, because another shard may begin the comparison at any moment.
        if not trials_path.is_dir():
            raise
    trials_path.mkdir(parents=True, exist_ok=True)
    return trials_path


def _describe_trial(trial: Trial) -> str:
    parts = [trial.scenario, trial.method, *(str(value) for value in trial.tuned_values.values())]
    label = " ".join(part for part in parts if part)
    return f"{label}, seed {trial.seed}"


def _read_checked_outcomes(
    settings: ComparisonSettings, folder: TrialExecutor, trials: Sequence[Trial]
) -> list[TrialOutcome]:
    """Return the outcomes of the trials that have ended, which must have the metrics asked for."""
    outcomes = []
    for trial in trials:
        if outcome := folder.read_outcome(trial):
            _require_metric(outcome, settings.select)
            if settings.target:
                _require_metric(outcome, settings.target.metric)
            outcomes.append(outcome)
    return outcomes


def _require_metric(outcome: TrialOutcome, metric: str) -> None:
    history = outcome.history
    if history and not any(metric in metrics for metrics in history):
        raise InputError(
            f"the runs have no metric '{metric}'; {suggest_choice(metric, history[0])}"
        )


def _resolve_select(
    settings: ComparisonSettings, outcomes: Sequence[TrialOutcome]
) -> ComparisonSettings:
    """Return the settings with a metric to select by that every finished trial has.

    The default is the loss on held-out rows if all trials have such rows, because a candidate may
    overfit the validation rows.
    """
    finals = [outcome.final_metrics for outcome in outcomes if outcome.is_finished]
    all_have_holdout = bool(finals) and all("holdout_loss" in metrics for metrics in finals)
    if all_have_holdout and "select" not in settings.model_fields_set:
        return settings.model_copy(update={"select": "holdout_loss"})

    trained_on_validation = any(LAST_FIT_LOSS in metrics for metrics in finals)
    if settings.select.startswith("val_") and trained_on_validation:
        cause = (
            f"some models were trained on the validation rows, so they have no {settings.select}"
        )
        if all_have_holdout:
            raise InputError(f"select: {cause}; use holdout_loss, and no trial will be repeated")
        raise InputError(f"select: {cause}; hold out rows with data.holdout_fraction")
    return settings


def _publish_results(
    settings: ComparisonSettings, outcomes: Sequence[TrialOutcome], out: Path, console: Console
) -> list[CsvRow]:
    """Write the result files and the report, print the table, and return the results' rows."""
    results = summarise_methods(settings, outcomes)
    table = build_result_table(results, with_totals=settings.equal is not None)
    warnings = list(find_warnings(settings, outcomes, results))
    rows = write_results_csv(out, results)
    write_trials_csv(out, settings, outcomes)
    write_comparison_file(out, settings, results, outcomes=outcomes, table=table, warnings=warnings)

    console.note(align_columns(table))
    if target := settings.target:
        console.note(f"Costs are medians until {target.metric} reaches {target.value:g}.")
    if limit := settings.equal:
        console.note(f"Each run could spend {limit.format_amount(limit.amount)}; totals are means.")
    _print_winners(out, console)
    for warning in warnings:
        console.warn(warning)
    (page,) = write_reports(out)
    console.note(f"Wrote {page}, and beside it results.csv, results.tex, curves.csv and figures/")
    return rows


def _print_winners(out: Path, console: Console) -> None:
    """Print each scenario's outcome from the stored comparison, in the words of its page."""
    comparison = read_comparison_file(out)
    assert comparison
    for scenario in comparison["design"]["scenarios"]:
        text = find_winners(comparison, scenario).text
        console.note(f"{scenario}: {text}" if scenario else text)
    if count := len(comparison["unfinished_trials"]):
        console.note(f"{format_count(count, 'trial')} did not finish; the report lists them.")
