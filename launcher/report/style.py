"""The look that all figures share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's name stays a $
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def panels(
    rows: int, columns: int, height: float = 2.4, **options: Any
) -> tuple[Figure, list[list[Axes]]]:
    figure = Figure(figsize=(11, rows * height + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).tolist()


def short(name: str) -> str:
    return name if len(name) <= 32 else f"{name[:31]}…"
