"""This module defines the look that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FULL_WIDTH_INCHES = 11
MAX_LABEL_LENGTH = 32
# These are Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# In greyscale, dashes and markers tell curves apart. The numbers of colours, dashes and markers
# have no common factor, so it takes many curves until a combination repeats.
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 2.2)))
_MARKERS = "os^DvPX"
REPORT_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a user's label must not start a formula.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the reports' style, and silence matplotlib's warnings of glyphs that a font lacks."""
    with rc_context(REPORT_STYLE), warnings.catch_warnings(action="ignore"):
        yield


def get_line_style(index: int) -> dict[str, Any]:
    """Return the arguments of `Axes.plot` that set the curve with this index apart from others."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.2,
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3.8,
        "markerfacecolor": "white",
        "markeredgewidth": 0.8,
    }


def create_subplots(
    rows: int, columns: int, row_height: float = 2.4, **subplot_options: Any
) -> tuple[Figure, list[list[Axes]]]:
    """Return a figure of full width, and its axes row by row. `row_height` is in inches."""
    figure = Figure(figsize=(FULL_WIDTH_INCHES, rows * row_height + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **subplot_options).tolist()


def shorten_label(label: str) -> str:
    """Cut off a label that would crowd out the figure."""
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    return f"{label[: MAX_LABEL_LENGTH - 1]}…"
