"""This module writes a comparison's report: its page and figures, curves.csv and results.tex."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.files.spreadsheet_csv import dicts_to_csv
from launcher.report.blocks import (
    Block,
    CodeBlock,
    Paragraph,
    ParagraphStyle,
    PngImage,
    ReportPage,
    TableBlock,
)
from launcher.report.comparison_file import (
    COST_COLUMNS,
    LABEL_COLUMNS,
    TUNING_COLUMNS,
    ComparisonFile,
    ComparisonSettingsRecord,
)
from launcher.report.comparison_winners import find_winners
from launcher.report.figures.metric_curves import plot_agreement, plot_progress
from launcher.report.figures.paper_figures import make_file_names, write_paper_figures
from launcher.report.figures.plottable_metrics import HistoriesByLabel
from launcher.report.figures.saving import save_figure
from launcher.report.figures.style import use_report_style
from launcher.report.html_renderer import write_page
from launcher.report.latex_table import write_latex_table
from launcher.terminal.formatting import format_bytes, format_count

MOST_UNFINISHED_CANDIDATES = 50

_CANDIDATES_CAPTION = "The settings of each method's best candidate, and how many were tried."
_PROGRESS_CAPTION = (
    "Lines are the mean over the seeds, and bands reach from the lowest seed to the highest."
)
_AGREEMENT_CAPTION = "How far apart the agents' variables are, and the hypergradient's norm."


def write_comparison_report(folder: Path, comparison: ComparisonFile) -> Path:
    """Write all the files that are made from a comparison.json, and return the page's path."""
    _write_curves_csv(folder / "curves.csv", comparison)
    write_latex_table(folder / "results.tex", comparison["table"])

    settings = comparison["design"]
    introduction: list[Block] = [*_show_winners(comparison)]
    introduction += [Paragraph.from_warning(warning) for warning in comparison["warnings"]]
    sections = _show_results(comparison)
    sections["Trials that did not finish"] = list(_show_unfinished_trials(comparison))
    with use_report_style():
        sections |= _write_figures(folder, comparison)
    sections["Settings"] = [CodeBlock.from_settings(settings)]
    page = ReportPage(f"Comparison: {folder.resolve().name}", introduction, sections)
    return write_page(page, folder)


def _show_winners(comparison: ComparisonFile) -> Iterator[Block]:
    for scenario in comparison["design"]["scenarios"]:
        outcome = find_winners(comparison, scenario)
        style: ParagraphStyle = "good" if len(outcome.winners) == 1 else "neutral"
        yield Paragraph(f"{scenario}: {outcome.text}" if scenario else outcome.text, style)


def _show_results(comparison: ComparisonFile) -> dict[str, list[Block]]:
    """Divide the table into three that each fit a screen, and return a section for each."""
    settings = comparison["design"]
    table = comparison["table"]
    labels = [title for title in table[0] if title in LABEL_COLUMNS]
    costs = [title for title in table[0] if title in COST_COLUMNS]
    tuning = [title for title in table[0] if title in TUNING_COLUMNS]
    scores = [title for title in table[0] if title not in (*labels, *costs, *tuning)]
    sections: dict[str, list[Block]] = {}
    for heading, explanation, titles in (
        ("Scores", _explain_scores(settings), scores),
        ("Costs", _explain_costs(settings), costs),
        ("Candidates", _CANDIDATES_CAPTION, tuning),
    ):
        if titles:
            columns = [table[0].index(title) for title in (*labels, *titles)]
            header, *rows = [[row[column] for column in columns] for row in table]
            block = TableBlock(header, rows, label_columns=len(labels))
            sections[heading] = [Paragraph(explanation), block]
    return sections


def _show_unfinished_trials(comparison: ComparisonFile) -> Iterator[Block]:
    """Yield a row for each candidate with such trials, whether or not it is its method's best."""
    trials_by_candidate = defaultdict(list)
    for trial in comparison["unfinished_trials"]:
        method = ", ".join(filter(None, [trial["scenario"], trial["method"]]))
        trials_by_candidate[method, trial["settings"], trial["status"]].append(trial)
    seeds = len(set(comparison["design"]["seeds"]))
    rows = [
        [method, settings, f"{status} in {len(trials)} of {seeds}", trials[0]["cause"]]
        for (method, settings, status), trials in trials_by_candidate.items()
    ]
    if len(rows) > MOST_UNFINISHED_CANDIDATES:
        yield Paragraph(
            f"These are the first {MOST_UNFINISHED_CANDIDATES} of {len(rows):,} candidates. "
            "trials.csv has all."
        )
    if rows:
        header = ["method", "settings", "status", "first cause"]
        yield TableBlock(header, rows[:MOST_UNFINISHED_CANDIDATES], label_columns=1)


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


def _explain_scores(settings: ComparisonSettingsRecord) -> str:
    seeds = format_count(len(set(settings["seeds"])), "seed")
    return (
        f"Each method's best candidate by {settings['select']}, as the mean and standard deviation "
        f"over {seeds}. A method wins if it is ahead of each other one beyond the 95% interval of "
        "their differences, seed by seed."
    )


def _explain_costs(settings: ComparisonSettingsRecord) -> str:
    sentences = []
    if target := settings["target"]:
        sentences.append(f"Costs are medians until {target['metric']} reaches {target['value']:g}.")
    if limit := settings.get("equal"):
        if limit["bytes_sent"]:
            amount = format_bytes(limit["bytes_sent"])
        else:
            amount = f"{limit['oracle_calls']:,} oracle calls"
        sentences.append(f"Each run could spend {amount}; totals are means.")
    return " ".join(sentences)
