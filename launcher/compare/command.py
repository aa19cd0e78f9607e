"""Runs a comparison's trials, and writes its tables once all are there."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dsbo_node.config.run import RunSource
from dsbo_node.doubts import overfitted_validation
from dsbo_node.errors import InputError, suggest
from dsbo_node.folders import require_unused
from dsbo_node.history import LAST_FIT_LOSS
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import lock, write_atomically, write_json
from launcher.compare.design import Design, Trial, read_design
from launcher.compare.equal import missed_amount, spelt
from launcher.compare.results import Outcome, Row, best_rows, readable, trial_rows, without_curves
from launcher.compare.shares import Shares
from launcher.compare.trials import TrialFolder
from launcher.report.command import COMPARISON, write_reports
from launcher.terminal.console import Console


def compare(source: RunSource, out: Path, shard: str | None, quiet: bool = False) -> list[Row]:
    """Gives the rows of results.csv, or none while trials are left to other shards."""
    design, trials = read_design(source)
    shares = Shares.of(shard)
    if shares.count > 1 and any(trial.uses_class_in_process for trial in trials):
        raise InputError("other shards cannot reach a class of this process; put it in a file")
    _begin_or_join(out)
    folder, console = TrialFolder(out / "trials"), Console(quiet)
    distinct = list({trial.name: index for index, trial in enumerate(trials)}.values())
    part = shares.own(out / "trials")
    for number, index in list(enumerate(distinct, 1))[part :: shares.count]:
        if not folder.is_settled(trial := trials[index]):
            status = folder.attempt(trial)
            label = " ".join(
                filter(None, [trial.scenario, trial.method, *map(str, trial.tuned.values())])
            )
            console.note(f"{number}/{len(distinct)}  {label}, seed {trial.seed}: {status}")
        _outcome(trial, design, folder)  # a misspelt metric need not wait for the last trial
    outcomes = [outcome for trial in trials if (outcome := _outcome(trial, design, folder))]
    if len(outcomes) < len(trials):
        console.note(f"{len(trials) - len(outcomes)} trials are left to other shards.")
        return []
    with lock(out, patience=600):
        return _conclude(_with_usable_select(design, outcomes), outcomes, out, folder, console)


def _begin_or_join(out: Path) -> None:
    try:
        require_unused(out)
    except InputError:
        # This is asked last, because another shard may begin the comparison at any moment.
        if not (out / "trials").is_dir():
            raise
    (out / "trials").mkdir(parents=True, exist_ok=True)


def _outcome(trial: Trial, design: Design, folder: TrialFolder) -> Outcome | None:
    outcome = folder.outcome(trial)
    history = outcome.history if outcome else []
    for metric in (design.select, *([design.target.metric] if design.target else [])):
        if history and not any(metric in line for line in history):
            raise InputError(f"the runs have no metric '{metric}'; {suggest(metric, history[0])}")
    return outcome


def _with_usable_select(design: Design, outcomes: Sequence[Outcome]) -> Design:
    """By default held-out rows choose, since a candidate may overfit the validation rows."""
    finals = [outcome.final for outcome in outcomes if outcome.status == "finished"]
    all_hold_out = bool(finals) and all("holdout_loss" in each for each in finals)
    if all_hold_out and "select" not in design.model_fields_set:
        return design.model_copy(update={"select": "holdout_loss"})
    if not design.select.startswith("val_") or not any(LAST_FIT_LOSS in each for each in finals):
        return design
    cause = f"some models were trained on the validation rows, so they have no {design.select}"
    if not all_hold_out:
        raise InputError(f"select: {cause}; hold out rows with data.holdout_fraction")
    raise InputError(f"select: {cause}; use holdout_loss, and no trial will be repeated")


def _conclude(
    design: Design, outcomes: Sequence[Outcome], out: Path, folder: TrialFolder, console: Console
) -> list[Row]:
    rows = best_rows(design, outcomes)
    table, results = readable(rows, bool(design.equal)), [without_curves(row) for row in rows]
    warnings = list(_warnings(design, outcomes, rows))
    _write_csv(out / "results.csv", results)
    _write_csv(out / "trials.csv", trial_rows(design, outcomes))
    settings = design.model_dump(mode="json")
    write_json(
        out / COMPARISON, {"design": settings, "table": table, "rows": rows, "warnings": warnings}
    )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    console.note("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table))
    if target := design.target:
        console.note(f"Costs are medians until {target.metric} reaches {target.value:g}.")
    if equal := design.equal:
        console.note(f"Each run could spend {spelt(equal, equal.amount)}; totals are means.")
    for warning in warnings:
        console.warn(warning)
    (report,) = write_reports(out)
    console.note(f"Wrote {report}, and beside it results.csv, results.tex, curves.csv and figures/")
    if not any(outcome.history for outcome in outcomes):
        raise InputError(f"no trial ran: {folder.full_cause(outcomes[0])}")
    return results


def _warnings(design: Design, outcomes: Sequence[Outcome], rows: Sequence[Row]) -> Iterator[str]:
    chosen = {row["trial"] for row in rows}
    finals = [outcome.final for outcome in outcomes if outcome.trial.name in chosen]
    if design.select.startswith("val_") and any(map(overfitted_validation, finals)):
        yield (
            f"{design.select} chose a candidate that overfits the validation rows; "
            "use select: holdout_loss"
        )
    for row in rows:
        who = row["method"] + (f" in {row['scenario']}" if row["scenario"] else "")
        if row["edge"]:
            yield f"the best candidate of {who} is at the edge of its grid ({row['edge']})"
        if row["was_refused"]:
            yield f"{who} was refused: {row['cause']}"
        if design.equal and (missed := missed_amount(design.equal, row["histories"])):
            yield f"{who} {missed}; compare its curves at equal cost, and not its last scores"
    known = {name for outcome in outcomes for line in outcome.history for name in line}
    for metric in design.figures or ():
        if known and metric not in known:
            yield f"figures: the runs have no metric '{metric}'; {suggest(metric, sorted(known))}"


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_atomically(
        path, to_csv(header, ([row.get(key, "") for key in header] for row in rows)).encode()
    )
