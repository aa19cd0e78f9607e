"""This module saves a figure in the formats that papers and slides need."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.run_directory.layout import FIGURES


def save_figure(figure: Figure, folder: Path, name: str, dpi: int = 130) -> bytes:
    """Write figures/NAME.png and figures/NAME.pdf in the folder, and return the PNG."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=dpi)
    # The figure is now laid out, and doing that again would be most of the cost of the PDF.
    figure.set_layout_engine(None)
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf")
    write_atomically(folder / FIGURES / f"{name}.png", png.getvalue())
    write_atomically(folder / FIGURES / f"{name}.pdf", pdf.getvalue())
    return png.getvalue()
