"""Who took part, and when."""

from collections.abc import Iterator
from itertools import accumulate

from dsbo_node.errors import some
from launcher import facts, formatting
from launcher.report.blocks import Block, Chart, Charts, Facts, Paragraph, Table
from launcher.report.records import Records, read_rows

MOST_NODES = 16  # in a table; of more, those that computed longest


def participants(records: Records) -> Iterator[Block]:
    names, summary = records.plan.graph.names, records.summary
    if summary.get("views"):
        yield Paragraph("Scores cover the members of their round, and the model those at the end.")
        yield Facts(list(facts.presence_facts(summary, names)))
        yield Charts([_members(records)])
    elif records.kept.get("members"):
        yield Charts([Chart.of("members", {"members": records.result.metrics}, is_log=False)])
    if not (records.model_file and (table := read_rows(records.source.devices))):
        yield Paragraph(f"{formatting.counted(len(names), 'node')}: {some(names, 12)}.")
        return
    devices = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    if len(devices) > MOST_NODES:
        yield Paragraph(
            f"The {MOST_NODES} of {len(devices):,} that computed longest. devices.csv has all."
        )
        devices = sorted(devices, key=lambda row: -float(row["compute_seconds"]))[:MOST_NODES]
    columns = {"node": [row["node"] for row in devices]}
    for title, key, spell in (
        ("device", "preset", str),
        ("rounds", "rounds", str),
        ("sent", "bytes_sent", lambda cell: formatting.size(float(cell))),
        ("computing", "compute_seconds", lambda cell: formatting.duration(float(cell))),
        ("waiting", "wait_seconds", lambda cell: formatting.duration(float(cell))),
    ):
        if any(row.get(key, "") not in ("", "0") for row in devices):
            columns[title] = [spell(row[key]) for row in devices]
    yield Table(list(columns), list(zip(*columns.values(), strict=True)))


def _members(records: Records) -> Chart:
    summary = records.summary
    gains = [len(view.get("joined", ())) - len(view.get("left", ())) for view in summary["views"]]
    counts = accumulate([len(summary["members"]) - sum(gains), *gains])
    by_round = dict(zip([0, *(view["from"] - 1 for view in summary["views"])], counts, strict=True))
    by_round[summary["rounds"]] = len(summary["members"])
    return Chart("members", "round", list(by_round), {"members": [*by_round.values()]}, "count")
