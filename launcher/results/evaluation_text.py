"""This module puts an evaluation's results into words, alike for the terminal and the report."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.summaries.paired_losses import Verdict
from launcher.evaluation.summary_file import (
    DifferenceRecord,
    EvaluationScores,
    ModelRecord,
)
from launcher.results.headline import judge_leading_score
from launcher.terminal.formatting import (
    LabelledLine,
    escape_unprintable,
    format_count,
    format_number,
)

LINE_WIDTH = 100

# The table shows these metrics in this order, under these labels.
_LABELS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "concordance": "concordance",
    "r2": "R²",
    "deviance_explained": "deviance explained",
    "log_loss": "log loss",
    "brier_score": "Brier score",
    "poisson_deviance": "Poisson deviance",
    "rmse": "RMSE",
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "recall": "recall",
    "specificity": "specificity",
    "precision": "precision",
    "f1": "F1",
    "macro_f1": "macro F1",
    "average_precision": "average precision",
}
_PERCENTAGES = ("accuracy", "balanced_accuracy", "recall", "specificity", "precision")
_OF_POSITIVE_CLASS = ("recall", "specificity", "precision", "f1", "average_precision")


def describe_evaluation_summary(summary: Mapping[str, Any], path: Path) -> str:
    """Return the text that the terminal shows when an evaluation has ended."""
    if summary.get("status") != "finished":
        return describe_unfinished_evaluation(summary)
    scores = cast(EvaluationScores, summary)
    sentences = [describe_scored_rows(scores), *list_conclusions(scores)]
    notes = [*list_remarks(scores), ("results in", str(path))]
    paragraphs = [
        [textwrap.fill(escape_unprintable(each), LINE_WIDTH) for each in sentences],
        _align(build_score_table(scores)),
        _align(notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def describe_unfinished_evaluation(summary: Mapping[str, Any]) -> str:
    ending = {"failed": "has failed", "stopped": "was stopped"}.get(summary.get("status", ""))
    return f"The evaluation {ending or 'has not ended'}, so it has no scores."


def describe_scored_rows(scores: EvaluationScores) -> str:
    """Say which rows were scored. They are called new only if they are new to every model."""
    rows = format_count(scores["rows"]["scored"], "row")
    target = f" of '{scores['target']}'" if scores["target"] else ""
    text = f"Scored {rows}{target} at {format_count(scores['sites'], 'site')}"
    if events := scores["models"][0]["metrics"].get("test_events"):
        text += f", with {format_count(int(events), 'event')}"
    return f"{text}."


def list_conclusions(scores: EvaluationScores) -> Iterator[str]:
    """Yield how good the only model is, or which of two is better."""
    models = scores["models"]
    seen = [model for model in models if model["fitted_rows"] or model["possibly_fitted_rows"]]
    for model in seen:
        yield _describe_seen_rows(model)
    if "comparison" in scores:
        yield _describe_verdict(scores)
    elif not seen and (judgement := judge_leading_score(models[0]["metrics"])):
        yield judgement


def build_score_table(scores: EvaluationScores) -> list[list[str]]:
    """Return a header, and a row for each metric with each model's value and their difference."""
    models = scores["models"]
    comparison = scores.get("comparison")
    table = [["", *(model["name"] for model in models), "trivial"]]
    if comparison:
        table[0].insert(-1, "difference (95% interval)")
    positive_classes = {(model["classes"] or [""])[-1] for model in models}
    for metric, label in _LABELS.items():
        name = f"test_{metric}"
        if not any(name in model["metrics"] for model in models):
            continue
        if metric in _OF_POSITIVE_CLASS and len(positive_classes) > 1:
            continue  # The models' values are of different classes.
        row = [label, *(_format_score(metric, model["metrics"]) for model in models)]
        if comparison:
            difference = comparison["differences"].get(name)
            row.append(_format_difference(metric, difference) if difference else "")
        trivial = models[0]["metrics"].get(f"test_trivial_{metric}")
        table.append([*row, "" if trivial is None else _format_value(metric, trivial)])
    return table


def list_remarks(scores: EvaluationScores) -> Iterator[LabelledLine]:
    """Yield what a reader must know of the table, and which rows it leaves out."""
    models, rows = scores["models"], scores["rows"]
    if rows["groups"] < rows["scored"]:
        yield "±", f"one standard error, which counts each of the {rows['groups']:,} groups once"
    else:
        yield "±", "one standard error"
    yield "trivial", "the score of one answer for all rows, which ignores the columns"
    if "comparison" in scores:
        yield "difference", f"{_quote(models[1])} minus {_quote(models[0])}, row by row"
    classes = {tuple(model["classes"] or ()) for model in models}
    if len(classes) == 1 and len(names := classes.pop()) == 2:
        yield "positive class", f"'{names[1]}', predicted where its probability is over 50%"
    for model in models:
        metrics = model["metrics"]
        if "test_auc_low" in metrics:
            interval = f"{metrics['test_auc_low']:.3f} to {metrics['test_auc_high']:.3f}"
            yield "AUC", f"of {_quote(model)}: from {interval} (95% interval)"
    for model in models:
        if "sites_with_effects" in model:
            yield "site effects", _describe_site_effects(model, scores["sites"])
    if any(model["was_private"] for model in models):
        yield "privacy", "these scores are exact, and the training's guarantee does not cover them"
    reasons = {
        "that a model has used in training": rows["fitted_left_out"],
        "whose target is missing or far out of range": rows["unlabelled"],
        f"at sites with fewer than {MIN_ROWS}, which send no scores": rows["withheld"],
    }
    for reason, count in reasons.items():
        if count:
            yield "left out", f"{format_count(count, 'row')} {reason}"


def _quote(model: ModelRecord) -> str:
    """Quote a model's name, since a folder may be called such as "out" or "better"."""
    return f"'{model['name']}'"


def _describe_seen_rows(model: ModelRecord) -> str:
    if model["possibly_fitted_rows"] > model["fitted_rows"]:
        count = model["possibly_fitted_rows"]
        return f"{_quote(model)} may have been fitted on {count:,} of them, which would flatter it."
    return f"{_quote(model)} was fitted on {model['fitted_rows']:,} of them, which flatters it."


def _describe_verdict(scores: EvaluationScores) -> str:
    comparison = scores["comparison"]
    first, second = (_quote(model) for model in scores["models"])
    if comparison["verdict"] is None:
        return "So these rows cannot tell which model is better."
    label = _LABELS[comparison["loss"].removeprefix("test_")]
    found = comparison["differences"][comparison["loss"]]
    if comparison["verdict"] == Verdict.NEGLIGIBLE:
        return f"{first} and {second} have the same {label} on every row."
    if comparison["verdict"] == Verdict.UNCLEAR:
        return (
            f"These rows cannot tell whether {first} or {second} is better: the difference in "
            f"{label} may be chance."
        )
    better, worse = (second, first) if comparison["verdict"] == Verdict.BETTER else (first, second)
    low, high = sorted([abs(found["low"]), abs(found["high"])])
    return (
        f"{better} is better than {worse}: its {label} is lower by "
        f"{format_number(abs(found['difference']))} (95% interval: {format_number(low)} to "
        f"{format_number(high)})."
    )


def _describe_site_effects(model: ModelRecord, sites: int) -> str:
    count = model["sites_with_effects"]
    if count == sites:
        return f"{_quote(model)} has used each site's own effects"
    if not count:
        return f"{_quote(model)} has used only its shared part, as at a new site"
    return (
        f"{_quote(model)} has them for {count:,} of {sites:,} sites; the rest get its shared part"
    )


def _format_score(metric: str, metrics: Mapping[str, float]) -> str:
    if f"test_{metric}" not in metrics:
        return ""
    text = _format_value(metric, metrics[f"test_{metric}"])
    error = metrics.get(f"test_{metric}_se")
    if error is None:
        return text
    if metric in _PERCENTAGES:
        return f"{text} ± {100 * error:.2f}"
    return f"{text} ± {format_number(error, 2)}"


def _format_value(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric in _PERCENTAGES else format_number(value, 4)


def _format_difference(metric: str, found: DifferenceRecord) -> str:
    def format_change(value: float) -> str:
        text = f"{100 * value + 0.0:.2f}" if metric in _PERCENTAGES else format_number(value, 2)
        return f"+{text}" if value > 0 else text

    text = format_change(found["difference"])
    if "low" in found:
        text += f" ({format_change(found['low'])} to {format_change(found['high'])})"
    return text


def _align(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]
