"""This module plots a run's graph, with each edge coloured by its traffic and its waiting time."""

from pathlib import Path
from typing import Any

import networkx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dsbo_node.planning.plan import Plan
from launcher.report.csv_reader import read_csv_dicts
from launcher.report.figures.style import COLOURS, create_subplots, shorten_label

MAX_LABELLED_NODES = 40
MAX_DRAWN_EDGES = 150
MAX_NODES_FOR_SPRING_LAYOUT = 200
_CIRCULAR_GRAPH_KINDS = ("ring", "complete", "exponential", "one-peer-exponential", "path")
# Each entry has a column of links.csv, its title and its unit.
_QUANTITIES = (("bytes_sent", "Traffic", "B"), ("wait_seconds", "Waiting", "s"))


def plot_network_traffic(plan: Plan, links_file: Path) -> Figure:
    """Plot the graph once for each quantity in links.csv.

    A large graph shows only its heaviest edges, and has histograms over the devices below it.
    """
    graph = plan.graph
    links = read_csv_dicts(links_file)
    node_index = {name: index for index, name in enumerate(graph.names)}
    edge_index = {frozenset(ends): index for index, ends in enumerate(graph.edges.tolist())}
    senders = [node_index[link["from"]] for link in links]
    receivers = [node_index[link["to"]] for link in links]
    # A link has one direction, and an edge gets the sum of both.
    edges = [edge_index[frozenset(ends)] for ends in zip(senders, receivers, strict=True)]

    is_large = len(graph) > MAX_LABELLED_NODES
    if is_large:
        figure, axes = create_subplots(rows=2, columns=2, row_height=3.4)
    else:
        figure, axes = create_subplots(rows=1, columns=2, row_height=4.2)
    positions = _compute_layout(plan)
    for column, (name, title, unit) in enumerate(_QUANTITIES):
        values = [float(link[name]) for link in links]
        edge_values = np.bincount(edges, weights=values)
        _draw_graph(axes[0][column], plan, positions, edge_values, title=title, unit=unit)
        if is_large:
            node_values = np.bincount(senders, weights=values)
            _draw_histogram(axes[1][column], node_values, title=title, unit=unit)
    return figure


def _compute_layout(plan: Plan) -> np.ndarray:
    """Return each node's position, with both coordinates between -1 and 1."""
    node_count = len(plan.graph)
    if node_count > MAX_NODES_FOR_SPRING_LAYOUT or plan.run.topology.kind in _CIRCULAR_GRAPH_KINDS:
        angles = np.linspace(0, 2 * np.pi, node_count, endpoint=False)
        return np.column_stack([np.sin(angles), np.cos(angles)])
    graph: networkx.Graph[int] = networkx.Graph(plan.graph.edges.tolist())
    positions: Any = networkx.spring_layout(graph, iterations=200, seed=0)
    return np.array([positions[node] for node in range(node_count)])


def _draw_graph(
    axes: Axes, plan: Plan, positions: np.ndarray, edge_values: np.ndarray, title: str, unit: str
) -> None:
    graph = plan.graph
    is_small = len(graph) <= MAX_LABELLED_NODES
    heaviest = np.argsort(edge_values)[-MAX_DRAWN_EDGES:]
    lines = LineCollection(
        list(positions[graph.edges[heaviest]]),
        array=edge_values[heaviest],
        cmap="viridis_r",
        linewidths=3 if is_small else 0.8,
    )
    lines.set_clim(0, edge_values.max() or 1)
    axes.add_collection(lines)
    axes.scatter(positions[:, 0], positions[:, 1], s=60 if is_small else 2, color="#333", zorder=2)
    if is_small:
        for name, position in zip(graph.names, positions, strict=True):
            _label_node(axes, name, position)

    title += " per edge"
    if len(edge_values) > MAX_DRAWN_EDGES:
        title += f", the top {MAX_DRAWN_EDGES} of {len(edge_values):,}"
    axes.set(title=title, aspect="equal", xlim=(-1.4, 1.4), ylim=(-1.25, 1.25))
    axes.set_axis_off()
    axes.figure.colorbar(lines, ax=axes, shrink=0.7, format=EngFormatter(unit=unit))


def _label_node(axes: Axes, name: str, position: np.ndarray) -> None:
    """Write a node's name on the side that faces away from the centre."""
    offset = 16 * position / max(float(np.linalg.norm(position)), 1e-9)
    axes.annotate(
        shorten_label(name),
        xy=tuple(position),
        xytext=tuple(offset * [1.5, 0.8]),  # A name is wider than it is high.
        textcoords="offset points",
        ha="center",
        va="center",
    )


def _draw_histogram(axes: Axes, node_values: np.ndarray, title: str, unit: str) -> None:
    # numpy widens a range of 0, but cannot divide one into bins that is only a rounding error.
    if np.ptp(node_values) <= 1e-9 * node_values.max():
        node_values = np.full_like(node_values, node_values.max())
    axes.hist(node_values.tolist(), bins=40, color=COLOURS[0])
    axes.set(xlabel=f"{title.lower()} per device", ylabel="devices")
    axes.xaxis.set_major_formatter(EngFormatter(unit=unit))
