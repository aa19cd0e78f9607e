"""This module shows the classes that the model confuses, and mistakes in a site's own labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import CONFUSION, SUSPECTS, NodeFolder
from launcher.report.blocks import Block, ChartGrid, Heading, LineChart, Paragraph, TableBlock
from launcher.report.csv_reader import read_csv_rows
from launcher.results.score_text import SPLIT_DESCRIPTIONS
from launcher.terminal.formatting import format_name

# With more classes than this, the commonest mistakes are listed in place of the matrix.
MAX_CLASSES_IN_MATRIX = 20
MAX_LISTED_MISTAKES = 20
MAX_LISTED_SUSPECTS = 20
_SCORE_COLUMNS = ("suspicion", "probability_wrong")


def show_confusion_matrix(path: Path, class_names: list[str], owner: str) -> Iterator[Block]:
    """Yield the confusion matrix in a classification.json, and for two classes also its curves.

    `owner` says whose rows were counted, as in "this site's".
    """
    content = read_json(path)
    if not content:
        return
    counts = np.array(content["confusion"])
    names = class_names or [str(number) for number in range(len(counts))]
    yield Heading(f"Mistakes on {owner} {SPLIT_DESCRIPTIONS[content['split']]}")
    if len(counts) <= MAX_CLASSES_IN_MATRIX:
        yield _tabulate_matrix(counts, names)
    else:
        rows = [
            [names[true], names[predicted], f"{counts[true, predicted]:,}"]
            for true, predicted in _find_largest_off_diagonal(counts)
        ]
        yield TableBlock(["true", "predicted", "rows"], rows)
    every_class_occurs = counts.sum(axis=1).all()
    if "ranking" in content and every_class_occurs:
        yield Paragraph(f"As the threshold for '{names[1]}' falls:")
        yield _plot_roc_and_precision_recall(np.array(content["ranking"]))


def show_suspected_labels(site: NodeFolder) -> Iterator[Block]:
    """Yield the first rows of the site's suspects.csv, if its problem ranks rows."""
    lines = read_csv_rows(site.private / SUSPECTS, MAX_LISTED_SUSPECTS)
    if not lines:
        return
    header, *rows = lines
    for row in rows:
        for index, name in enumerate(header):
            if name in _SCORE_COLUMNS:
                row[index] = f"{float(row[index]):.3g}"
    yield Heading("This site's likeliest wrong labels")
    yield Paragraph("suspects.csv, beside this page, ranks all its rows.")
    yield TableBlock([format_name(name) for name in header], rows)


def show_label_confusion(site: NodeFolder) -> Iterator[Block]:
    """Yield the classes that a site tends to label as others, if its problem estimates that."""
    lines = read_csv_rows(site.private / CONFUSION)[1:]
    if not lines:
        return
    names = [line[0] for line in lines]
    fractions = np.array([line[1:] for line in lines], dtype=float)
    rows = [
        [names[true], names[labelled], f"{fractions[true, labelled]:.0%}"]
        for true, labelled in _find_largest_off_diagonal(fractions, threshold=0.01)
    ]
    yield Heading("Classes that this site's labels confuse")
    if rows:
        yield TableBlock(["true class", "labelled as", "estimated share"], rows)
    else:
        yield Paragraph("None, beyond an estimated 1% of a class.")


def _tabulate_matrix(counts: np.ndarray, names: list[str]) -> TableBlock:
    """Return the matrix with each cell shaded by its fraction of the true class."""
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    rows = [
        [name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)
    ]
    return TableBlock(
        header=["true ↓  predicted →", *names],
        rows=rows,
        shades=[[0, *row] for row in fractions.tolist()],
    )


def _plot_roc_and_precision_recall(histograms: np.ndarray) -> ChartGrid:
    """Plot both curves from the histograms of the negative and the positive rows' scores."""
    # The bins are stored by rising score, and the threshold falls from the highest.
    false_positives, true_positives = histograms[:, ::-1].cumsum(axis=1)
    false_positive_rate = (false_positives / false_positives[-1]).round(4).tolist()
    recall = (true_positives / true_positives[-1]).round(4).tolist()
    precision = (true_positives / (true_positives + false_positives)).round(4).tolist()
    prevalence = precision[-1]
    roc = LineChart(
        title="ROC curve",
        x_label="false positives",
        x=[0, *false_positive_rate],
        series={"true positives": [0, *recall], "chance": [0, *false_positive_rate]},
        scale="rates",
    )
    precision_recall = LineChart(
        title="precision against recall",
        x_label="recall",
        x=[0, *recall],
        series={
            "precision": [precision[0], *precision],
            "chance": [prevalence] * (len(recall) + 1),
        },
        scale="rates",
    )
    return ChartGrid([roc, precision_recall])


def _find_largest_off_diagonal(matrix: np.ndarray, threshold: float = 0) -> list[tuple[int, int]]:
    """Return the positions of the largest cells off the diagonal that exceed the threshold."""
    is_listed = (matrix > threshold) & ~np.eye(len(matrix), dtype=bool)
    positions = [(row, column) for row, column in np.argwhere(is_listed).tolist()]
    positions.sort(key=lambda position: -matrix[position])
    return positions[:MAX_LISTED_MISTAKES]
