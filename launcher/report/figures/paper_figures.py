"""This module writes figures for a paper: one metric against one cost, as wide as a column."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from launcher.report.comparison_file import ComparisonSettingsRecord
from launcher.report.figures.metric_curves import draw_curves, make_legend_entries
from launcher.report.figures.plottable_metrics import (
    HistoriesByLabel,
    choose_costs,
    choose_scores,
    select_recorded_metrics,
)
from launcher.report.figures.saving import save_figure
from launcher.terminal.formatting import format_name
from launcher.terminal.metric_names import CONVERGENCE_METRICS

# These lengths are in inches. Fixed margins make figures line up side by side, and they are quicker
# than a layout engine.
FIGURE_WIDTH = 3.3
AXES_HEIGHT = 1.8
LEFT_MARGIN = 0.55
RIGHT_MARGIN = 0.17
BOTTOM_MARGIN = 0.4
TOP_MARGIN = 0.04
Y_LABEL_PADDING = 0.04

DPI = 300
MAX_FILE_NAME_LENGTH = 48
PAPER_STYLE: dict[Any, Any] = {
    # STIX looks like Times and comes with matplotlib. It is embedded in a third of the time that
    # the usual font takes.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "mathtext.fontset": "stix",
    # Powers of ten are set as formulas, so every text from a user must turn this off again.
    "text.parse_math": True,
    "font.size": 9,
    "legend.fontsize": 8.5,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


def write_paper_figures(
    folder: Path, file_prefix: str, histories: HistoriesByLabel, settings: ComparisonSettingsRecord
) -> None:
    """Write the figures of one scenario. `file_prefix` must come from `make_file_names`."""
    cost_titles = choose_costs(histories)
    costs_by_metric = _choose_figures(histories, settings)
    file_names = make_file_names(costs_by_metric)
    with rc_context(PAPER_STYLE):
        for (metric, costs), file_name in zip(costs_by_metric.items(), file_names, strict=True):
            for cost in costs:
                figure = plot_paper_figure(histories, metric, cost, cost_titles[cost])
                name = "-".join(part for part in (file_prefix, file_name, "vs", cost) if part)
                save_figure(figure, folder, name, DPI)


def plot_paper_figure(
    histories: HistoriesByLabel, metric: str, cost: str, cost_title: str
) -> Figure:
    """Plot one metric against one cost. The legend makes the figure taller, and covers no curve."""
    figure = Figure(figsize=(FIGURE_WIDTH, AXES_HEIGHT))
    legend_height = _add_wrapped_legend(figure, histories)
    height = BOTTOM_MARGIN + AXES_HEIGHT + TOP_MARGIN + legend_height
    figure.set_figheight(height)
    axes_width = FIGURE_WIDTH - LEFT_MARGIN - RIGHT_MARGIN
    axes = figure.add_axes(
        (
            LEFT_MARGIN / FIGURE_WIDTH,
            BOTTOM_MARGIN / height,
            axes_width / FIGURE_WIDTH,
            AXES_HEIGHT / height,
        )
    )
    draw_curves(axes, histories, cost, metric)
    axes.set_xlabel(cost_title)
    axes.set_ylabel(format_name(metric), parse_math=False)
    _make_room_for_y_label(figure, axes)
    return figure


def make_file_names(labels: Iterable[str]) -> list[str]:
    """Turn labels into names that are short, distinct, and safe for any file system and for LaTeX.

    The empty label, which a comparison without scenarios has, stays empty.
    """
    names: list[str] = []
    for number, label in enumerate(labels, start=1):
        name = "_".join(re.findall("[a-z0-9]+", label.lower()))[:MAX_FILE_NAME_LENGTH]
        while name in names or (label and not name):
            name = f"{name}_{number}".lstrip("_")
        names.append(name)
    return names


def _choose_figures(
    histories: HistoriesByLabel, settings: ComparisonSettingsRecord
) -> dict[str, list[str]]:
    """Return the metrics to plot, each with the costs to plot it against."""
    all_costs = list(choose_costs(histories))
    requested = settings.get("figures")
    if requested is not None:
        return dict.fromkeys(select_recorded_metrics(histories, requested), all_costs)

    # Figures take a while to draw, so the less important metrics get fewer of them.
    few_costs = ["round"]
    if limit := settings.get("equal"):
        few_costs += [cost for cost, amount in limit.items() if amount]
    figures = dict.fromkeys(select_recorded_metrics(histories, CONVERGENCE_METRICS), few_costs)

    main_metrics = [*choose_scores(histories), settings["select"]]
    if settings["target"]:
        main_metrics.append(settings["target"]["metric"])
    main_metrics.append("true_hypergradient_norm")
    for metric in select_recorded_metrics(histories, main_metrics):
        figures[metric] = all_costs
    return figures


def _add_wrapped_legend(figure: Figure, histories: HistoriesByLabel) -> float:
    """Add a legend with the fewest rows that fit the width, and return its height in inches."""
    handles, labels = make_legend_entries(histories)
    for rows in range(1, len(labels) + 1):
        columns = math.ceil(len(labels) / rows)
        legend = figure.legend(
            handles,
            labels,
            loc="upper center",
            ncols=columns,
            handlelength=3,
            handletextpad=0.5,
            columnspacing=1,
            labelspacing=0.3,
            borderaxespad=0,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        extent = legend.get_window_extent()
        if extent.width <= figure.bbox.width or columns == 1:
            break
        legend.remove()
    return extent.height / figure.dpi


def _make_room_for_y_label(figure: Figure, axes: Axes) -> None:
    """Narrow the axes if long tick labels would push the y label out of the figure."""
    extent = axes.yaxis.get_tightbbox()
    if not extent:
        return
    overhang = Y_LABEL_PADDING - extent.x0 / figure.dpi
    if overhang > 0:
        box = axes.get_position()
        shift = overhang / FIGURE_WIDTH
        axes.set_position((box.x0 + shift, box.y0, box.width - shift, box.height))
