"""This module shows what tuning has found: the sources' weights, the penalties, and other x."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from launcher.report.blocks import BarChart, Block, DefinitionList, Heading, Paragraph
from launcher.report.upper_variables import (
    SITE_PENALTIES,
    TERM_PENALTIES,
    UpperVariable,
    read_upper_variables,
    select_extreme_entries,
)
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import format_number

MAX_BARS = 20
_TERM_PENALTY_LABELS = {TERM_PENALTIES: "the shared model", SITE_PENALTIES: "the sites' effects"}


def show_source_weights(summary: SummaryFile) -> Iterator[Block]:
    """Yield a bar for each source of rows, if the problem weights them."""
    weights = summary.get("source_weights")
    if not weights:
        return
    yield Heading("Source weights")
    yield Paragraph("How much each source's rows count, relative to the one that counts most.")
    yield BarChart(
        select_extreme_entries(list(weights), np.array(list(weights.values())), MAX_BARS)
    )


def show_upper_variables(model_file: Path) -> Iterator[Block]:
    """Yield bars for the L2 penalties, and the range of each variable of x."""
    # The sources' logits are already shown as weights.
    variables = [
        variable
        for variable in read_upper_variables(model_file)
        if variable.name != "source_logits"
    ]
    of_terms = [each for each in variables if each.name in _TERM_PENALTY_LABELS]
    if of_terms:
        yield from _show_term_penalties(of_terms)
    variables = [each for each in variables if each.name not in _TERM_PENALTY_LABELS]
    if not variables:
        return
    for variable in variables:
        if variable.name == "log_l2" and variable.labels and variable.values.size > 1:
            penalties = np.exp(variable.values.ravel())
            yield Heading("The tuned penalties")
            yield Paragraph("exp(log_l2). A larger one holds a weight back more.")
            yield BarChart(select_extreme_entries(variable.labels, penalties, MAX_BARS))
    ranges = [
        (variable.name, _describe_range(variable.values))
        for variable in variables
        if variable.values.size
    ]
    yield Heading("The tuned x")
    yield DefinitionList(ranges)


def _show_term_penalties(variables: list[UpperVariable]) -> Iterator[Block]:
    yield Heading("The tuned penalties")
    yield Paragraph(
        "Each term has its own penalty, and a larger one holds it back more. These are the "
        "factors by which tuning has changed them."
    )
    lines = []
    for variable in variables:
        factors = select_extreme_entries(variable.labels or (), np.exp(variable.values), 2)
        (freest, lowest), (most_held, highest) = factors[0], factors[-1]
        text = f"from {format_number(lowest)} ({freest}) to {format_number(highest)} ({most_held})"
        if not variable.values.any():
            text = "unchanged"
        lines.append((_TERM_PENALTY_LABELS[variable.name], text))
    yield DefinitionList(lines)


def _describe_range(values: np.ndarray) -> str:
    if values.size == 1:
        return f"{values.item():.3g}"
    return f"{values.size:,} values from {values.min():.3g} to {values.max():.3g}"
