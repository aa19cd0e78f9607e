"""This module upgrades a stored `comparison.json`, from which a comparison's report is made."""

from typing import Any


def upgrade_comparison(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record with its warnings, and with the seed of each history.

    Earlier releases stored neither. A row's seeds are evident only if all of them have finished,
    and are blank otherwise.
    """
    all_seeds = list(dict.fromkeys(stored["design"]["seeds"]))
    rows = []
    for row in stored["rows"]:
        finished = len(row["histories"])
        seeds = all_seeds if finished == len(all_seeds) else [""] * finished
        rows.append({"seeds": seeds} | row)
    return {"warnings": []} | stored | {"rows": rows}
