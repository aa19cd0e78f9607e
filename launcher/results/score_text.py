"""This module describes a model's scores, each beside what a trivial model would score."""

from collections.abc import Iterator

from dsbo_node.common.leading_scores import LEADING_SCORES, name_leading_scores
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.engine.evaluation.model_quality_warnings import (
    UNFITTED_SPLITS,
    compute_error_margin,
    find_leading_score,
)
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.terminal.formatting import (
    LabelledLine,
    format_metric,
    format_metric_with_error,
    format_name,
)
from launcher.terminal.metric_names import find_local_model_score

# These are the scored splits in the order in which they are shown.
SPLIT_DESCRIPTIONS = {
    "test": "test rows",
    "holdout": "held-out rows",
    "val": "validation rows, which x was fitted on",
}
_STANDARD_METRICS = (*LEADING_SCORES, "loss", "rows", "rows_withheld")
_CLASSIFICATION_SCORES = ("balanced_accuracy", "recall", "average_precision", "auc")
_POSITIVE_CLASS_SCORES = ("recall", "average_precision")
# A metric with one of these endings says how sure another is, and is shown as a part of that one.
_ERROR_SUFFIXES = ("_se", "_low", "_high")
# Under privacy, a score with a larger standard error is mostly noise, and is not worth quoting.
LARGEST_NOISED_ERROR = 0.05


def describe_scores(
    metrics: Metrics, positive_class: str | None, *, is_noised: bool = False
) -> Iterator[LabelledLine]:
    """Yield the main score of each split, the rows that were not scored, and any further scores.

    The split that has the leading score also gets the detailed scores of a classifier.
    """
    leading_name = find_leading_score(metrics) or ""
    for split, description in SPLIT_DESCRIPTIONS.items():
        for name in name_leading_scores(split):
            if name in metrics:
                score = _format_score(name, metrics, is_noised)
                yield format_name(name), f"{score} on {describe_rows(metrics, split, description)}"
        if leading_name.startswith(split) and f"{split}_trivial_accuracy" in metrics:
            yield from _describe_classification_scores(metrics, split, positive_class, is_noised)
    yield from _describe_withheld_rows(metrics)
    yield from _describe_further_scores(metrics)


def describe_fleet_scores(
    metrics: Metrics, positive_class: str | None, *, is_noised: bool = False
) -> Iterator[LabelledLine]:
    """Yield the score of the devices' own models, and under it the scores of their mean."""
    lines = describe_scores(metrics, positive_class, is_noised=is_noised)
    local_name = find_local_model_score(metrics)
    if not local_name:
        yield from lines
        return
    score = format_name(local_name.removeprefix("local_"))
    value = format_metric(local_name, metrics[local_name])
    yield "own models", f"{score} {value}, each on its device's rows"
    yield "mean model", "which no device holds:"
    for label, text in lines:
        if label != format_name(local_name):
            yield f"  {label}", text


def describe_rows(metrics: Metrics, split: str, description: str) -> str:
    """Put the number of a split's rows in front of its description, if the metrics have it."""
    if f"{split}_rows" in metrics:
        return f"{metrics[f'{split}_rows']:,} {description}"
    return description


def describe_swamped_score(name: str, metrics: Metrics) -> str | None:
    """Return the range to show in place of a noised score, if that is too unsure to be quoted."""
    if metrics.get(f"{name}_se", 0) <= LARGEST_NOISED_ERROR:
        return None
    margin = compute_error_margin(name, metrics)
    low, high = metrics[name] - margin, min(metrics[name] + margin, 1)
    if name.endswith("accuracy"):
        return f"hidden by noise (anywhere from {max(low, 0):.0%} to {high:.0%})"
    return f"hidden by noise (anywhere from {low:.2f} to {high:.2f})"


def _describe_classification_scores(
    metrics: Metrics, split: str, positive_class: str | None, is_noised: bool
) -> Iterator[LabelledLine]:
    for score in _CLASSIFICATION_SCORES:
        name = f"{split}_{score}"
        if name not in metrics:
            continue
        text = _format_score(name, metrics, is_noised)
        if positive_class and score in _POSITIVE_CLASS_SCORES:
            text += f" for '{positive_class}'"
        yield f"  {format_name(score)}", text


def _describe_withheld_rows(metrics: Metrics) -> Iterator[LabelledLine]:
    counts = []
    for split, description in SPLIT_DESCRIPTIONS.items():
        name = f"{split}_rows_withheld"
        if name in metrics:
            first_word = description.split()[0]
            counts.append(f"{metrics[name]:,} {first_word}")
    if counts:
        yield "rows left out", f"{', '.join(counts)}; a site sends no scores of under {MIN_ROWS}"


def _describe_further_scores(metrics: Metrics) -> Iterator[LabelledLine]:
    """Yield a user's own scores, and those of the agents' own models and of suspected labels."""
    built_in: tuple[str, ...] = _STANDARD_METRICS
    # Only the built-in scoring of classes gives a trivial accuracy. Without one, a score such as
    # `auc` comes from a user's problem.
    if any(metrics.get(f"{split}_trivial_accuracy") for split in SPLIT_DESCRIPTIONS):
        built_in += _CLASSIFICATION_SCORES
    for name, value in metrics.items():
        split, _, score = name.partition("_")
        if split in SPLIT_DESCRIPTIONS:
            if score.endswith(_ERROR_SUFFIXES):
                score = score.rpartition("_")[0]
            is_further = score.removeprefix("trivial_") not in built_in
        else:
            is_further = name.startswith(("local_test_", "own_test_", "suspect_"))
        if is_further:
            yield format_name(name), format_metric(name, value)


def _format_score(name: str, metrics: Metrics, is_noised: bool) -> str:
    """Format a score with its error, and with that of a model which always gives the same answer.

    The validation rows get the trivial score only if there are no better rows to judge by.
    """
    if is_noised and (swamped := describe_swamped_score(name, metrics)):
        return swamped
    text = format_metric_with_error(name, metrics)
    if f"{name}_low" in metrics and f"{name}_high" in metrics:
        text += f" (95% interval: {metrics[f'{name}_low']:.3f} to {metrics[f'{name}_high']:.3f})"
    trivial_score = metrics.get(name.replace("_", "_trivial_", 1))
    if trivial_score is None:
        return text
    validation_leads = (find_leading_score(metrics) or "").startswith("val")
    if name.startswith(UNFITTED_SPLITS) or validation_leads:
        return f"{text} (trivial: {format_metric(name, trivial_score)})"
    return text
