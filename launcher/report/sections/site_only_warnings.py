"""This module shows the failure and the warnings that only the owner of a private page may read."""

from collections.abc import Iterator

from dsbo_node.common.run_warnings import ABOUT_THE_OUTCOME, RunWarning
from dsbo_node.run_directory.layout import NodeFolder
from dsbo_node.run_directory.run_outcome import read_full_cause
from dsbo_node.run_directory.warning_log import read_warnings
from launcher.report.blocks import Block, CodeBlock, Paragraph
from launcher.report.report_inputs import ReportInputs


def show_site_warnings(inputs: ReportInputs, site: NodeFolder) -> Iterator[Block]:
    """Yield the full cause of a site's failure, and its private warnings."""
    if cause := read_full_cause(site.copy):
        yield CodeBlock(cause, is_failure=True)
    warnings = read_warnings(site.private)
    if inputs.folder.is_simulated:
        # The simulator keeps the warnings that name no site, and those concern every site.
        warnings += read_warnings(inputs.folder.simulator)
    yield from _show_private_warnings(inputs, warnings)


def show_simulator_warnings(inputs: ReportInputs, with_warnings: bool) -> Iterator[Block]:
    """Yield the full cause of a simulation's failure, and if asked its private warnings.

    That cause may quote any site's rows, so no site's page has it.
    """
    cause = read_full_cause(inputs.folder)
    if cause and cause != inputs.summary.get("error"):
        yield CodeBlock(cause, is_failure=True)
    if with_warnings:
        yield from _show_private_warnings(inputs, read_warnings(inputs.folder.simulator))


def _show_private_warnings(inputs: ReportInputs, warnings: list[RunWarning]) -> Iterator[Block]:
    """Yield the warnings that the summary lacks, beginning with those about the trained model."""
    private = [warning for warning in warnings if not warning.is_shared]
    # Without a current model, a warning about the model is left over from an earlier stop.
    if inputs.model_file:
        for warning in private:
            if warning.kind in ABOUT_THE_OUTCOME:
                yield Paragraph.from_warning(warning)
    for warning in private:
        if warning.is_note:
            yield Paragraph(f"Note: {warning}.")
        elif warning.kind not in ABOUT_THE_OUTCOME:
            yield Paragraph.from_warning(warning)
