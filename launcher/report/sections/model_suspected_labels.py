"""Shows the rows of a site whose labels are most likely to be wrong."""

from collections.abc import Iterator

from dsbo_node.run_directory.layout import SUSPECTS, NodeFolder
from launcher.report.blocks import Block, Heading, Paragraph, TableBlock
from launcher.report.csv_reader import read_csv_rows
from launcher.terminal.formatting import format_name

MAX_ROWS = 20
_SCORE_COLUMNS = ("suspicion", "probability_wrong")


def show_suspected_labels(site: NodeFolder) -> Iterator[Block]:
    """Yield the first rows of the site's suspects.csv, if its problem ranks rows."""
    lines = read_csv_rows(site.private / SUSPECTS, MAX_ROWS)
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
