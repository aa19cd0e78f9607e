"""This module plots metrics against costs such as time, as the mean over seeds inside a band."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dsbo_node.run_directory.metrics_file import Metrics
from launcher.report.figures.axis_scales import (
    format_accuracy_axis,
    format_cost_axis,
    format_log_axis,
    needs_log_scale,
)
from launcher.report.figures.plottable_metrics import (
    HistoriesByLabel,
    choose_costs,
    choose_scores,
    list_evaluations,
    select_recorded_metrics,
)
from launcher.report.figures.style import create_subplots, get_line_style, shorten_label
from launcher.terminal.formatting import format_name
from launcher.terminal.metric_names import CONVERGENCE_METRICS

MARKERS_PER_CURVE = 5
# A curve that is alone in its figure needs no markers, once it has this many points.
MIN_POINTS_WITHOUT_MARKERS = 8
MAX_LEGEND_COLUMNS = 6


def plot_progress(histories: HistoriesByLabel, is_fleet: bool = False) -> Figure:
    """Plot a grid with a row for each loss or score, and a column for each cost."""
    metrics = choose_scores(histories, is_fleet)
    costs = choose_costs(histories)
    figure, rows = create_subplots(len(metrics), len(costs), sharey="row", sharex="col")
    for metric, row in zip(metrics, rows, strict=True):
        for cost, axes in zip(costs, row, strict=True):
            draw_curves(axes, histories, cost, metric)
        row[0].set_ylabel(format_name(metric))
    for title, axes in zip(costs.values(), rows[-1], strict=True):
        axes.set_xlabel(title)
    add_legend(figure, histories)
    return figure


def plot_agreement(histories: HistoriesByLabel) -> Figure:
    """Plot the agents' disagreement and the hypergradient's norm against the rounds."""
    metrics = select_recorded_metrics(histories, CONVERGENCE_METRICS)
    figure, (row,) = create_subplots(rows=1, columns=len(metrics))
    for metric, axes in zip(metrics, row, strict=True):
        draw_curves(axes, histories, "round", metric)
        axes.set(title=format_name(metric), xlabel="rounds")
    add_legend(figure, histories)
    return figure


def draw_curves(axes: Axes, histories: HistoriesByLabel, cost: str, metric: str) -> None:
    """Draw each label's mean over its seeds, in a band from the lowest seed to the highest."""
    evaluations = list_evaluations(histories)
    all_values = np.array([metrics[metric] for metrics in evaluations if metric in metrics])
    log_scale = needs_log_scale(metric, all_values)
    means = []
    for index, seeds in enumerate(histories.values()):
        points_by_seed = [_extract_points(history, cost, metric, log_scale) for history in seeds]
        points_by_seed = [points for points in points_by_seed if len(points)]
        if not points_by_seed:
            continue
        costs, values_by_seed = _interpolate_to_common_costs(points_by_seed)
        mean = values_by_seed.mean(axis=0)
        means.append(mean)
        style = get_line_style(index)
        style["markevery"] = _choose_marked_points(costs, offset=index / len(histories))
        if len(histories) == 1 and len(costs) >= MIN_POINTS_WITHOUT_MARKERS:
            style["marker"] = ""
        axes.plot(costs, mean, **style)
        if len(points_by_seed) > 1:
            low = values_by_seed.min(axis=0)
            high = values_by_seed.max(axis=0)
            axes.fill_between(costs, low, high, color=style["color"], alpha=0.18, linewidth=0)

    axes.grid(True)
    axes.set_axisbelow(True)
    format_cost_axis(axes, cost)
    if log_scale:
        format_log_axis(axes, all_values[all_values > 0])
    elif metric.endswith("accuracy") and means:
        format_accuracy_axis(axes, all_values, means)


def make_legend_entries(histories: HistoriesByLabel) -> tuple[list[Line2D], list[str]]:
    """Return the handles and the labels of a legend.

    A label's style follows from its position among all labels. It therefore looks the same in every
    figure, even where another label has no curve.
    """
    handles = []
    labels = []
    for index, (label, seeds) in enumerate(histories.items()):
        if seeds:
            handles.append(Line2D([], [], **get_line_style(index)))
            labels.append(shorten_label(label))
    return handles, labels


def add_legend(figure: Figure, histories: HistoriesByLabel) -> None:
    """Put a legend above a figure of full width, unless it has only one label."""
    if len(histories) <= 1:
        return
    handles, labels = make_legend_entries(histories)
    # The figure is about 140 characters wide, and a handle with its gaps takes about 8.
    entry_width = max(map(len, labels), default=0) + 8
    columns = min(MAX_LEGEND_COLUMNS, 140 // entry_width)
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, handlelength=3)


def _extract_points(
    history: Sequence[Metrics], cost: str, metric: str, log_scale: bool
) -> np.ndarray:
    """Return an array with a row of cost and value for each evaluation that can be drawn."""
    pairs = [
        (metrics[cost], metrics[metric])
        for metrics in history
        if cost in metrics and metric in metrics
    ]
    points = np.array(pairs, dtype=float).reshape(-1, 2)
    if log_scale:
        # Agents start with a disagreement of 0, which has no place on a logarithmic axis.
        return points[points[:, 1] > 0]
    return points


def _interpolate_to_common_costs(
    points_by_seed: Sequence[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return costs that all seeds share, and an array with a row of values for each seed.

    Seeds reach their evaluations at different costs, so their values are interpolated. A run that
    has ended keeps its last value, because leaving it out would make the mean jump.
    """
    if len(points_by_seed) == 1:
        costs, values = points_by_seed[0].T
        return costs, values[np.newaxis]
    costs = np.unique(np.concatenate([points[:, 0] for points in points_by_seed]))
    latest_start = max(points[0, 0] for points in points_by_seed)
    costs = costs[costs >= latest_start]
    rows = [np.interp(costs, points[:, 0], points[:, 1]) for points in points_by_seed]
    return costs, np.array(rows)


def _choose_marked_points(costs: np.ndarray, offset: float) -> list[int]:
    """Return the indices of evenly spaced points of a curve.

    Each curve has another `offset` between 0 and 1, so that equal curves show both their markers.
    """
    steps = np.arange(MARKERS_PER_CURVE) + 0.2 + 0.8 * offset
    marked_costs = costs[0] + (costs[-1] - costs[0]) * steps / MARKERS_PER_CURVE
    indices = np.searchsorted(costs, marked_costs).clip(max=len(costs) - 1)
    return sorted(set(indices.tolist()))
