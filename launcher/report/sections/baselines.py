"""This module builds the sections "Did tuning help?" and "Did joining help?"."""

from collections.abc import Iterator, Mapping

from dsbo_node.config.problem import ProblemSettings
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, NodeFolder, RunFolder
from dsbo_node.summaries.paired_losses import CONFIDENCE, Verdict
from launcher.baselines.baseline_comparison import (
    SMALLEST_DIFFERENCE,
    BaselineComparison,
    BaselineFailure,
    compare_site_with_frozen_x,
    compare_with_frozen_x,
    compare_with_site_alone,
)
from launcher.report.blocks import Block, Paragraph, ParagraphStyle, TableBlock
from launcher.report.report_inputs import ReportInputs
from launcher.terminal.formatting import format_number

_STYLE_BY_VERDICT: dict[Verdict, ParagraphStyle] = {
    Verdict.BETTER: "good",
    Verdict.WORSE: "bad",
    Verdict.NEGLIGIBLE: "neutral",
    Verdict.UNCLEAR: "neutral",
}
_HOW_TO_READ = (
    "Both models are scored on the same rows, which neither was fitted on. The gain is the fall in "
    "the loss, and ± is a standard error. A gain or a harm counts if its interval leaves out 0, "
    f"and it is over {SMALLEST_DIFFERENCE:.0%} of the loss."
)


def build_tuning_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield how a finished run compares with itself without tuning, or why that is not known."""
    if inputs.summary.get("status") != "finished":
        return
    run = inputs.plan.run
    if overall := compare_with_frozen_x(inputs.summary, inputs.frozen_x_run):
        by_rows = {"all sites": overall}
        yield _show_verdict(overall)
        if site and (own := compare_site_with_frozen_x(overall, inputs.folder, site.path.name)):
            by_rows["this site"] = own
            yield _show_verdict(own, "At this site? ")
        yield from _show_figures(by_rows, run_label="tuned", baseline_label="not tuned")
        assert inputs.frozen_x_run
        yield Paragraph(_describe_not_tuning(Plan.stored_in(RunFolder(inputs.frozen_x_run.path))))
    elif not run.algorithm.moves_x:
        yield Paragraph("This run does not tune: eta_x is 0.")
    elif run.privacy:
        yield Paragraph("Not measured: a run without tuning would spend the privacy budget again.")
    else:
        yield Paragraph("Not measured here. dsbo run --baselines repeats the run without tuning.")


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
        yield _show_verdict(outcome)
        yield from _show_figures({"this site": outcome}, "together", "alone")
        yield Paragraph(_describe_training_alone(inputs.plan.run.problem, outcome.folds))
    elif isinstance(outcome, BaselineFailure):
        yield Paragraph(f"This site has not trained alone: {outcome.cause}", "neutral")
    else:
        yield Paragraph("Not measured. dsbo report --alone trains this site on its own rows.")


def _describe_not_tuning(baseline: Plan) -> str:
    problem = baseline.run.problem
    if not problem.is_built_in or problem.params.get("log_l2") != "standard":
        return "Without tuning, all that is tuned stays at its start, which may be a poor choice."
    if problem.network in (None, "linear") or (problem.pretrained and not problem.tunes_adapters):
        return "Without tuning, the model has scikit-learn's default penalty, C=1 or alpha=1."
    return "Without tuning, the model has the usual penalties for its kind and size."


def _describe_training_alone(problem: ProblemSettings, folds: int | None) -> str:
    sentences = ["Alone, the site trains for as many rounds, with the run's preprocessing."]
    if problem.has_curves:
        sentences.append("It chooses its knots and pairs from its own rows.")
    if problem.has_site_effects:
        sentences.append("The joint model includes this site's effects.")
    if folds:
        sentences.append(
            f"To score more rows, both models were fitted {folds} times, each time without "
            "the rows that were then scored."
        )
    else:
        sentences.append("The rows are the site's test rows, or else its held-out rows.")
    return " ".join(sentences)


def _show_verdict(comparison: BaselineComparison, question: str = "") -> Paragraph:
    return Paragraph(f"{question}{comparison.describe()}.", _STYLE_BY_VERDICT[comparison.verdict])


def _show_figures(
    by_rows: Mapping[str, BaselineComparison], run_label: str, baseline_label: str
) -> Iterator[Block]:
    """Yield a table of the very figures that the verdicts rest on, and how to read it."""
    rows = []
    for label, comparison in by_rows.items():
        if comparison.can_judge:
            losses = comparison.losses
            means = [format_number(mean, 4) for mean in (losses.loss, losses.reference_loss)]
            interval = " to ".join(format_number(end, 2) for end in losses.interval)
            name = f"{comparison.loss_name} at {label}"
            rows.append([name, *means, format_number(losses.gain, 2), interval])
    if rows:
        header = ["", run_label, baseline_label, "gain", f"{CONFIDENCE:.0%} interval"]
        yield TableBlock(header, rows, label_columns=1)
        yield Paragraph(_HOW_TO_READ)
