"""This module describes a model's scores, each beside what a trivial model would score."""

import math
from collections.abc import Iterator, Sequence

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
    "val": "validation rows, which guided the tuning",
}
_STANDARD_METRICS = (*LEADING_SCORES, "loss", "rows", "rows_withheld")
# These are listed under each leading score.
_DETAILED_SCORES = {
    "accuracy": ("balanced_accuracy", "recall", "average_precision", "auc"),
    "r2": ("rmse", "mae"),
    "deviance_explained": ("poisson_deviance",),
    "concordance": ("events",),
}
_POSITIVE_CLASS_SCORES = ("recall", "average_precision")
# A metric with one of these endings says how sure another is, and is shown as a part of that one.
_ERROR_SUFFIXES = ("_se", "_low", "_high")
# Under privacy, a score with a larger standard error is mostly noise, and is not worth quoting.
LARGEST_NOISED_ERROR = 0.05
# If the sites' own copies of a model score further from their mean, both scores are shown.
LARGEST_GAP_TO_OWN_MODELS = 0.005
OWN_MODELS_LABEL = "own models"


def describe_scores(
    metrics: Metrics, positive_class: str | None, *, is_noised: bool = False
) -> Iterator[LabelledLine]:
    """Yield the main score of each split, the rows that were not scored, and any further scores.

    The split that has the leading score also gets the detailed scores.
    """
    leading_name = find_leading_score(metrics) or ""
    # Only the built-in scoring gives a standard error. Without one, a score such as `auc` comes
    # from a user's problem.
    is_built_in = f"{leading_name}_se" in metrics
    details = _DETAILED_SCORES[leading_name.partition("_")[2]] if is_built_in else ()
    for split, description in SPLIT_DESCRIPTIONS.items():
        for name in name_leading_scores(split):
            if name in metrics:
                score = _format_score(name, metrics, is_noised)
                yield format_name(name), f"{score} on {describe_rows(metrics, split, description)}"
        if leading_name.startswith(split):
            names = [f"{split}_{score}" for score in details]
            if is_noised and describe_swamped_score(leading_name, metrics):
                # A score without a standard error would be quoted as if it had escaped the noise.
                names = [name for name in names if f"{name}_se" in metrics]
            yield from _describe_details(metrics, names, positive_class, is_noised)
    yield from _describe_own_models(metrics)
    yield from _describe_withheld_rows(metrics)
    yield from _describe_further_scores(metrics, built_in=(*_STANDARD_METRICS, *details))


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
    yield OWN_MODELS_LABEL, f"{score} {value}, each on its device's rows"
    yield "mean model", "which no device holds:"
    for label, text in lines:
        if label != OWN_MODELS_LABEL:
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
    return f"hidden by noise (anywhere from {describe_range(name, metrics)})"


def describe_range(name: str, metrics: Metrics) -> str:
    """Give the range that a score's standard error leaves open, as in "70% to 100%"."""
    margin = compute_error_margin(name, metrics)
    low, high = metrics[name] - margin, min(metrics[name] + margin, 1)
    if name.endswith("accuracy"):
        return f"{max(low, 0):.0%} to {high:.0%}"
    return f"{low:.2f} to {high:.2f}"


def _describe_details(
    metrics: Metrics, names: Sequence[str], positive_class: str | None, is_noised: bool
) -> Iterator[LabelledLine]:
    for name in names:
        if name not in metrics:
            continue
        score = name.partition("_")[2]
        text = _format_score(name, metrics, is_noised)
        if positive_class and score in _POSITIVE_CLASS_SCORES:
            text += f" for '{positive_class}'"
        yield f"  {format_name(score)}", text


def _describe_own_models(metrics: Metrics) -> Iterator[LabelledLine]:
    """Yield the score of the sites' own models, if that of their mean does not speak for them."""
    name = find_local_model_score(metrics)
    if not name:
        return
    of_mean = metrics.get(name.removeprefix("local_"), math.inf)
    if abs(metrics[name] - of_mean) <= LARGEST_GAP_TO_OWN_MODELS:
        return
    text = f"{format_name(name.removeprefix('local_'))} {format_metric(name, metrics[name])}"
    weighted = metrics["own_test_accuracy" if "own_test_accuracy" in metrics else name]
    if abs(weighted - metrics[name]) > LARGEST_GAP_TO_OWN_MODELS:
        text += f", or {format_metric(name, weighted)} in each one's own mix of classes"
    yield OWN_MODELS_LABEL, text


def _describe_withheld_rows(metrics: Metrics) -> Iterator[LabelledLine]:
    counts = []
    for split, description in SPLIT_DESCRIPTIONS.items():
        name = f"{split}_rows_withheld"
        if name in metrics:
            first_word = description.split()[0]
            counts.append(f"{metrics[name]:,} {first_word}")
    if counts:
        yield "rows left out", f"{', '.join(counts)}; a site sends no scores of under {MIN_ROWS}"


def _describe_further_scores(metrics: Metrics, built_in: Sequence[str]) -> Iterator[LabelledLine]:
    """Yield a user's own scores, and those of suspected labels."""
    for name, value in metrics.items():
        split, _, score = name.partition("_")
        if split in SPLIT_DESCRIPTIONS:
            if score.endswith(_ERROR_SUFFIXES):
                score = score.rpartition("_")[0]
            is_further = score.removeprefix("trivial_") not in built_in
        else:
            is_further = name.startswith("suspect_")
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
