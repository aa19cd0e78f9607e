"""Runs a comparison's trials, and writes its tables once all are there."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from dsbo_node.doubts import overfitted_validation
from dsbo_node.errors import DsboError, InputError, suggest
from dsbo_node.folders import RunFolder, require_unused
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import lock, read_json, write_atomically, write_json
from launcher.compare.design import Design, Trial, read_design
from launcher.compare.results import Outcome, Row, best_rows, readable, trial_rows
from launcher.report.command import COMPARISON, write_report
from launcher.result import Result
from launcher.running import run_plan


def compare(file: Path, out: Path, shard: str | None) -> None:
    design, trials = read_design(file)
    part, parts = _shard(shard)
    if not (out / "trials").is_dir():
        require_unused(out)
        (out / "trials").mkdir(parents=True, exist_ok=True)
    distinct = list({trial.name: trial for trial in trials}.values())
    for number, trial in list(enumerate(distinct, 1))[part::parts]:
        earlier = _outcome(trial, design, out)
        if not earlier or earlier.status in ("failed", "refused"):
            status = _attempt(trial, out)
            label = " ".join(
                filter(None, [trial.scenario, trial.method, *map(str, trial.tuned.values())])
            )
            print(f"{number}/{len(distinct)}  {label}, seed {trial.seed}: {status}", flush=True)
    outcomes = [outcome for trial in trials if (outcome := _outcome(trial, design, out))]
    if len(outcomes) < len(trials):
        print(f"{len(trials) - len(outcomes)} trials are left to other shards.")
        return
    with lock(out, patience=600):
        _conclude(design, outcomes, out)


def _shard(text: str | None) -> tuple[int, int]:
    """Inside a Slurm array, each task takes its share without being told."""
    if text is None and "SLURM_ARRAY_TASK_COUNT" in os.environ:
        task, first, step, count = (
            int(os.environ.get(f"SLURM_ARRAY_TASK_{key}", 1))
            for key in ("ID", "MIN", "STEP", "COUNT")
        )
        text = f"{(task - first) // step + 1}/{count}"
    found = re.fullmatch(r"(\d+)/(\d+)", text or "1/1")
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard: expected I/N with I from 1 to N, got {text}")
    return int(found[1]) - 1, int(found[2])


def _verdict(trial: Trial, out: Path) -> Path:
    return out / "trials" / f"{trial.name}.json"


def _attempt(trial: Trial, out: Path) -> str:
    folder = RunFolder(out / "trials" / trial.name)
    status, cause = "finished", ""
    try:
        result = run_plan(trial.plan, trial.backend, folder, folder.settings.exists(), quiet=True)
        if result.summary["status"] == "stopped":
            raise KeyboardInterrupt
    except DsboError as error:
        cause = str(error)
        status = (
            "refused"
            if isinstance(error, InputError)
            else "diverged"
            if " is not finite " in cause
            else "failed"
        )
    write_json(_verdict(trial, out), {"status": status, "cause": cause})
    return f"{status}: {cause}" if cause else status


def _outcome(trial: Trial, design: Design, out: Path) -> Outcome | None:
    if not (verdict := read_json(_verdict(trial, out))):
        return None
    result = Result(out / "trials" / trial.name)
    history, final = result.metrics, result.summary.get("metrics", {})
    for metric in (design.select, *([design.target.metric] if design.target else [])):
        if history and not any(metric in line for line in history):
            raise InputError(f"the runs have no metric '{metric}'; {suggest(metric, history[0])}")
    return Outcome(trial, verdict["status"], verdict["cause"], history, final)


def _conclude(design: Design, outcomes: Sequence[Outcome], out: Path) -> None:
    rows = best_rows(design, outcomes)
    table = readable(rows)
    _write_csv(out / "results.csv", rows)
    _write_csv(out / "trials.csv", trial_rows(design, outcomes))
    write_json(
        out / COMPARISON, {"design": design.model_dump(mode="json"), "table": table, "rows": rows}
    )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table))
    if design.target:
        print(f"Costs are medians until {design.target.metric} reaches {design.target.value:g}.")
    chosen = {row["trial"] for row in rows}
    finals = [outcome.final for outcome in outcomes if outcome.trial.name in chosen]
    if design.select.startswith("val_") and any(map(overfitted_validation, finals)):
        print(
            f"warning: {design.select} chose a candidate that overfits the validation rows; "
            "use select: holdout_loss",
            file=sys.stderr,
        )
    print(f"Wrote {out / 'results.csv'} and {write_report(out)}")
    if not any(outcome.history for outcome in outcomes):
        raise InputError(f"no trial ran: {outcomes[0].cause}")


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row if key != "histories"))
    write_atomically(
        path, to_csv(header, ([row.get(key, "") for key in header] for row in rows)).encode()
    )
