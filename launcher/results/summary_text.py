"""This module puts a run's summary into words: first how good the model is, and then what it cost.

The terminal, a notebook and the report all show these lines.
"""

import html
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, cast

from dsbo_node.common.errors import join_limited
from dsbo_node.engine.evaluation.model_quality_warnings import (
    compute_error_margin,
    has_reached_target,
)
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.results.evaluation_text import describe_evaluation_summary
from launcher.results.headline import describe_task, judge_leading_score, judge_run
from launcher.results.membership_text import describe_membership
from launcher.results.model_text import describe_fitted_model, name_important_terms
from launcher.results.score_text import describe_fleet_scores, describe_scores
from launcher.results.summary_file import PrivacySpentRecord, SummaryFile
from launcher.terminal.formatting import (
    LabelledLine,
    align_lines,
    format_bytes,
    format_count,
    format_duration,
    format_epsilon,
    format_metric,
    format_metric_with_error,
    format_name,
    format_number,
)
from launcher.terminal.metric_names import CONVERGENCE_METRICS, OWN_MODEL_PREFIXES
from launcher.terminal.run_descriptions import describe_plan, describe_step_sizes

MAX_LISTED_SOURCES = 12
SENTENCE_WIDTH = 100  # Running text is wrapped at so many characters.


class ResultLike(Protocol):
    """This is the part of `dsbo.Result` that a summary's text is made from."""

    @property
    def path(self) -> Path: ...

    @property
    def summary(self) -> dict[str, Any]: ...

    @property
    def metrics(self) -> list[Metrics]: ...


def describe_result(result: ResultLike, plan: Plan) -> str:
    """Return the text that the terminal shows when a run has ended."""
    if plan.is_evaluation:
        return describe_evaluation_summary(result.summary, result.path)
    summary = cast(SummaryFile, result.summary)
    verdict = judge_run(summary, get_final_metrics(summary, result.metrics), plan)
    findings = [
        *describe_model_quality(summary, result.metrics, plan, summary.get("privacy")),
        *describe_fitted_model(summary, plan.run),
        *name_important_terms(summary),
        *_describe_source_weights(summary),
        *describe_membership(summary, plan.graph.names),
        ("results in", str(result.path)),
    ]
    headline = " ".join(filter(None, [describe_task(summary, plan), verdict]))
    parts = [
        describe_status(summary),
        align_lines(textwrap.fill(headline, SENTENCE_WIDTH, break_on_hyphens=False), findings),
        align_lines("Diagnostics:", describe_training(summary, result.metrics, plan)),
    ]
    return "\n\n".join(parts) + "\n"


def describe_result_as_html(result: ResultLike) -> str:
    """Return what a notebook shows of a result: its scores, and any warnings."""
    summary = cast(SummaryFile, result.summary)
    if not summary:
        return f"<p>{html.escape(str(result.path))} has no summary yet.</p>"
    if "models" in summary:
        return f"<p>{html.escape(str(result.path))} holds an evaluation; use dsbo.Evaluation.</p>"
    is_noised = "privacy" in summary
    lines = [
        *describe_scores(summary["metrics"], summary.get("positive_class"), is_noised=is_noised),
        *name_important_terms(summary),
        *_describe_source_weights(summary),
        *_describe_stopping(summary),
        *(("warning", warning) for warning in summary.get("warnings", ())),
        ("results in", str(result.path)),
    ]
    rows = "".join(
        f'<tr><th style="text-align: left">{html.escape(label)}</th>'
        f'<td style="text-align: left">{html.escape(text)}</td></tr>'
        for label, text in lines
    )
    sentences = [describe_status(summary)]
    if summary["status"] != "failed":
        sentences.append(judge_leading_score(summary["metrics"], is_noised=is_noised) or "")
    return f"<p>{html.escape(' '.join(sentences))}</p><table>{rows}</table>"


def describe_status(summary: SummaryFile) -> str:
    """Say how the run has ended, and how many rounds, seconds and bytes it took."""
    if summary["status"] == "failed":
        if summary["metrics"]:
            return f"Failed. The last evaluation was at round {summary['rounds']:,}."
        return "Failed."
    rounds = format_count(summary["rounds"], "round")
    duration = format_duration(summary["seconds"])
    sent = format_bytes(summary["bytes_sent"])
    return f"{summary['status'].capitalize()} after {rounds} in {duration}; {sent} sent."


def describe_model_quality(
    summary: SummaryFile,
    history: list[Metrics],
    plan: Plan,
    privacy_spent: PrivacySpentRecord | None,
) -> Iterator[LabelledLine]:
    """Yield the model's scores, the privacy that it cost, and why training stopped where it did."""
    if history:
        final_metrics = get_final_metrics(summary, history)
        describe = describe_fleet_scores if plan.graph.fleet.has_profiles else describe_scores
        yield from describe(
            final_metrics, summary.get("positive_class"), is_noised=bool(plan.run.privacy)
        )
    if plan.run.privacy:
        yield "noise", "these scores carry noise; a site's exact ones are in private/scores.json"
    yield from describe_privacy_spent(privacy_spent, plan)
    yield from _describe_missed_target(plan, history)
    yield from _describe_stopping(summary)


def describe_training(
    summary: SummaryFile, history: list[Metrics], plan: Plan
) -> Iterator[LabelledLine]:
    """Yield the method, how far the losses fell, how well it converged, and where time went."""
    yield "method", describe_plan(plan)
    if step_sizes := summary.get("steps"):
        yield "last steps", describe_step_sizes(step_sizes)
    if history:
        final_metrics = get_final_metrics(summary, history)
        yield from _describe_losses(history[0], final_metrics)
        for name, value in final_metrics.items():
            if name.startswith(OWN_MODEL_PREFIXES):
                yield format_name(name), format_metric(name, value)
        last = history[-1]
        when = "" if last["round"] == final_metrics.get("round") else " in the last round"
        for name in CONVERGENCE_METRICS:
            if name in last:
                yield format_name(name), format_number(last[name]) + when
        yield from _describe_cost_per_agent(history[-1], len(plan.graph))
    yield from _describe_bottlenecks(summary)


def describe_privacy_spent(spent: PrivacySpentRecord | None, plan: Plan) -> Iterator[LabelledLine]:
    """Yield the privacy that a private run has spent, or its budget if `spent` is unknown."""
    budget = plan.run.privacy
    if not budget:
        return
    if not spent:
        yield "privacy", f"each site's budget is ε = {budget.epsilon:g}, with δ = {budget.delta:g}"
        return
    epsilon = format_epsilon(spent["epsilon"])
    yield "privacy", f"at most ε = {epsilon} spent at any site, with δ = {spent['delta']:g}"
    if exchanged := spent.get("epsilon_exchanged"):
        yield "", f"for a row that is exchanged for another, ε = {format_epsilon(exchanged)}"


def get_final_metrics(summary: SummaryFile, history: list[Metrics]) -> Metrics:
    """Return the metrics of the model that the run kept, or else those of its last evaluation."""
    if summary.get("metrics"):
        return summary["metrics"]
    return history[-1] if history else {}


def _describe_missed_target(plan: Plan, history: list[Metrics]) -> Iterator[LabelledLine]:
    """Say that the target was missed, so that the run's time is not taken for the time to it."""
    stop = plan.run.stop
    if not stop or stop.target is None:
        return
    for metrics in history:
        # A private run's scores carry noise, so they must pass the target by a margin.
        margin = compute_error_margin(stop.metric_in(metrics), metrics) if plan.run.privacy else 0.0
        if has_reached_target(stop, metrics, margin):
            return
    metric = stop.metric_in({name for metrics in history for name in metrics})
    yield "target", f"{metric} has not reached {stop.target:g}"


def _describe_stopping(summary: SummaryFile) -> Iterator[LabelledLine]:
    if "reason" in summary:
        yield "because", summary["reason"]
    if summary.get("best_round") not in (None, summary.get("rounds")):
        yield "model kept", f"of round {summary['best_round']:,}, since the last was worse"


def _describe_source_weights(summary: SummaryFile) -> Iterator[LabelledLine]:
    if weights := summary.get("source_weights"):
        lowest_first = sorted(weights, key=lambda source: weights[source])
        entries = (f"{source} {weights[source]:.2f}" for source in lowest_first)
        yield "source weights", join_limited(entries, MAX_LISTED_SOURCES)


def _describe_losses(first: Metrics, final: Metrics) -> Iterator[LabelledLine]:
    for name in ("holdout_loss", "val_loss", "train_loss"):
        if name not in final:
            continue
        text = format_metric_with_error(name, final)
        if name in first:
            text += f" (from {format_metric(name, first[name])})"
        yield format_name(name), text


def _describe_cost_per_agent(metrics: Metrics, agent_count: int) -> Iterator[LabelledLine]:
    if metrics["compute_seconds"] or metrics["wait_seconds"]:
        computing = format_duration(metrics["compute_seconds"])
        waiting = format_duration(metrics["wait_seconds"])
        sent = format_bytes(metrics["bytes_sent"] / agent_count)
        yield "per agent", f"{computing} computing, {waiting} waiting, {sent} sent"


def _describe_bottlenecks(summary: SummaryFile) -> Iterator[LabelledLine]:
    if summary.get("agreement_seconds"):
        agreements = format_count(summary["agreements"], "agreement")
        yield "agreeing", f"{format_duration(summary['agreement_seconds'])} in {agreements}"
    if summary.get("simulated_seconds"):
        yield "simulated time", format_duration(summary["simulated_seconds"])
    if link := summary.get("slowest_link"):
        delay = f"{format_duration(link['seconds'])} a message, mostly {link['limit']}"
        yield "slowest link", f"{link['from']} to {link['to']}: {delay}"
    device = summary.get("slowest_device")
    if device and device["seconds"]:
        yield "slowest device", f"{device['node']}: {format_duration(device['seconds'])} a step"
