"""This module builds the page of a run, with the sections that matter most to a reader first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsbo_node.run_directory.layout import NodeFolder
from dsbo_node.run_directory.run_outcome import read_full_cause
from dsbo_node.run_directory.warning_log import lasting_shared_warnings
from launcher.report.blocks import Block, CodeBlock, LinkList, Paragraph, ReportPage
from launcher.report.evaluation_page import build_evaluation_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.baselines import build_joining_section, build_tuning_section
from launcher.report.sections.cross_validation import build_cross_validation_section
from launcher.report.sections.diagnostics import build_diagnostics_section
from launcher.report.sections.disclosures import build_disclosures_section
from launcher.report.sections.errors import build_errors_section
from launcher.report.sections.model import build_model_section
from launcher.report.sections.participants import build_participants_section
from launcher.report.sections.scores import build_scores_section
from launcher.report.sections.settings import build_settings_section
from launcher.report.sections.site_only_warnings import show_simulator_warnings, show_site_warnings
from launcher.report.sections.suspected_labels import build_labels_section
from launcher.results.summary_text import describe_status
from launcher.terminal.run_descriptions import describe_goal

_ADVICE_BY_STATUS = {
    "stopped": "To go on, repeat the command with --resume.",
    "failed": "If the cause has passed, repeat the command with --resume.",
}


def build_run_page(
    inputs: ReportInputs,
    site_name: str | None = None,
    live_status: Sequence[Block] = (),
    site_links: LinkList | None = None,
) -> ReportPage:
    """Build the shared page of a run, or the private page of one site.

    Args:
        inputs: The run's shared files.
        site_name: The site whose private findings the page also holds.
        live_status: Blocks that say what the nodes are doing, if the run is still going.
        site_links: Links to the private pages.
    """
    if inputs.plan.is_evaluation:
        return build_evaluation_page(inputs, site_name, site_links)
    site = inputs.folder.node(site_name) if site_name else None
    joining = list(build_joining_section(inputs, site))
    participants = list(build_participants_section(inputs))
    introduction = list(_build_introduction(inputs, site, is_live=bool(live_status)))
    # The links go where the shared page refers to the private ones.
    if site_links and inputs.summary.get("error"):
        hint = Paragraph("The private report of where it failed has the full cause.")
        introduction += [hint, site_links]
    elif site_links and joining:
        joining.append(site_links)
    elif site_links:
        participants.append(site_links)

    disclosures_heading = "What left this site" if site else "What left each site"
    sections = {
        "Now": list(live_status),
        "What was learned": list(build_scores_section(inputs, site)),
        "Cross-validation": list(build_cross_validation_section(inputs)),
        "Did tuning help?": list(build_tuning_section(inputs, site)),
        "Did joining help?": joining,
        "Wrong labels": list(build_labels_section(inputs, site)),
        "The model": list(build_model_section(inputs, site)),
        "Where it errs": list(build_errors_section(inputs, site)),
        "Who took part": participants,
        disclosures_heading: list(build_disclosures_section(inputs, site)),
        "Diagnostics": list(build_diagnostics_section(inputs)),
        "Settings": list(build_settings_section(inputs)),
    }
    goal = describe_goal(inputs.plan)
    title = f"{site_name}: a {goal}" if site_name else f"A {goal}"
    return ReportPage(title, introduction, sections)


def build_simulator_page(inputs: ReportInputs, with_warnings: bool) -> ReportPage | None:
    """Build the shared page with the simulator's private failure and warnings on top.

    There is no such page if the simulator has neither.
    """
    private_blocks = list(show_simulator_warnings(inputs, with_warnings))
    if not private_blocks:
        return None
    page = build_run_page(inputs)
    caution = Paragraph("This page may quote any site's rows, so keep it to yourself.")
    return replace(page, introduction=[caution, *private_blocks, *page.introduction])


def _build_introduction(
    inputs: ReportInputs, site: NodeFolder | None, is_live: bool
) -> Iterator[Block]:
    """Yield how the run has ended, and any failure or warnings."""
    summary = inputs.summary
    if summary:
        advice = _ADVICE_BY_STATUS.get(summary["status"], "")
        yield Paragraph(f"{describe_status(summary)} {advice}".rstrip())
    elif not is_live:
        yield Paragraph(_describe_unfinished_run(inputs))
    if site:
        yield Paragraph(
            f"This page is {site.path.name}'s own. It tells of its rows, so keep it at the site."
        )
        yield from show_site_warnings(inputs, site)
    has_shown_full_cause = site and read_full_cause(site.copy)
    if summary.get("error") and not has_shown_full_cause:
        yield CodeBlock(summary["error"], is_failure=True)
    warnings = summary.get("warnings", ()) if summary else _read_warnings_so_far(inputs, site)
    for warning in warnings:
        yield Paragraph.from_warning(warning)


def _read_warnings_so_far(inputs: ReportInputs, site: NodeFolder | None) -> list[str]:
    """Return the shared warnings of a run that has no summary yet, such as that a node died."""
    folders = [inputs.folder.path, site.private if site else inputs.folder.simulator]
    messages = (message for folder in folders for message in lasting_shared_warnings(folder))
    return list(dict.fromkeys(messages))


def _describe_unfinished_run(inputs: ReportInputs) -> str:
    progress = "its start"
    if inputs.final_metrics:
        planned_rounds = inputs.plan.run.algorithm.rounds
        progress = f"round {inputs.final_metrics['round']:,} of {planned_rounds:,}"
    return (
        f"This folder has the run as far as {progress}. It is still going, or was killed, or has "
        "gone on without this site."
    )
