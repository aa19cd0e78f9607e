"""The failure and the warnings at the top of a page that only its owner may read."""

from collections.abc import Iterator

from dsbo_node.folders import NodeFolder
from dsbo_node.run_outcome import read_full_cause
from dsbo_node.run_warnings import ABOUT_THE_OUTCOME, RunWarning
from dsbo_node.warning_log import read_warnings
from launcher.report.blocks import Block, Code, Paragraph
from launcher.report.records import Records


def site_notes(records: Records, site: NodeFolder) -> Iterator[Block]:
    """Those of one site. A simulation's warnings that name no site concern each of them."""
    warnings = read_warnings(site.private)
    if records.folder.is_simulated:
        warnings += read_warnings(records.folder.simulator)
    return _notes(records, read_full_cause(site.copy), warnings)


def simulator_notes(records: Records, with_warnings: bool) -> Iterator[Block]:
    """The cause of a simulation's failure may quote any site's rows, so no site's page has it."""
    warnings = read_warnings(records.folder.simulator) if with_warnings else []
    cause = read_full_cause(records.folder)
    return _notes(records, None if cause == records.summary.get("error") else cause, warnings)


def _notes(records: Records, cause: str | None, warnings: list[RunWarning]) -> Iterator[Block]:
    if cause:
        yield Code(cause, is_failure=True)
    for warning in sorted(warnings, key=lambda each: each.kind not in ABOUT_THE_OUTCOME):
        is_stale = warning.kind in ABOUT_THE_OUTCOME and not records.model_file
        if not (warning.is_shared or is_stale):
            yield Paragraph(f"Warning: {warning}.", "warning")
