"""`dsbo report`: which pages a folder gets. Only figures import matplotlib, which is slow."""

from collections.abc import Sequence
from pathlib import Path

from dsbo_node.folders import MOST_SCORED_AGENTS, REPORT, RunFolder, locate
from dsbo_node.storage import read_json
from launcher.baselines.sites_alone import train_sites_alone
from launcher.report.blocks import Links
from launcher.report.page import write_page
from launcher.report.records import Records
from launcher.report.run_page import run_page, simulator_page
from launcher.terminal.console import Console

COMPARISON = "comparison.json"


def write_reports(path: Path, alone: bool = False, trust_code: bool = False) -> list[Path]:
    """The page that anyone may read, and then one for each site whose private files are there."""
    if comparison := read_json(path / COMPARISON):
        from launcher.report.comparison import report_comparison

        return [report_comparison(path, comparison)]
    folder, name = locate(path)
    records, names = Records.read(folder), [n for n in folder.sites_here() if name in (None, n)]
    if folder.is_simulated and len(names) > MOST_SCORED_AGENTS:
        names = []
    if alone:
        train_sites_alone(folder, names, Console(), trust_code)
    own = _write_site_pages(records, names)
    links = {
        f"{site}'s own report": page.resolve().relative_to(path.resolve()).as_posix()
        for site, page in zip(names, own, strict=True)
    }
    if folder.is_simulated:
        own = [*_write_simulator_page(records, with_warnings=not names), *own]
    return [_write_shared_page(records, path, links), *own]


def write_run_report(folder: RunFolder) -> Path:
    return _write_shared_page(Records.read(folder), folder.path, {})


def write_site_reports(folder: RunFolder, names: Sequence[str]) -> list[Path]:
    return _write_site_pages(Records.read(folder), names)


def describe_reports(pages: Sequence[Path]) -> str:
    shared, *own = pages
    others = f", and {len(own) - 1:,} more" * (len(own) > 1)
    return f"Report: {shared}" + (f"\nA site's own: {own[0]}{others}" if own else "")


def _write_shared_page(records: Records, path: Path, links: dict[str, str]) -> Path:
    from launcher.report.run_figures import write_run_figures

    write_run_figures(records, path)
    return write_page(run_page(records, site_links=[Links(links)] if links else []), path)


def _write_simulator_page(records: Records, with_warnings: bool) -> list[Path]:
    if page := simulator_page(records, with_warnings):
        return [write_page(page, records.folder.simulator)]
    (records.folder.simulator / REPORT).unlink(missing_ok=True)
    return []


def _write_site_pages(records: Records, names: Sequence[str]) -> list[Path]:
    return [write_page(run_page(records, n), records.folder.node(n).private) for n in names]
