"""This module upgrades a stored `comparison.json`, from which a comparison's report is made."""

from typing import Any


def upgrade_comparison(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record with its warnings and unfinished trials, and each history's seed and score.

    Earlier releases stored none of these. A row's seeds are evident only if all of them have
    finished, and are blank otherwise. A history's last score stands for that of the kept model,
    shifted so that the seeds have the stored mean.
    """
    all_seeds = list(dict.fromkeys(stored["design"]["seeds"]))
    rows = []
    for row in stored["rows"]:
        finished = len(row["histories"])
        seeds = all_seeds if finished == len(all_seeds) else [""] * finished
        scores = _recover_scores(row, stored["design"]["select"])
        rows.append({"seeds": seeds, "selecting_scores": scores} | row)
    return {"warnings": [], "unfinished_trials": []} | stored | {"rows": rows}


def _recover_scores(row: dict[str, Any], metric: str) -> list[float]:
    if metric not in row:
        return []
    last = [history[-1].get(metric, row[metric]) for history in row["histories"] if history]
    return [value - sum(last) / len(last) + row[metric] for value in last]
