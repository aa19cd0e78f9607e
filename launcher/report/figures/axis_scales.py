"""This module chooses the scales, limits and ticks for plots of metrics against costs."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from dsbo_node.common.leading_scores import LEADING_SCORES
from launcher.report.figures.plottable_metrics import COUNTED_COSTS
from launcher.terminal.metric_names import CONVERGENCE_METRICS

# Values get a logarithmic axis if the largest is more than this many times the smallest.
LOG_SCALE_RATIO = 10
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_cost_axis(axes: Axes, cost: str) -> None:
    """Make the x axis start at 0, and write large counts with prefixes such as k and M."""
    axes.update_datalim([(0, 0)], updatey=False)
    is_counted = cost in COUNTED_COSTS
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], integer=is_counted))
    if cost == "bytes_sent":
        axes.xaxis.set_major_formatter(EngFormatter(unit="B", sep=" "))
    elif is_counted:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def needs_log_scale(metric: str, values: np.ndarray) -> bool:
    """Tell whether a metric with these values reads better on a logarithmic axis."""
    positive = values[values > 0]
    if not positive.size or (values < 0).any() or metric.endswith(LEADING_SCORES):
        return False
    if metric in CONVERGENCE_METRICS:
        return True
    return bool(positive.max() > LOG_SCALE_RATIO * positive.min())


def format_log_axis(axes: Axes, positive_values: np.ndarray) -> None:
    """Make the y axis logarithmic, with ticks that suit the range of the values."""
    axes.set_yscale("log")
    axes.yaxis.set_minor_locator(NullLocator())
    decades = math.log10(positive_values.max() / positive_values.min())
    if decades >= 2:
        axes.yaxis.set_major_locator(LogLocator(numticks=7))
        axes.yaxis.set_major_formatter(FuncFormatter(_format_power_of_ten))
        return
    # In so short a range, the powers of ten alone would give one label or none.
    locator = LogLocator(subs=(1, 2, 5)) if decades > 0.7 else MaxNLocator(5)
    axes.yaxis.set_major_locator(locator)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def format_accuracy_axis(axes: Axes, values: np.ndarray, curves: Sequence[np.ndarray]) -> None:
    """Label the y axis in percent, and zoom in on the upper 70% of every curve's points.

    On an axis that started near chance, the part that matters would be a flat line.
    """
    low = min(np.quantile(curve, 0.3, method="higher") for curve in curves)
    margin = max(values.max() - low, 0.01)
    axes.set_ylim(max(low - margin, values.min() - 0.01), values.max() + margin / 8)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))


def _format_power_of_ten(value: float, _position: object) -> str:
    exponent = str(round(math.log10(value)))
    if rcParams["text.parse_math"]:
        return f"$10^{{{exponent}}}$"
    return f"10{exponent.translate(_SUPERSCRIPTS)}"
