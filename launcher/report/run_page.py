"""The page of a run, in the order in which people read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsbo_node.run_outcome import read_full_cause
from launcher import facts, formatting
from launcher.report.blocks import Block, Code, Page, Paragraph
from launcher.report.own_notes import simulator_notes, site_notes
from launcher.report.records import Records
from launcher.report.sections import disclosures, model, sites, workings, worth


def run_page(
    records: Records,
    name: str | None = None,
    now: Sequence[Block] = (),
    site_links: Sequence[Block] = (),
) -> Page:
    """With a `name`, it is that site's own, and holds its private findings.

    `now` says what the nodes of a live run are doing.
    """
    site = records.folder.node(name) if name else None
    joining = [*worth.joining(records, site)]
    sections = {
        "Now": now,
        "What was learned": worth.learned(records, site),
        "Did tuning help?": worth.tuning(records),
        "Did joining help?": [*joining, *site_links] if joining else [],
        "The model": model.model(records, site),
        "Who took part": [*sites.participants(records), *([] if joining else site_links)],
        f"What left {'this' if site else 'each'} site": disclosures.disclosed(records, site),
        "Diagnostics": workings.diagnostics(records),
        "Settings": workings.settings(records),
    }
    return Page(
        f"{name}: " * bool(name) + formatting.title(records.plan),
        list(_opening(records, name, is_live=bool(now))),
        {heading: list(blocks) for heading, blocks in sections.items()},
    )


def simulator_page(records: Records, with_warnings: bool) -> Page | None:
    """Return the shared page with the simulator's private notes on top, if it has any."""
    if not (notes := list(simulator_notes(records, with_warnings))):
        return None
    page = run_page(records)
    caution = Paragraph("This page may quote any site's rows, so keep it to yourself.")
    return replace(page, opening=[caution, *notes, *page.opening])


def _opening(records: Records, name: str | None, is_live: bool) -> Iterator[Block]:
    summary, rounds = records.summary, records.plan.run.algorithm.rounds
    if summary:
        yield Paragraph(facts.opening(records.result))
    elif not is_live:
        far = f"round {records.kept['round']:,} of {rounds:,}" if records.kept else "its start"
        yield Paragraph(
            f"This folder has the run as far as {far}. It is still going, or was killed, or has "
            "gone on without this site."
        )
    if name:
        yield Paragraph(f"This page is {name}'s own. It tells of its rows, so keep it at the site.")
        yield from site_notes(records, records.folder.node(name))
    has_full_cause = name and read_full_cause(records.folder.node(name).copy)
    if (error := summary.get("error")) and not has_full_cause:
        yield Code(error, is_failure=True)
    for warning in summary.get("warnings", ()):
        yield Paragraph(f"Warning: {warning}.", "warning")
