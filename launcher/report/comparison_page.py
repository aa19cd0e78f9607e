"""This module writes a comparison's report: its page and figures, curves.csv and results.tex."""

from pathlib import Path

from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.files.spreadsheet_csv import dicts_to_csv
from launcher.report.blocks import Block, CodeBlock, Paragraph, PngImage, ReportPage, TableBlock
from launcher.report.comparison_file import ComparisonFile, ComparisonSettingsRecord
from launcher.report.figures.metric_curves import plot_agreement, plot_progress
from launcher.report.figures.paper_figures import make_file_names, write_paper_figures
from launcher.report.figures.plottable_metrics import HistoriesByLabel
from launcher.report.figures.saving import save_figure
from launcher.report.figures.style import use_report_style
from launcher.report.html_renderer import write_page
from launcher.report.latex_table import write_latex_table
from launcher.terminal.formatting import format_bytes, format_count

_PROGRESS_CAPTION = (
    "Lines are the mean over the seeds, and bands reach from the lowest seed to the highest."
)
_AGREEMENT_CAPTION = "How far apart the agents' variables are, and the hypergradient's norm."


def write_comparison_report(folder: Path, comparison: ComparisonFile) -> Path:
    """Write all the files that are made from a comparison.json, and return the page's path."""
    _write_curves_csv(folder / "curves.csv", comparison)
    write_latex_table(folder / "results.tex", comparison["table"])

    settings = comparison["design"]
    header, *rows = comparison["table"]
    introduction: list[Block] = [Paragraph(_explain_table(settings)), TableBlock(header, rows)]
    introduction += [Paragraph.from_warning(warning) for warning in comparison["warnings"]]
    with use_report_style():
        sections = _write_figures(folder, comparison)
    sections["Settings"] = [CodeBlock.from_settings(settings)]
    page = ReportPage(f"Comparison: {folder.resolve().name}", introduction, sections)
    return write_page(page, folder)


def _write_curves_csv(path: Path, comparison: ComparisonFile) -> None:
    """Write a row for each evaluation of each finished seed of each method's best candidate."""
    rows = []
    for result in comparison["rows"]:
        for seed, history in zip(result["seeds"], result["histories"], strict=True):
            labels = {"scenario": result["scenario"], "method": result["method"], "seed": seed}
            rows += [metrics | labels for metrics in history]
    text = dicts_to_csv(rows, first_columns=["scenario", "method", "seed"])
    write_atomically(path, text.encode(errors="backslashreplace"))


def _write_figures(folder: Path, comparison: ComparisonFile) -> dict[str, list[Block]]:
    """Write every scenario's figures, and return the sections that show its two overviews."""
    settings = comparison["design"]
    scenarios = zip(settings["scenarios"], make_file_names(settings["scenarios"]), strict=True)
    sections: dict[str, list[Block]] = {}
    for number, (scenario, file_prefix) in enumerate(scenarios, start=1):
        histories: HistoriesByLabel = {
            row["method"]: row["histories"]
            for row in comparison["rows"]
            if row["scenario"] == scenario
        }
        if not any(histories.values()):
            continue
        for name, caption, plot in (
            ("progress", _PROGRESS_CAPTION, plot_progress),
            ("agreement", _AGREEMENT_CAPTION, plot_agreement),
        ):
            heading = f"{name.title()}: {scenario}" if scenario else name.title()
            png = save_figure(plot(histories), folder, f"{name}-{number}")
            sections[heading] = [Paragraph(caption), PngImage(heading, png)]
        write_paper_figures(folder, file_prefix, histories, settings)
    return sections


def _explain_table(settings: ComparisonSettingsRecord) -> str:
    seeds = format_count(len(set(settings["seeds"])), "seed")
    text = (
        f"Each method's best candidate by {settings['select']}, as the mean and standard deviation "
        f"over {seeds}."
    )
    if target := settings["target"]:
        text += f" Costs are medians until {target['metric']} reaches {target['value']:g}."
    if limit := settings.get("equal"):
        if limit["bytes_sent"]:
            amount = format_bytes(limit["bytes_sent"])
        else:
            amount = f"{limit['oracle_calls']:,} oracle calls"
        text += f" Each run could spend {amount}; totals are means."
    return text
