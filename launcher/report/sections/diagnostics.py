"""The section "Diagnostics" shows how training converged and what slowed it."""

from collections.abc import Iterator
from pathlib import Path

from launcher.report.blocks import (
    Block,
    ChartGrid,
    DefinitionList,
    Heading,
    LineChart,
    Paragraph,
    TableBlock,
)
from launcher.report.csv_reader import read_csv_dicts
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.model_tuned_values import show_upper_variables
from launcher.results.summary_text import describe_training
from launcher.terminal.formatting import format_bytes, format_duration
from launcher.terminal.metric_names import CONVERGENCE_METRICS

MAX_LISTED_LINKS = 8


def build_diagnostics_section(inputs: ReportInputs) -> Iterator[Block]:
    """Yield the method and its costs, the curves of convergence, x, and the slowest links."""
    history = inputs.history
    yield DefinitionList(list(describe_training(inputs.summary, history, inputs.plan)))
    if not history:
        return
    charts = [
        LineChart.from_histories(
            name,
            {"value": history},
            kept_round=inputs.kept_round,
            log_scale=name in CONVERGENCE_METRICS,
        )
        for name in ("train_loss", *CONVERGENCE_METRICS)
        if name in history[-1]
    ]
    yield ChartGrid(charts)
    yield Paragraph(
        "x is what tuning chooses, and the hypergradient is the slope that moves it. Disagreement "
        "is the distance between neighbours' models, or their x. A “local” score is that of each "
        "site's copy of the model, and an “own” one weighs the classes as that site has them."
    )
    # Without a current model, links.csv is left over from an earlier stop.
    if inputs.model_file:
        yield from show_upper_variables(inputs.model_file)
        yield from _show_slowest_links(inputs.shared_files.links)


def _show_slowest_links(links_file: Path) -> Iterator[Block]:
    links = [link for link in read_csv_dicts(links_file) if float(link["wait_seconds"])]
    if not links:
        return
    links.sort(key=lambda link: -float(link["wait_seconds"]))
    rows = [
        [
            link["from"],
            link["to"],
            format_duration(float(link["wait_seconds"])),
            format_bytes(float(link["bytes_sent"])),
        ]
        for link in links[:MAX_LISTED_LINKS]
    ]
    yield Heading("The slowest links")
    yield Paragraph("Nodes wait longest on the links that hold them back. links.csv has all.")
    yield TableBlock(["node", "neighbour", "waited for it", "sent to it"], rows)
