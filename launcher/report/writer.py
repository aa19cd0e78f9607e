"""This module decides which report pages a folder gets, and writes them.

A run has one shared page, which every site may read. Each site also has a private page, and a
simulation has one more if the simulator has a failure or warnings that may quote any site's rows.
"""

from collections.abc import Sequence
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.common.progress import track
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, REPORT, RunFolder, locate_run
from launcher.baselines.baseline_comparison import describe_baseline_comparisons
from launcher.baselines.sites_alone import train_sites_alone
from launcher.report.blocks import LinkList
from launcher.report.comparison_file import read_comparison_file
from launcher.report.html_renderer import write_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.run_page import build_run_page, build_simulator_page
from launcher.terminal.console import Console


def write_reports(
    path: Path, alone: bool = False, trust_code: bool = False, figures: bool = False
) -> list[Path]:
    """Write all pages of a run directory, a node's folder or a comparison, and return their paths.

    The shared page comes first, and the private pages follow. With `alone`, each site whose private
    files are here first trains a baseline on its own rows. With `figures`, a run also gets its
    charts as PNG and PDF files, which a comparison always has.
    """
    if comparison := read_comparison_file(path):
        from launcher.report.comparison_page import write_comparison_report  # Imports matplotlib.

        return [write_comparison_report(path, comparison)]

    folder, node_name = locate_run(path)
    inputs = ReportInputs.read(folder)
    site_names = _choose_sites(folder, node_name)
    if alone and inputs.plan.is_evaluation:
        raise InputError(f"--alone: {path} holds an evaluation, which trains nothing; remove it")
    if alone:
        console = Console()
        train_sites_alone(folder, site_names, console, trust_code)
        if verdicts := describe_baseline_comparisons(folder, inputs.plan):
            console.note(verdicts)
    site_pages = _write_site_pages(inputs, site_names)
    links = {
        f"{name}'s own report": page.resolve().relative_to(path.resolve()).as_posix()
        for name, page in zip(site_names, site_pages, strict=True)
    }
    simulator_pages = []
    if folder.is_simulated:
        # The sites' pages show the simulator's warnings, if there are such pages.
        simulator_pages = _write_simulator_page(inputs, with_warnings=not site_names)
    if simulator_pages and node_name is None:
        links["the simulator's own report"] = simulator_pages[0].relative_to(path).as_posix()
    if figures and not inputs.plan.is_evaluation:  # That has no rounds to draw.
        from launcher.report.figures.run_figures import write_run_figures  # Imports matplotlib.

        write_run_figures(inputs, path)
    site_links = LinkList(links) if links else None
    shared_page = write_page(build_run_page(inputs, site_links=site_links), path)
    return [shared_page, *simulator_pages, *site_pages]


def write_run_report(folder: RunFolder) -> Path:
    """Write only the shared page, and return its path."""
    return write_page(build_run_page(ReportInputs.read(folder)), folder.path)


def write_site_reports(folder: RunFolder, site_names: Sequence[str]) -> list[Path]:
    """Write only the private pages of these sites, and return their paths."""
    return _write_site_pages(ReportInputs.read(folder), site_names)


def describe_reports(pages: Sequence[Path]) -> str:
    """Tell the user where the pages are that `write_reports` has returned."""
    shared_page, *private_pages = pages
    text = f"Report: {shared_page}"
    if private_pages:
        text += f"\nA site's own: {private_pages[0]}"
    if len(private_pages) > 1:
        text += f", and {len(private_pages) - 1:,} more"
    return text


def _choose_sites(folder: RunFolder, node_name: str | None) -> list[str]:
    """Return the sites that get a private page. A large simulation scores none of its sites."""
    names = [name for name in folder.sites_here() if node_name is None or name == node_name]
    if folder.is_simulated and len(names) > MOST_SCORED_AGENTS:
        return []
    return names


def _write_simulator_page(inputs: ReportInputs, with_warnings: bool) -> list[Path]:
    """Write the simulator's page, or remove an earlier one if there is nothing private to show."""
    if page := build_simulator_page(inputs, with_warnings):
        return [write_page(page, inputs.folder.simulator)]
    (inputs.folder.simulator / REPORT).unlink(missing_ok=True)
    return []


def _write_site_pages(inputs: ReportInputs, site_names: Sequence[str]) -> list[Path]:
    return [
        write_page(build_run_page(inputs, name), inputs.folder.node(name).private)
        for name in track(site_names, "writing the sites' reports")
    ]
