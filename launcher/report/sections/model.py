"""The section "The model" shows what the model has learned and where it errs."""

from collections.abc import Iterator

from dsbo_node.run_directory.layout import CLASSIFICATION, NodeFolder
from launcher.report.blocks import Block, Paragraph
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.model_coefficients import show_coefficients
from launcher.report.sections.model_mistakes import (
    show_confusion_matrix,
    show_label_confusion,
    show_suspected_labels,
)
from launcher.report.sections.model_tuned_values import show_source_weights, show_upper_variables


def build_model_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield the coefficients, the mistakes and the tuned x, as far as the model has them."""
    if not inputs.model_file:
        return
    classes = inputs.class_names
    yield from show_coefficients(inputs, inputs.model_file)
    pooled_counts = inputs.shared_files.path / CLASSIFICATION
    yield from show_confusion_matrix(pooled_counts, classes, owner="all sites'")
    if site:
        yield from show_confusion_matrix(
            site.private / CLASSIFICATION, classes, owner="this site's"
        )
        yield from show_suspected_labels(site)
        yield from show_label_confusion(site)
    elif inputs.plan.run.privacy and classes:
        yield Paragraph("Under privacy, only each site's own report has a confusion matrix.")
    yield from show_source_weights(inputs.summary)
    yield from show_upper_variables(inputs.model_file)
