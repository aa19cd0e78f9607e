"""The section "The model" shows what the model has learned."""

from collections.abc import Iterator
from pathlib import Path

from dsbo_node.run_directory.layout import LOCAL, NodeFolder
from launcher.report.blocks import Block, DefinitionList, Heading, Paragraph
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.model_tuned_values import show_penalties, show_source_weights
from launcher.results.model_text import describe_fitted_model


def build_model_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield the weights and what was tuned, as far as the model has them."""
    if not inputs.model_file:
        return
    yield from _show_weights(inputs, inputs.model_file, site)
    yield from show_source_weights(inputs.summary)
    yield from show_penalties(inputs.model_file)


def _show_weights(
    inputs: ReportInputs, model_file: Path, site: NodeFolder | None
) -> Iterator[Block]:
    """Yield what a model that people can read has learned, and then how a site's own differs."""
    problem = inputs.plan.run.problem
    is_linear = problem.is_linear and not problem.pretrained  # An embedding's weights say nothing.
    if not inputs.feature_names or not (is_linear or problem.has_curves):
        return
    from launcher.report.sections import model_coefficients, model_curves  # These import Arrow.

    if lines := list(describe_fitted_model(inputs.summary, inputs.plan.run)):
        yield DefinitionList(lines)
    if is_linear:
        yield from model_coefficients.show_coefficients(inputs, model_file)
    else:
        yield from model_curves.show_terms(inputs, model_file)

    if not problem.has_site_effects:
        return
    yield Heading("How this site differs" if site else "How the sites differ")
    if not site:
        yield Paragraph("A site's effects stay with it, so only its own report shows them.")
    elif not (site.private / LOCAL).exists():
        yield Paragraph("This site has no effects of its own, since it was not there at the end.")
    elif is_linear:
        yield from model_coefficients.show_site_coefficients(model_file, site)
    else:
        yield from model_curves.show_site_terms(inputs, model_file, site)
