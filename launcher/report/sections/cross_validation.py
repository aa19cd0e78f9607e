"""The section "Cross-validation" shows each fold's scores, and what all of them say together."""

from collections.abc import Iterator

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from launcher.report.blocks import Block, Paragraph, TableBlock
from launcher.report.report_inputs import ReportInputs
from launcher.results.cross_validation_text import (
    describe_folds,
    format_interval,
    list_remarks,
    list_shown_scores,
    tabulate_folds,
)
from launcher.terminal.formatting import format_metric_with_error, format_name

_METHODS = {
    "rows": (
        "Each fold repeats the whole run, with its preprocessing and tuning, without a part of "
        "every site's rows, and is scored on that part. Rows that a site cannot spare in a part of "
        f"at least {MIN_ROWS} are never tested."
    ),
    "time": (
        "Each fold repeats the whole run, with its preprocessing and tuning, on the rows before "
        "one period, and is scored on that period. The early folds learn from far fewer rows than "
        "the run's own model, and the earliest rows are never tested."
    ),
    "sites": (
        "Each fold repeats the whole run without one site, which then scores the shared model on "
        "its training file, as a new site would. The interval is for the mean over such sites; a "
        "single new site may differ as much as those in the table do."
    ),
}
_POOLING = (
    "A pooled score is the mean of the folds', weighted by their rows. It describes this way of "
    "making a model, and not one fitted model. ± is one standard error."
)


def build_cross_validation_section(inputs: ReportInputs) -> Iterator[Block]:
    """Yield the folds' scores, if the run was cross-validated."""
    record = inputs.summary.get("cross_validation")
    if not record:
        return
    pooled = record["metrics"]
    if names := list_shown_scores(pooled):
        score = format_name(names[0].removeprefix("test_"))
        value = format_metric_with_error(names[0], pooled)
        if f"{names[0]}_low" in pooled:
            value += f" (95% interval: {format_interval(names[0], pooled)})"
        yield Paragraph(f"{describe_folds(record)}, the {score} is {value}.", "lead")
    header, *rows = tabulate_folds(record)
    yield TableBlock(header, rows)
    yield from map(Paragraph, list_remarks(record))
    yield Paragraph(f"{_METHODS[record['by']]} {_POOLING}")
