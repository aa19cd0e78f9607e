"""This module formats a comparison's results as the table that the terminal and the report show."""

from collections.abc import Sequence

from launcher.compare.method_results import TOTAL_COSTS, MethodResult
from launcher.terminal.formatting import (
    format_bytes,
    format_duration,
    format_metric,
    format_name,
    format_plus_minus,
)

_COST_TITLES = {
    "seconds": "time",
    "simulated_seconds": "simulated",
    "round": "rounds",
    "oracle_calls": "oracle calls",
    "bytes_sent": "bytes",
}


def build_result_table(results: Sequence[MethodResult], with_totals: bool) -> list[list[str]]:
    """Return a header and a row for each result. A column without any text is left out."""
    columns = {
        "scenario": [result.first_trial.scenario for result in results],
        "method": [result.first_trial.method for result in results],
        "settings": [result.first_trial.describe_candidate() for result in results],
        "tried": [str(result.candidate_count) for result in results],
        "reached": [_format_reached(result) for result in results],
    }
    for cost, title in _COST_TITLES.items():
        columns[title] = [_format_cost_to_target(result, cost) for result in results]
    if with_totals:
        for column in TOTAL_COSTS:
            title = format_name(column.removesuffix("_sent"))
            columns[title] = [_format_total_cost(result, column) for result in results]
    for name in dict.fromkeys(name for result in results for name in result.scores):
        columns[format_name(name)] = [_format_score(result, name) for result in results]
    columns["edge of grid"] = [result.grid_advice for result in results]
    columns["status"] = ["" if result.status == "finished" else result.status for result in results]

    shown = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(row) for row in zip(*shown, strict=True)]


def align_columns(table: list[list[str]]) -> str:
    """Return the table as lines of text, with each column padded to its widest cell."""
    widths = [max(len(cell) for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _format_reached(result: MethodResult) -> str:
    return result.cost_to_target.reached if result.cost_to_target else ""


def _format_cost_to_target(result: MethodResult, cost: str) -> str:
    amount = result.cost_to_target.medians.get(cost) if result.cost_to_target else None
    return _format_cost(cost, amount) if amount else ""


def _format_total_cost(result: MethodResult, column: str) -> str:
    totals = result.total_costs
    return _format_cost(TOTAL_COSTS[column], totals[column]) if totals else ""


def _format_cost(cost: str, amount: float) -> str:
    if cost.endswith("seconds"):
        return format_duration(amount)
    if cost == "bytes_sent":
        return format_bytes(amount)
    return f"{amount:,.0f}"


def _format_score(result: MethodResult, name: str) -> str:
    if name not in result.scores:
        return ""
    score = result.scores[name]
    if score.deviation:
        return format_plus_minus(name, score.mean, score.deviation)
    return format_metric(name, score.mean)
