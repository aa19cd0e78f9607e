"""The section "Diagnostics" shows how training converged and what slowed it."""

from collections.abc import Iterator
from pathlib import Path

from launcher.report.blocks import (
    Block,
    ChartGrid,
    DefinitionList,
    LineChart,
    Paragraph,
    TableBlock,
)
from launcher.report.csv_reader import read_csv_dicts
from launcher.report.report_inputs import ReportInputs
from launcher.results.summary_text import describe_training
from launcher.terminal.formatting import format_bytes, format_duration
from launcher.terminal.metric_names import CONVERGENCE_METRICS

MAX_LISTED_LINKS = 8


def build_diagnostics_section(inputs: ReportInputs) -> Iterator[Block]:
    """Yield the losses and costs, the curves of convergence, and the slowest links."""
    history = inputs.history
    if not history:
        return
    yield DefinitionList(list(describe_training(inputs.summary, history, inputs.plan)))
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
        "Disagreement is the distance between neighbours' models, or their x. The hypergradient "
        "is the slope that moves x."
    )
    # Without a current model, links.csv is left over from an earlier stop.
    if inputs.model_file:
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
    yield Paragraph("Nodes wait longest on the links that hold them back. links.csv has all.")
    yield TableBlock(["node", "neighbour", "waited for it", "sent to it"], rows)
