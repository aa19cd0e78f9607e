"""The section "Who took part" lists the nodes and says when they were members."""

from collections.abc import Callable, Iterator

from dsbo_node.common.errors import join_limited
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
from launcher.results.membership_text import describe_membership
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import format_bytes, format_count, format_duration

MAX_NODES_IN_TABLE = 16
MAX_NODES_IN_SENTENCE = 12

# Each entry has a column's title, its name in devices.csv, and the function that formats its cells.
_DEVICE_COLUMNS: list[tuple[str, str, Callable[[str], str]]] = [
    ("device", "preset", str),
    ("rounds", "rounds", str),
    ("sent", "bytes_sent", lambda cell: format_bytes(float(cell))),
    ("computing", "compute_seconds", lambda cell: format_duration(float(cell))),
    ("waiting", "wait_seconds", lambda cell: format_duration(float(cell))),
]


def build_participants_section(inputs: ReportInputs) -> Iterator[Block]:
    """Yield how the members changed, and what each node has computed and sent."""
    names = inputs.plan.graph.names
    if inputs.summary.get("views"):
        yield Paragraph("Scores cover the members of their round, and the model those at the end.")
        yield DefinitionList(list(describe_membership(inputs.summary, names)))
        yield ChartGrid([_plot_member_count(inputs.summary)])
    elif inputs.final_metrics.get("members"):
        yield ChartGrid(
            [LineChart.from_histories("members", {"members": inputs.history}, kept_round=None)]
        )

    # Without a current model, devices.csv is left over from an earlier stop.
    devices = read_csv_dicts(inputs.shared_files.devices) if inputs.model_file else []
    if devices:
        yield from _show_devices(devices)
    else:
        yield Paragraph(
            f"{format_count(len(names), 'node')}: {join_limited(names, MAX_NODES_IN_SENTENCE)}."
        )


def _show_devices(devices: list[dict[str, str]]) -> Iterator[Block]:
    """Yield the rows of devices.csv as a table, without the columns that are empty or all zero."""
    if len(devices) > MAX_NODES_IN_TABLE:
        yield Paragraph(
            f"The {MAX_NODES_IN_TABLE} of {len(devices):,} that computed longest. "
            "devices.csv has all."
        )
        longest_first = sorted(devices, key=lambda device: -float(device["compute_seconds"]))
        devices = longest_first[:MAX_NODES_IN_TABLE]
    columns = {"node": [device["node"] for device in devices]}
    for title, name, format_cell in _DEVICE_COLUMNS:
        if any(device.get(name, "") not in ("", "0", "0.0") for device in devices):
            columns[title] = [format_cell(device[name]) for device in devices]
    yield TableBlock(header=list(columns), rows=list(zip(*columns.values(), strict=True)))


def _plot_member_count(summary: SummaryFile) -> LineChart:
    views = summary["views"]
    changes = [len(view.get("joined", ())) - len(view.get("left", ())) for view in views]
    # The summary lists only the final members, so the first count is worked out backwards.
    count = len(summary["members"]) - sum(changes)
    count_by_round = {0: count}
    for view, change in zip(views, changes, strict=True):
        count += change
        count_by_round[view["from"] - 1] = count
    count_by_round[summary["rounds"]] = count
    return LineChart(
        title="members",
        x_label="round",
        x=list(count_by_round),
        series={"members": list(count_by_round.values())},
        scale="count",
    )
