"""This module plots the tuned x as an image, labelled bars or a histogram, whichever suits it."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from launcher.report.figures.style import COLOURS, FULL_WIDTH_INCHES, create_subplots, shorten_label
from launcher.report.upper_variables import UpperVariable, select_extreme_entries

MAX_BARS = 30
# The length of a shorter vector may be a square by chance.
MIN_IMAGE_SIDE = 17


def plot_upper_variables(variables: Sequence[UpperVariable], has_images: bool) -> Figure:
    """Plot variables side by side. If the rows are images, a value for each pixel is one too."""
    figure, (row,) = create_subplots(rows=1, columns=len(variables), row_height=4.2)
    if len(variables) == 1:
        figure.set_figwidth(FULL_WIDTH_INCHES / 2)
    for variable, axes in zip(variables, row, strict=True):
        values = variable.values
        side = math.isqrt(values.size)
        if has_images and side >= MIN_IMAGE_SIDE and values.shape == (side * side,):
            image = axes.imshow(values.reshape(side, side), cmap="magma")
            figure.colorbar(image, ax=axes, pad=0.01)
            axes.set_axis_off()
        elif variable.labels:
            _draw_bars(axes, variable)
        else:
            axes.hist(values.ravel(), bins=50, color=COLOURS[0])
            axes.set(xlabel="value", ylabel="entries")
        axes.set_title(shorten_label(variable.name))
    return figure


def _draw_bars(axes: Axes, variable: UpperVariable) -> None:
    bars = select_extreme_entries(variable.labels or (), variable.values.ravel(), MAX_BARS)
    if len(bars) < variable.values.size:
        axes.set_xlabel(f"the lowest and highest of {variable.values.size:,}")
    positions = range(len(bars))
    axes.barh(positions, [value for _, value in bars], color=COLOURS[0])
    axes.set_yticks(positions, [shorten_label(label) for label, _ in bars])
    axes.grid(axis="x")
    axes.set_axisbelow(True)
