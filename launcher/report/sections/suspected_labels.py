"""The section "Wrong labels" shows the mistakes that a run has found in a site's own labels."""

from collections.abc import Iterator

import numpy as np

from dsbo_node.run_directory.layout import CONFUSION, SUSPECTS, NodeFolder
from launcher.report.blocks import Block, Heading, Paragraph, TableBlock
from launcher.report.csv_reader import iterate_csv_rows
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.prediction_classes import MAX_LISTED_MISTAKES, rank_off_diagonal_cells
from launcher.terminal.formatting import format_count, format_name, format_number

MAX_LISTED_SUSPECTS = 20
SMALLEST_LISTED_SHARE = 0.01
LIKELY, VERY_LIKELY = 0.5, 0.9
# These columns have numbers, each shown to so many digits.
_SCORE_DIGITS = {"suspicion": 3, "probability_wrong": 3}
_QUANTITY_DIGITS = {"label": 12, "predicted": 4, "suggested": 4}


def build_labels_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield a site's suspects and the classes that it confuses, if the problem looks for them."""
    if site and inputs.model_file:
        yield from _show_suspects(site, has_classes=bool(inputs.class_names))
        yield from _show_label_confusion(site)


def _show_suspects(site: NodeFolder, has_classes: bool) -> Iterator[Block]:
    """Yield how many of the site's labels are suspect, and the first rows of its suspects.csv."""
    lines = iterate_csv_rows(site.private / SUSPECTS)
    header = next(lines, None)
    if not header:
        return
    has_probabilities = "probability_wrong" in header
    digits = _SCORE_DIGITS if has_classes else _SCORE_DIGITS | _QUANTITY_DIGITS
    # The rows' order tells their rank, and a probability tells more than the suspicion.
    hidden = {"rank", "suspicion"} if has_probabilities else {"rank"}
    shown = [name for name in header if name not in hidden]
    rows: list[list[str]] = []
    row_count = likely = very_likely = 0
    for line in lines:
        row_count += 1
        if has_probabilities:
            probability = float(line[header.index("probability_wrong")])
            likely += probability > LIKELY
            very_likely += probability > VERY_LIKELY
        if row_count <= MAX_LISTED_SUSPECTS:
            cells = dict(zip(header, line, strict=True))
            rows.append([_format_cell(cells[name], digits.get(name)) for name in shown])

    yield Heading("This site's likeliest wrong labels")
    ranked = format_count(row_count, "ranked row")
    if has_probabilities:
        yield Paragraph(
            f"Labels that are more likely wrong than right: {likely:,} of its {ranked}. For "
            f"{very_likely:,} of those, the probability is over {VERY_LIKELY:.0%}."
        )
    yield Paragraph(
        f"These are the first {len(rows):,} of its {ranked}. suspects.csv, beside this page, has "
        "all."
    )
    yield TableBlock([format_name(name) for name in shown], rows)


def _show_label_confusion(site: NodeFolder) -> Iterator[Block]:
    """Yield the classes that a site tends to label as others, if its problem estimates that."""
    lines = list(iterate_csv_rows(site.private / CONFUSION))[1:]
    if not lines:
        return
    names = [line[0] for line in lines]
    fractions = np.array([line[1:] for line in lines], dtype=float)
    pairs = rank_off_diagonal_cells(fractions, SMALLEST_LISTED_SHARE)
    yield Heading("Classes that this site's labels confuse")
    if not pairs:
        yield Paragraph(f"None, beyond an estimated {SMALLEST_LISTED_SHARE:.0%} of a class.")
        return
    listed = "These are the pairs"
    if len(pairs) > MAX_LISTED_MISTAKES:
        listed = f"These are the {MAX_LISTED_MISTAKES} largest of the {len(pairs):,} pairs"
    yield Paragraph(f"{listed} with over {SMALLEST_LISTED_SHARE:.0%}. confusion.csv has all.")
    rows = [
        [names[true], names[labelled], f"{fractions[true, labelled]:.0%}"]
        for true, labelled in pairs[:MAX_LISTED_MISTAKES]
    ]
    yield TableBlock(["true class", "labelled as", "estimated share"], rows)


def _format_cell(cell: str, digits: int | None) -> str:
    return format_number(float(cell), digits) if digits and cell else cell
