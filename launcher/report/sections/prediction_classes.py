"""This module shows the classes that a model confuses, and what each threshold would give."""

from collections.abc import Iterator, Sequence

import numpy as np

from dsbo_node.run_directory.prediction_files import ClassificationFile, ThresholdRecord
from launcher.report.blocks import Block, ChartGrid, Heading, LineChart, Paragraph, TableBlock
from launcher.terminal.formatting import format_count

# With more classes than this, the commonest mistakes are listed in place of the matrix.
MAX_CLASSES_IN_MATRIX = 20
MAX_LISTED_MISTAKES = 20


def show_confusion_matrix(content: ClassificationFile, names: Sequence[str]) -> Iterator[Block]:
    """Yield the confusion matrix, or for many classes its largest mistakes."""
    counts = np.array(content["confusion"])
    if len(counts) <= MAX_CLASSES_IN_MATRIX:
        yield _tabulate_matrix(counts, names)
        return
    mistakes = rank_off_diagonal_cells(counts)
    if not mistakes:
        yield Paragraph("It makes none.")
        return
    listed = (
        "all" if len(mistakes) <= MAX_LISTED_MISTAKES else f"the {MAX_LISTED_MISTAKES} commonest of"
    )
    yield Paragraph(
        f"The {len(counts):,} classes are too many for a matrix, so here are {listed} its "
        f"{format_count(len(mistakes), 'kind')} of mistake. classification.json has every count."
    )
    rows = [
        [names[true], names[predicted], f"{counts[true, predicted]:,}"]
        for true, predicted in mistakes[:MAX_LISTED_MISTAKES]
    ]
    yield TableBlock(["true", "predicted", "rows"], rows)


def show_thresholds(
    content: ClassificationFile, names: Sequence[str], rows: str
) -> Iterator[Block]:
    """Yield the table of thresholds, and the ROC and precision curves, if there are two classes."""
    if "ranking" not in content:
        return
    negatives, positives = np.sum(content["confusion"], axis=1).tolist()
    yield Heading(f"Thresholds on {rows}")
    if not negatives or not positives:
        yield Paragraph("These rows are all of one class, so they cannot judge a threshold.")
        return
    yield Paragraph(
        f"A row is flagged if its probability of '{names[1]}' is over the threshold, and the "
        f"model's own answers use 50%. Sensitivity is the share of the {positives:,} '{names[1]}' "
        f"rows that are flagged, and specificity that of the {negatives:,} '{names[0]}' rows "
        "that are not. "
        "Precision is the share of the flags that are right."
    )
    if "thresholds" in content:
        yield TableBlock(
            header=["threshold", "sensitivity", "specificity", "precision", "flagged"],
            rows=[_format_threshold(each, negatives, positives) for each in content["thresholds"]],
        )
    yield _plot_roc_and_precision_recall(np.array(content["ranking"]))


def rank_off_diagonal_cells(matrix: np.ndarray, threshold: float = 0) -> list[tuple[int, int]]:
    """Return the cells off the diagonal that exceed the threshold, with the largest first."""
    is_listed = (matrix > threshold) & ~np.eye(len(matrix), dtype=bool)
    positions = [(row, column) for row, column in np.argwhere(is_listed).tolist()]
    return sorted(positions, key=lambda position: -matrix[position])


def _format_threshold(record: ThresholdRecord, negatives: int, positives: int) -> list[str]:
    flagged = record["true_positives"] + record["false_positives"]
    return [
        f"{record['threshold']:.0%}",
        f"{record['true_positives'] / positives:.1%}",
        f"{1 - record['false_positives'] / negatives:.1%}",
        f"{record['true_positives'] / flagged:.1%}" if flagged else "no flags",
        f"{flagged / (negatives + positives):.1%}",
    ]


def _tabulate_matrix(counts: np.ndarray, names: Sequence[str]) -> TableBlock:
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
