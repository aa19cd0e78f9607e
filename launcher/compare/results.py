"""From trials' run directories to one row for each scenario and method."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import mean, median, stdev
from typing import Any

from dsbo_node.history import Metrics
from launcher import formatting
from launcher.compare.design import Design, Trial, sign_of
from launcher.compare.edges import edges_of

Row = dict[str, Any]
COSTS = ("seconds", "simulated_seconds", "round", "oracle_calls", "bytes_sent")
_TOTALS = {
    "total_rounds": "round",
    "total_oracle_calls": "oracle_calls",
    "total_bytes_sent": "bytes_sent",
}
_SCORES = (
    "val_loss",
    "holdout_accuracy",
    "holdout_r2",
    "test_accuracy",
    "test_r2",
    "local_test_accuracy",
    "true_hypergradient_norm",
)


@dataclass(frozen=True)
class Outcome:
    """How one trial has ended."""

    trial: Trial
    status: str  # finished, diverged, failed or refused
    cause: str
    history: list[Metrics]
    final: Metrics  # of the model that the run kept


def trial_rows(design: Design, outcomes: Sequence[Outcome]) -> list[Row]:
    return [
        {"scenario": o.trial.scenario, "method": o.trial.method, "settings": _settings(o.trial)}
        | {"seed": o.trial.seed, "status": o.status, "folder": f"trials/{o.trial.name}"}
        | ({name: o.final[name] for name in _scores(design, o)} if o.status == "finished" else {})
        | {"cause": o.cause}
        | _totals([o] if o.history else [])
        for o in outcomes
    ]


def best_rows(design: Design, outcomes: Sequence[Outcome]) -> list[Row]:
    rows = []
    for _, own in groupby(outcomes, lambda o: (o.trial.scenario, o.trial.method)):
        candidates = [list(seeds) for _, seeds in groupby(own, lambda o: json.dumps(o.trial.tuned))]
        best = max(candidates, key=lambda seeds: _merit(design, seeds))
        first, finished = best[0].trial, [o for o in best if o.status == "finished"]
        row: Row = {
            "scenario": first.scenario,
            "method": first.method,
            "settings": _settings(first),
        }
        row |= {"tried": len(candidates), "status": _status(best), "trial": first.name}
        if design.target and finished:
            row |= _costs(design.target.metric, design.target.value, best)
        for name in _scores(design, finished[0]) if finished else ():
            finals = [o.final[name] for o in finished if name in o.final]
            row |= {name: mean(finals), f"{name}_sd": stdev(finals) if len(finals) > 1 else 0.0}
        edges = edges_of(first, [seeds[0].trial for seeds in candidates]) if finished else {}
        row |= _totals(finished) | {
            "edge": "; ".join(f"{key}: try {way}" for key, way in edges.items()),
            "cause": next((o.cause for o in best if o.cause), ""),
            "was_refused": any(o.status == "refused" for o in best),
            "seeds": [o.trial.seed for o in finished],
            "histories": [o.history for o in finished],
        }
        rows.append(row)
    return rows


def _totals(seeds: list[Outcome]) -> Row:
    """What whole runs have spent, as the mean over the seeds."""
    ends = [o.history[-1] for o in seeds if o.history]
    return {key: round(mean(end[cost] for end in ends)) for key, cost in _TOTALS.items() if ends}


def without_curves(row: Row) -> Row:
    return {
        key: value for key, value in row.items() if key not in ("was_refused", "seeds", "histories")
    }


def _merit(design: Design, seeds: list[Outcome]) -> tuple[int, float]:
    finals = [
        o.final[design.select] for o in seeds if o.status == "finished" and design.select in o.final
    ]
    return len(finals), sign_of(design.select) * mean(finals or [0])


def _status(seeds: list[Outcome]) -> str:
    wrong = [o for o in seeds if o.status != "finished"]
    return f"{wrong[0].status} in {len(wrong)} of {len(seeds)}" if wrong else "finished"


def _costs(metric: str, target: float, seeds: list[Outcome]) -> Row:
    """Medians over all seeds, where one that misses the target counts as infinite."""
    sign = sign_of(metric)
    hits = [
        next((m for m in o.history if metric in m and sign * (m[metric] - target) >= 0), {})
        for o in seeds
    ]
    medians = {name: median(hit.get(name, math.inf) for hit in hits) for name in COSTS}
    reached = {"reached": f"{sum(map(bool, hits))} of {len(hits)}"}
    return reached | {
        f"{name}_to_target": cost for name, cost in medians.items() if cost < math.inf
    }


def _scores(design: Design, outcome: Outcome) -> list[str]:
    return [name for name in dict.fromkeys([design.select, *_SCORES]) if name in outcome.final]


def _settings(trial: Trial) -> str:
    tuned = [f"{key.removeprefix('params.')}={value}" for key, value in trial.tuned.items()]
    return " ".join(
        [*tuned, *([f"automatic: {', '.join(trial.automatic)}"] if trial.automatic else [])]
    )


def readable(rows: Sequence[Row], with_totals: bool = False) -> list[list[str]]:
    """A header and rows of text, without the columns that say nothing."""
    count = "{:,.0f}".format
    costs = {
        "seconds": formatting.duration,
        "simulated_seconds": formatting.duration,
        "round": count,
        "oracle_calls": count,
        "bytes_sent": formatting.size,
    }
    columns = {
        key: [str(row.get(key, "")) for row in rows]
        for key in ("scenario", "method", "settings", "tried", "reached")
    }
    for (name, spell), title in zip(
        costs.items(), ("time", "simulated", "rounds", "oracle calls", "bytes"), strict=True
    ):
        columns[title] = [
            spell(cost) if (cost := row.get(f"{name}_to_target")) else "" for row in rows
        ]
    for key, cost in _TOTALS.items() if with_totals else ():
        columns[key.removesuffix("_sent").replace("_", " ")] = [
            costs[cost](row[key]) if key in row else "" for row in rows
        ]
    for name in dict.fromkeys(key for row in rows for key in row if f"{key}_sd" in row):
        columns[name.replace("_", " ")] = [_with_spread(name, row) for row in rows]
    columns["edge of grid"] = [row["edge"] for row in rows]
    columns["status"] = ["" if row["status"] == "finished" else row["status"] for row in rows]
    return [
        list(line)
        for line in zip(
            *([title, *cells] for title, cells in columns.items() if any(cells)), strict=True
        )
    ]


def _with_spread(name: str, row: Row) -> str:
    if name not in row:
        return ""
    spread = row[f"{name}_sd"]
    shown = f"{100 * spread:.2f}" if name.endswith("accuracy") else f"{spread:.2g}"
    return formatting.metric(name, row[name]) + (f" ± {shown}" if spread else "")
