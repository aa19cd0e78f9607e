"""This module builds the page of an evaluation, which has the scores of one or two models."""

from collections.abc import Iterator
from typing import cast

from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import NodeFolder
from dsbo_node.summaries.catalog import describe_what_is_sent
from launcher.evaluation.summary_file import EvaluationScores
from launcher.report.blocks import (
    Block,
    CodeBlock,
    DefinitionList,
    LinkList,
    Paragraph,
    ReportPage,
    TableBlock,
)
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.disclosures import list_topics
from launcher.report.sections.predictions import show_predictions
from launcher.report.sections.site_only_warnings import show_site_warnings
from launcher.results.evaluation_text import (
    build_score_table,
    describe_scored_rows,
    describe_unfinished_evaluation,
    list_conclusions,
    list_remarks,
)
from launcher.terminal.run_descriptions import describe_masking, describe_work


def build_evaluation_page(
    inputs: ReportInputs, site_name: str | None = None, site_links: LinkList | None = None
) -> ReportPage:
    """Build the shared page, or the private page of one site, which begins with its own scores."""
    site = inputs.folder.node(site_name) if site_name else None
    title = describe_work(inputs.plan)
    introduction = list(_build_introduction(inputs, site))
    sections: dict[str, list[Block]] = {}
    if inputs.summary.get("status") == "finished":
        pooled = cast(EvaluationScores, inputs.summary)
        own = cast(EvaluationScores | None, read_json(site.scores) if site else None)
        if own:
            sections["On this site's rows"] = list(_show_scores(own))
        sections["On all sites' rows"] = list(_show_scores(pooled))
        if site_links:
            remark = "Pooled scores can hide that a model fails at one site. Each keeps its own."
            sections["At each site"] = [Paragraph(remark), site_links]
        for model in (own or pooled)["models"]:
            owner = "this site's" if own else "all sites'"
            blocks = show_predictions(model["predictions"], model["classes"] or (), owner)
            sections[f"Where '{model['name']}' errs"] = list(blocks)
        sections["Models"] = list(_show_checksums(pooled))
    sections["What left this site" if site else "What left each site"] = list(_show_sent(inputs))
    return ReportPage(f"{site_name}: {title}" if site else title, introduction, sections)


def _build_introduction(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    summary = inputs.summary
    if site:
        yield Paragraph(
            f"This page is {site.path.name}'s own. It tells of its rows, so keep it at the site."
        )
        yield from show_site_warnings(inputs, site)
    if summary.get("status") != "finished":
        yield Paragraph(describe_unfinished_evaluation(summary))
    if summary.get("error"):
        yield CodeBlock(summary["error"], is_failure=True)
    for warning in summary.get("warnings", ()):
        yield Paragraph.from_warning(warning)


def _show_scores(scores: EvaluationScores) -> Iterator[Block]:
    yield Paragraph(describe_scored_rows(scores))
    yield Paragraph(" ".join(list_conclusions(scores)), "lead")
    header, *rows = build_score_table(scores)
    yield TableBlock(header, rows, label_columns=1)
    yield DefinitionList(list(list_remarks(scores)))


def _show_checksums(scores: EvaluationScores) -> Iterator[Block]:
    yield Paragraph("Every site has held the same copy of each model. These are their checksums.")
    yield DefinitionList([(model["name"], model["checksum"][:16]) for model in scores["models"]])


def _show_sent(inputs: ReportInputs) -> Iterator[Block]:
    if len(inputs.plan.graph) == 1:
        return
    if inputs.folder.is_simulated:
        yield Paragraph("This was a simulation in one process. Real sites would send the same.")
    yield Paragraph("No row, id or prediction has left a site. These sums carry no noise.")
    yield Paragraph(describe_masking(inputs.plan))
    yield list_topics(describe_what_is_sent(inputs.plan.run))
