"""This module says in plain sentences what a model predicts, from what, and how well.

They come first in the terminal's summary and in the report, before any list of scores.
"""

from dsbo_node.config.data import TableData
from dsbo_node.engine.evaluation.model_quality_warnings import (
    MIN_GAIN,
    TRIVIAL_ANSWERS,
    UNFITTED_SPLITS,
    compute_error_margin,
    find_leading_score,
)
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.results.score_text import (
    SPLIT_DESCRIPTIONS,
    describe_range,
    describe_rows,
    describe_swamped_score,
)
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import format_count, format_name, format_number
from launcher.terminal.metric_names import find_local_model_score
from launcher.terminal.run_descriptions import describe_sites, describe_subject

# A leading score with a larger standard error is too unsure to be quoted without its range.
LARGEST_STEADY_ERROR = 0.02


def describe_task(summary: SummaryFile, plan: Plan) -> str:
    """Say what is predicted, and from how many columns, rows and sites, as far as that is known."""
    verb = "The model predicts" if isinstance(plan.run.data, TableData) else "This is a model of"
    text = f"{verb} {describe_subject(plan)}"
    if "columns" in summary:
        text += f" from {format_count(summary['columns'], 'column')}"
    if "rows" not in summary:
        return f"{text}."
    rows = format_count(sum(summary["rows"].values()), "row")
    return f"{text}. It has learned from {rows} at {describe_sites(plan)}."


def judge_run(summary: SummaryFile, metrics: Metrics, plan: Plan) -> str | None:
    """Say how good a run's model is. In a fleet, that is each device's own model."""
    if summary.get("status") == "failed":
        return "The run failed, so these scores are of an unfinished model."
    local_name = find_local_model_score(metrics) if plan.graph.fleet.has_profiles else None
    if not local_name:
        return judge_leading_score(metrics, is_noised=bool(plan.run.privacy))
    label = format_name(local_name.removeprefix("local_test_"))
    score = _format_score(local_name, metrics[local_name])
    return f"The devices' own models have {label} {score} on test rows."


def judge_leading_score(
    metrics: Metrics, *, is_noised: bool = False, name: str | None = None
) -> str | None:
    """Say how well a model does, and whether that clearly beats the trivial prediction.

    It goes by the leading score, unless `name` gives that score on another split.
    """
    name = name or find_leading_score(metrics)
    if not name:
        return None
    split, _, score = name.partition("_")
    label = "share of deviance explained" if score == "deviance_explained" else format_name(score)
    rows = _describe_scored_rows(metrics, split)
    if is_noised and (swamped := describe_swamped_score(name, metrics)):
        return f"On {rows}, its {label} is {swamped}."
    value = _format_score(name, metrics[name])
    if metrics.get(f"{name}_se", 0) > LARGEST_STEADY_ERROR:
        value += f" (likely {describe_range(name, metrics)})"
    sentences = [
        f"Its {label} is {value} on {rows}.",
        _compare_with_trivial(name, metrics),
        _explain_score(name, metrics),
    ]
    return " ".join(filter(None, sentences))


def _describe_scored_rows(metrics: Metrics, split: str) -> str:
    if split in UNFITTED_SPLITS:
        description = f"{SPLIT_DESCRIPTIONS[split]} that it was not fitted on"
    else:
        kind = "validation" if split == "val" else "training"
        description = f"{kind} rows, which it has learned from and which flatter it"
    return describe_rows(metrics, split, description)


def _compare_with_trivial(name: str, metrics: Metrics) -> str | None:
    split, _, score = name.partition("_")
    if f"{name}_se" not in metrics:  # A user's own score has nothing to be compared with.
        return None
    if metrics.get(f"{split}_trivial_balanced_accuracy") == 1:
        return "These rows are all of one class, so that says little."
    trivial = metrics.get(f"{split}_trivial_{score}", 0)
    answer = (
        f"{TRIVIAL_ANSWERS[score]}, which gets {_format_score(name, trivial) if trivial else 0}"
    )
    margin = max(compute_error_margin(name, metrics), 0 if score == "accuracy" else MIN_GAIN)
    gain = metrics[name] - trivial
    if gain > margin:
        return f"That is clearly better than {answer}."
    text = f"That is {'worse' if gain < -margin else 'not clearly better'} than {answer}."
    return text + _describe_gain_on_rare_classes(metrics, split)


def _describe_gain_on_rare_classes(metrics: Metrics, split: str) -> str:
    """Say if a classifier has learnt something that its accuracy hides, as with a rare class."""
    balanced, auc = f"{split}_balanced_accuracy", f"{split}_auc"
    if f"{auc}_se" in metrics and metrics[auc] - 0.5 > compute_error_margin(auc, metrics):
        return (
            f" But it ranks the rows better than chance, with an AUC of {metrics[auc]:.2f} against "
            "0.5, so another threshold may serve."
        )
    if balanced in metrics:
        chance = metrics[f"{split}_trivial_balanced_accuracy"]
        if metrics[balanced] - chance > compute_error_margin(balanced, metrics):
            return (
                f" But if each class counts alike, it gets {metrics[balanced]:.1%} against "
                f"{chance:.1%}."
            )
    return ""


def _explain_score(name: str, metrics: Metrics) -> str | None:
    """Say what a score means for single rows."""
    split, _, score = name.partition("_")
    if score == "concordance":
        return f"Of two rows, it tells which has the event sooner {metrics[name]:.0%} of the time."
    if f"{split}_mae" in metrics:
        return f"On average, a prediction is off by {format_number(metrics[f'{split}_mae'])}."
    return None


def _format_score(name: str, value: float) -> str:
    return f"{value:.1%}" if name.endswith("accuracy") else f"{value:.3f}"
