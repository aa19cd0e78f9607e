"""The learned x: an image where it has one value a pixel, named bars for a table's features."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from safetensors import safe_open

from dsbo_node.tensor_headers import read_header
from launcher.report.style import COLOURS, panels, short

MOST_VARIABLES = 4
MOST_BARS = 30


def learned(result: Path, is_image: bool) -> Figure | None:
    header = read_header(result)
    features, sources = header["features"], header.get("sources")
    # By its descriptor, because safetensors takes only paths that are UTF-8.
    with result.open("rb") as opened, safe_open(f"/dev/fd/{opened.fileno()}", "numpy") as file:
        every_name = file.keys()
        names = [name for name in every_name if name.startswith("x.")][:MOST_VARIABLES]
        variables = {name[2:]: file.get_tensor(name).astype(np.float64) for name in names}
    is_network = any(name.startswith("model.") and name.count(".") > 1 for name in every_name)
    if not variables:
        return None
    figure, (row,) = panels(1, len(variables), 4.2)
    figure.set_figwidth(min(11, 5.5 * len(variables)))
    for (name, values), axes in zip(variables.items(), row, strict=True):
        side = math.isqrt(values.size)
        if is_image and values.ndim == 1 and side > 16 and side * side == values.size:
            figure.colorbar(
                axes.imshow(values.reshape(side, side), cmap="magma"), ax=axes, pad=0.01
            )
            axes.set_axis_off()
        elif name == "source_logits" and sources:
            _bars(axes, values, sources)
        elif features and values.shape == (len(features),) and not is_network:
            _bars(axes, values, features)
        elif values.size <= MOST_BARS:
            _bars(axes, values.ravel(), [str(index) for index in range(values.size)])
        else:
            axes.hist(values.ravel(), bins=50, color=COLOURS[0])
            axes.set(xlabel="value", ylabel="entries")
        axes.set_title(short(name))
    return figure


def _bars(axes: Axes, values: np.ndarray, labels: list[str]) -> None:
    order = np.argsort(values)
    if len(order) > MOST_BARS:
        order = np.concatenate([order[: MOST_BARS // 2], order[-MOST_BARS // 2 :]])
        axes.set_xlabel(f"the lowest and highest of {len(values):,}")
    axes.barh(range(len(order)), values[order], color=COLOURS[0])
    axes.set_yticks(range(len(order)), [short(labels[index]) for index in order])
    axes.grid(axis="x")
    axes.set_axisbelow(True)
