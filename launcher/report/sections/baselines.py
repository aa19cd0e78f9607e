"""This module builds the sections "Did tuning help?" and "Did joining help?"."""

from collections.abc import Iterator

from dsbo_node.config.problem import ProblemSettings
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, NodeFolder
from launcher.baselines.baseline_comparison import (
    BaselineComparison,
    BaselineFailure,
    BaselineVerdict,
    compare_with_frozen_x,
    compare_with_site_alone,
)
from launcher.report.blocks import Block, Paragraph, ParagraphStyle, TableBlock
from launcher.report.report_inputs import ReportInputs
from launcher.terminal.formatting import format_metric_with_error, format_name

_STYLE_BY_VERDICT: dict[BaselineVerdict, ParagraphStyle] = {
    BaselineVerdict.BETTER: "good",
    BaselineVerdict.WITHIN_NOISE: "neutral",
    BaselineVerdict.WORSE: "bad",
    BaselineVerdict.UNKNOWN: "neutral",
}


def build_tuning_section(inputs: ReportInputs) -> Iterator[Block]:
    """Yield how a finished run compares with itself with x frozen, or why that is not known."""
    if inputs.summary.get("status") != "finished":
        return
    run = inputs.plan.run
    if comparison := compare_with_frozen_x(inputs.summary, inputs.frozen_x_run):
        yield from _show_comparison(comparison, run_label="this run", baseline_label="x frozen")
    elif not run.algorithm.moves_x:
        yield Paragraph("This run does not tune: eta_x is 0.")
    elif run.privacy:
        yield Paragraph("Not measured: a run with x frozen would spend the privacy budget again.")
    else:
        yield Paragraph("Not measured here. dsbo run --baselines repeats the run with x frozen.")


def build_joining_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield how a finished run compares with the site training alone, or why that is not known."""
    if inputs.summary.get("status") != "finished" or len(inputs.plan.graph) == 1:
        return
    if inputs.folder.is_simulated and len(inputs.plan.graph) > MOST_SCORED_AGENTS:
        yield Paragraph(f"Not measured in a simulation of over {MOST_SCORED_AGENTS} nodes.")
        return
    if not site:
        yield Paragraph("The answer comes from a site's own rows, so only its own report has it.")
        return
    outcome = compare_with_site_alone(inputs.summary, site)
    if isinstance(outcome, BaselineComparison):
        yield from _show_comparison(outcome, run_label="together", baseline_label="alone")
        yield Paragraph(_describe_training_alone(inputs.plan.run.problem))
    elif isinstance(outcome, BaselineFailure):
        yield Paragraph(f"This site cannot train alone: {outcome.cause}", "neutral")
    else:
        yield Paragraph("Not measured. dsbo report --alone trains this site on its own rows.")


def _describe_training_alone(problem: ProblemSettings) -> str:
    sentences = ["Alone, the site trains for as many rounds, with the run's preprocessing."]
    if problem.has_curves:
        sentences.append("It chooses its knots and pairs from its own rows.")
    if problem.has_site_effects:
        sentences.append("The joint model includes this site's effects.")
    sentences.append("Both models are scored on the same rows of this site.")
    return " ".join(sentences)


def _show_comparison(
    comparison: BaselineComparison, run_label: str, baseline_label: str
) -> Iterator[Block]:
    yield Paragraph(f"{comparison.describe()}.", _STYLE_BY_VERDICT[comparison.verdict])
    rows = [
        [
            format_name(name),
            format_metric_with_error(name, comparison.run_scores),
            format_metric_with_error(name, comparison.baseline_scores),
        ]
        for name in comparison.score_names
    ]
    if rows:
        yield TableBlock(["", run_label, baseline_label], rows)
        yield Paragraph("± is one standard error. A gap counts as clear beyond two.")
