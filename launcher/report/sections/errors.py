"""The section "Where it errs" compares the predictions with the outcomes."""

from collections.abc import Iterator

from dsbo_node.run_directory.layout import NodeFolder
from dsbo_node.run_directory.prediction_files import MOST_CLASSES, read_prediction_files
from launcher.report.blocks import Block, Paragraph
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.predictions import show_predictions


def build_errors_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield the model's errors on a site's own rows, and then on all sites' rows together."""
    if not inputs.model_file:
        return
    classes = inputs.class_names
    if len(classes) > MOST_CLASSES:
        yield Paragraph(
            f"Mistakes are counted for up to {MOST_CLASSES} classes, and this model has "
            f"{len(classes):,}."
        )
        return
    if inputs.plan.run.problem.params.get("class_weights"):
        yield Paragraph(
            "class_weights raise the probabilities of the heavier classes on purpose, so they "
            "are not calibrated."
        )
    if site:
        yield from show_predictions(read_prediction_files(site.private), classes, "this site's")
    if not inputs.plan.run.privacy:
        pooled = read_prediction_files(inputs.shared_files.path)
        yield from show_predictions(pooled, classes, "all sites'")
    elif not site:
        yield Paragraph(
            "Under privacy, sites release only the scores above. Each site's own report compares "
            "the predictions with the outcomes on its rows."
        )
