"""The figure files of a run."""

from pathlib import Path

import numpy as np

from dsbo_node.files.spreadsheet_csv import to_csv
from dsbo_node.planning.plan import Plan
from launcher.report.figures.network_traffic import MAX_LABELLED_NODES, plot_network_traffic
from tests.support.builders import small


def test_devices_whose_waiting_differs_only_by_rounding_share_one_bar():
    plan = Plan.read(small(nodes=MAX_LABELLED_NODES + 1))
    names = plan.graph.names
    waits = [np.nextafter(0.3, 1)] + [0.3] * (len(names) - 1)
    links = [[name, names[index - 1], 100, waits[index]] for index, name in enumerate(names)]
    Path("links.csv").write_text(to_csv(["from", "to", "bytes_sent", "wait_seconds"], links))

    figure = plot_network_traffic(plan, Path("links.csv"))

    (histogram,) = [axes for axes in figure.axes if axes.get_xlabel() == "waiting per device"]
    assert [bar.get_height() for bar in histogram.patches if bar.get_height()] == [len(names)]
