"""The section "What was learned" says what the model predicts and how well."""

from collections.abc import Iterator

from dsbo_node.common.leading_scores import name_leading_scores
from dsbo_node.engine.evaluation.model_quality_warnings import find_leading_score
from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import NodeFolder
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.report.blocks import Block, ChartGrid, DefinitionList, Heading, LineChart, Paragraph
from launcher.report.report_inputs import ReportInputs
from launcher.results.headline import describe_task, judge_leading_score, judge_run
from launcher.results.score_text import describe_scores
from launcher.results.summary_text import describe_model_quality, describe_privacy_spent
from launcher.terminal.metric_names import find_local_model_score

MAX_CHARTS = 3


def build_scores_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield the task, the scores and their curves.

    A site's own scores come before the pooled ones, which can hide that the model fails there.
    """
    if not inputs.final_metrics:
        # A private run may have spent some of its budget before its first evaluation.
        if privacy_lines := list(describe_privacy_spent(inputs.privacy_spent, inputs.plan)):
            yield DefinitionList(privacy_lines)
        return
    yield Paragraph(_describe_task(inputs))
    site_scores = read_json(site.scores) if site and inputs.model_file else None
    if site_scores:
        yield Heading("On this site's own rows")
        yield from _show_main_site_score(site_scores)
        positive_class = inputs.summary.get("positive_class")
        yield DefinitionList(list(describe_scores(site_scores, positive_class)))
        yield Heading("On all sites' rows together")
    yield from _show_main_pooled_score(inputs)
    lines = describe_model_quality(
        inputs.summary, inputs.history, inputs.plan, inputs.privacy_spent
    )
    yield DefinitionList(list(lines))
    yield Paragraph(
        "± is one standard error, and a “likely” range is two to each side. “Trivial” is what a "
        "model gets that ignores the features.",
        "note",
    )
    if inputs.plan.run.problem.has_site_effects:
        yield Paragraph(
            "Each site's rows are scored with its own effects. A new site has only the shared "
            "model, which may do worse."
        )
    yield _plot_scores(inputs)
    if inputs.plan.run.privacy:
        yield Paragraph("These curves jump mostly because of the noise in their scores.", "note")


def _describe_task(inputs: ReportInputs) -> str:
    sentences = [describe_task(inputs.summary, inputs.plan)]
    if len(inputs.class_names) > 2:
        sentences.append(f"There are {len(inputs.class_names):,} classes.")
    run = inputs.plan.run
    if run.algorithm.moves_x and (meaning_of_x := run.problem.declaration.meaning_of_x):
        sentences.append(f"Tuning learns {meaning_of_x}.")
    return " ".join(sentences)


def _show_main_site_score(scores: Metrics) -> Iterator[Block]:
    """Yield a site's leading score, or its training score if it has only training rows."""
    candidates = (find_leading_score(scores), *name_leading_scores("train"))
    name = next((name for name in candidates if name and name in scores), None)
    if verdict := judge_leading_score(scores, name=name):
        yield Paragraph(verdict, "lead")


def _show_main_pooled_score(inputs: ReportInputs) -> Iterator[Block]:
    verdict = judge_run(inputs.summary, inputs.final_metrics, inputs.plan)
    if not verdict:
        return
    if (find_leading_score(inputs.final_metrics) or "").startswith("val"):
        fix = "For a fair score, give test rows, or set data.holdout_fraction."
        yield Paragraph(f"{verdict} {fix}", "warning")
    else:
        yield Paragraph(verdict, "lead")


def _plot_scores(inputs: ReportInputs) -> ChartGrid:
    histories = {"this run": inputs.history}
    if inputs.frozen_x_run:
        histories["not tuned"] = inputs.frozen_x_run.metrics
    metrics = inputs.final_metrics
    candidates = (
        _find_fleet_score(inputs),
        find_leading_score(metrics),
        "holdout_loss",
        "val_loss",
    )
    names = [name for name in candidates if name and name in metrics]
    return ChartGrid(
        [
            LineChart.from_histories(name, histories, kept_round=inputs.kept_round)
            for name in names[:MAX_CHARTS]
        ]
    )


def _find_fleet_score(inputs: ReportInputs) -> str | None:
    """Return the name of the score of the devices' own models, if the run is a fleet of devices."""
    if inputs.plan.graph.fleet.has_profiles:
        return find_local_model_score(inputs.final_metrics)
    return None
