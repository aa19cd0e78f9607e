"""This module puts a cross-validation into words and a table, for the terminal and the report."""

from dsbo_node.common.leading_scores import LEADING_SCORES
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.results.summary_file import CrossValidationRecord
from launcher.terminal.formatting import (
    format_count,
    format_metric,
    format_metric_with_error,
    format_name,
)

_SHOWN_SCORES = (*LEADING_SCORES, "auc", "rmse", "poisson_deviance")
_MOST_SHOWN_SCORES = 3
_NO_SCORE = "-"


def describe_cross_validation(record: CrossValidationRecord) -> str:
    """Return the text that the terminal shows when the last fold has ended."""
    table = tabulate_folds(record)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in table]
    lines += [f"  {remark}" for remark in list_remarks(record)]
    return "\n".join([f"{describe_folds(record)}:", *lines])


def list_remarks(record: CrossValidationRecord) -> list[str]:
    """Return the sentences without which the table could surprise its reader."""
    if record["by"] == "sites":
        return ["These are single sites' scores, and every site's copy of the summary has them."]
    if all(fold["metrics"].get("test_rows") for fold in record["folds"]):
        return []
    lacking = "rows or different times" if record["by"] == "time" else "rows"
    return [f"The sites have too few {lacking} to fill so many folds; ask for fewer."]


def describe_folds(record: CrossValidationRecord) -> str:
    """Say how the rows were divided."""
    count = len(record["folds"])
    if record["by"] == "sites":
        return f"Cross-validated by leaving out each of {count} sites"
    if record["by"] == "time":
        return f"Cross-validated on {count} periods, each predicted from the rows before it"
    return f"Cross-validated in {format_count(count, 'fold')}"


def list_shown_scores(metrics: Metrics) -> list[str]:
    """Return the names of the task's usual scores, or else of the problem's own."""
    usual = [name for score in _SHOWN_SCORES if (name := f"test_{score}") in metrics]
    own = [name for name in metrics if f"{name}_se" in metrics]
    return (usual or own)[:_MOST_SHOWN_SCORES]


def tabulate_folds(record: CrossValidationRecord) -> list[list[str]]:
    """Return a header, a row for each fold, and then the pooled scores and what they are worth."""
    pooled = record["metrics"]
    names = list_shown_scores(pooled)

    def list_scores(metrics: Metrics) -> list[str]:
        scores = (
            format_metric_with_error(name, metrics) if name in metrics else _NO_SCORE
            for name in names
        )
        return [f"{metrics.get('test_rows', 0):,}", *scores]

    first = "left out" if record["by"] == "sites" else "fold"
    table = [[first, "rows", *(format_name(name.removeprefix("test_")) for name in names)]]
    for fold in record["folds"]:
        table.append([fold.get("site", str(fold["fold"])), *list_scores(fold["metrics"])])
    table.append(["pooled", *list_scores(pooled)])
    table.append(["95% interval", "", *(format_interval(name, pooled) for name in names)])
    return table


def format_interval(name: str, metrics: Metrics) -> str:
    """Format the 95% interval of a pooled score."""
    if f"{name}_low" not in metrics:
        return _NO_SCORE
    return " to ".join(format_metric(name, metrics[f"{name}_{end}"]) for end in ("low", "high"))
