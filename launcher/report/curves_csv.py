"""Writes a comparison's curves.csv, from which users can draw figures of their own."""

from collections.abc import Sequence
from pathlib import Path

from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.files.spreadsheet_csv import to_csv
from launcher.report.comparison_file import ComparisonFile, MethodResultRecord


def write_curves_csv(path: Path, comparison: ComparisonFile) -> None:
    """Write a row for each evaluation of each finished seed of each method's best candidate."""
    all_seeds = list(dict.fromkeys(comparison["design"]["seeds"]))
    rows = []
    for result in comparison["rows"]:
        for seed, history in zip(_get_seeds(result, all_seeds), result["histories"], strict=True):
            labels = {"scenario": result["scenario"], "method": result["method"], "seed": seed}
            rows += [metrics | labels for metrics in history]
    names = [name for row in rows for name in row]
    header = list(dict.fromkeys(["scenario", "method", "seed", *names]))
    text = to_csv(header, ([row.get(name, "") for name in header] for row in rows))
    write_atomically(path, text.encode(errors="backslashreplace"))


def _get_seeds(result: MethodResultRecord, all_seeds: list[int]) -> Sequence[int | str]:
    """Return the seed of each history, or blanks if the seeds are neither stored nor evident."""
    if "seeds" in result:
        return result["seeds"]
    if len(result["histories"]) == len(all_seeds):
        return all_seeds
    return [""] * len(result["histories"])
