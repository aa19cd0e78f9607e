"""What the model has learned, and where it errs."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dsbo_node.errors import DsboError
from dsbo_node.folders import CLASSIFICATION, CONFUSION, SUSPECTS, NodeFolder
from dsbo_node.storage import read_json
from launcher import facts
from launcher.report.blocks import Bars, Block, Chart, Charts, Facts, Heading, Paragraph, Table
from launcher.report.records import Records, read_rows
from launcher.report.shared_x import extremes, shared_x
from launcher.results.result import Result

MOST_ROWS = 20
MOST_CLASSES = 20  # in a matrix; of more, only the commonest mistakes are listed


def model(records: Records, site: NodeFolder | None) -> Iterator[Block]:
    if not records.model_file:
        return
    yield from _coefficients(records)
    classes = records.description.get("classes")
    yield from _mistakes(read_json(records.source.path / CLASSIFICATION), classes, "all sites'")
    if site:
        yield from _mistakes(read_json(site.private / CLASSIFICATION), classes, "this site's")
        yield from _suspects(site)
    elif records.plan.run.privacy and classes:
        yield Paragraph("Under privacy, only each site's own report has a confusion matrix.")
    if weights := records.summary.get("source_weights"):
        yield Heading("Source weights")
        yield Paragraph("How much each source's rows count, relative to the one that counts most.")
        yield Bars(extremes(list(weights), np.array([*weights.values()]), MOST_ROWS))
    yield from _tuned(records.model_file)


def _coefficients(records: Records) -> Iterator[Block]:
    problem, features = records.plan.run.problem, records.description.get("features")
    is_linear = not problem.names_code and problem.network in (None, "linear")
    if not (features and is_linear and (file := records.model_file)):
        return
    if table := _largest_coefficients(file.parent, file.stat().st_mtime_ns):
        positive, classes = records.summary.get("positive_class"), records.description["classes"]
        effect = f"the log odds of '{positive}'" if positive else "each class's score"
        shown = (
            f"the {MOST_ROWS} of {len(features):,} that"
            if len(features) > MOST_ROWS
            else "those that"
        )
        yield Heading("Coefficients")
        yield Paragraph(
            f"What one more unit of a column adds to {effect if classes else 'the prediction'}. "
            f"First come {shown} move it most."
        )
        yield table


@lru_cache(1)  # every site's page has them, and a live page is made again and again
def _largest_coefficients(folder: Path, written_at: int) -> Table | None:
    result = Result(folder)
    try:
        table = result.coefficients()
    except DsboError:  # as where each site has a head of its own
        return None
    # The model's own weights are of scaled features, so their sizes compare.
    sizes = result.model["weight"].abs().amax(0).numpy()
    rows = table.take([*(1 + np.argsort(-sizes, kind="stable")[:MOST_ROWS]), 0])
    names, *columns = (column.to_pylist() for column in rows.columns[: 1 + MOST_CLASSES])
    cells = [[name, *(f"{v:.4g}" for v in row)] for name, *row in zip(names, *columns, strict=True)]
    return Table(table.column_names[: 1 + MOST_CLASSES], cells)


def _mistakes(
    found: dict[str, Any] | None, classes: list[str] | None, whose: str
) -> Iterator[Block]:
    if not found:
        return
    counts = np.array(found["confusion"])
    names = classes or [str(number) for number in range(len(counts))]
    yield Heading(f"Mistakes on {whose} {facts.ROLES[found['split']]}")
    if len(counts) <= MOST_CLASSES:
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        yield Table(
            ["true ↓  predicted →", *names],
            [[name, *(f"{n:,}" for n in row)] for name, row in zip(names, counts, strict=True)],
            [[0, *row] for row in shares.tolist()],
        )
    else:
        rows = [[names[a], names[b], f"{counts[a, b]:,}"] for a, b in _largest_off_diagonal(counts)]
        yield Table(["true", "predicted", "rows"], rows)
    if "ranking" in found and counts.sum(1).all():
        yield Paragraph(f"As the threshold for '{names[1]}' falls:")
        yield Charts(ranking_curves(np.array(found["ranking"])))


def ranking_curves(ranking: np.ndarray) -> list[Chart]:
    """From the negative and the positive rows in each bin, by rising score."""
    false, true = ranking[:, ::-1].cumsum(1)
    false_rate, recall, precision = (
        values.round(4).tolist()
        for values in (false / false[-1], true / true[-1], true / (true + false))
    )
    roc = [0, *false_rate], {"true positives": [0, *recall], "chance": [0, *false_rate]}
    prevalence = [precision[-1]] * (len(recall) + 1)
    by_recall = [0, *recall], {"precision": [precision[0], *precision], "chance": prevalence}
    return [
        Chart("ROC curve", "false positives", *roc, "shares"),
        Chart("precision against recall", "recall", *by_recall, "shares"),
    ]


def _largest_off_diagonal(matrix: np.ndarray, least: float = 0) -> list[tuple[int, int]]:
    pairs = np.argwhere((matrix > least) & ~np.eye(len(matrix), dtype=bool)).tolist()
    return sorted(((a, b) for a, b in pairs), key=lambda pair: -matrix[pair])[:MOST_ROWS]


def _suspects(site: NodeFolder) -> Iterator[Block]:
    if suspects := read_rows(site.private / SUSPECTS, MOST_ROWS):
        header, *rows = suspects
        is_score = [name in ("suspicion", "probability_wrong") for name in header]
        yield Heading("This site's likeliest wrong labels")
        yield Paragraph("suspects.csv, beside this page, ranks all its rows.")
        yield Table(
            [name.replace("_", " ") for name in header],
            [
                [f"{float(c):.3g}" if s else c for c, s in zip(r, is_score, strict=True)]
                for r in rows
            ],
        )
    if confusion := read_rows(site.private / CONFUSION)[1:]:
        names, shares = [row[0] for row in confusion], np.array([r[1:] for r in confusion], float)
        pairs = _largest_off_diagonal(shares, least=0.01)
        yield Heading("Classes that this site's labels confuse")
        if pairs:
            rows = [[names[a], names[b], f"{shares[a, b]:.0%}"] for a, b in pairs]
            yield Table(["true class", "labelled as", "estimated share"], rows)
        else:
            yield Paragraph("None, beyond an estimated 1% of a class.")


def _tuned(model_file: Path) -> Iterator[Block]:
    variables = [each for each in shared_x(model_file) if each.name != "source_logits"]
    for variable in variables:
        if variable.name == "log_l2" and variable.labels and variable.values.size > 1:
            yield Heading("The tuned penalties")
            yield Paragraph("exp(log_l2). A larger one holds a weight back more.")
            yield Bars(extremes(variable.labels, np.exp(variable.values.ravel()), MOST_ROWS))
    if variables:
        yield Heading("The tuned x")
        yield Facts([(each.name, _span(each.values)) for each in variables if each.values.size])


def _span(values: np.ndarray) -> str:
    if values.size == 1:
        return f"{values.item():.3g}"
    return f"{values.size:,} values from {values.min():.3g} to {values.max():.3g}"
