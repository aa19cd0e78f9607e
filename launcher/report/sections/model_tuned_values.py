"""This module shows what tuning has found: the sources' weights, the penalties, and other x."""

from collections.abc import Iterator, Sequence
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
    yield from _show_extreme_bars(list(weights), np.array(list(weights.values())), "summary.json")


def show_penalties(model_file: Path) -> Iterator[Block]:
    """Yield the L2 penalties that tuning has found, if they belong to named features or terms."""
    variables = read_upper_variables(model_file)
    if of_terms := [each for each in variables if each.name in _TERM_PENALTY_LABELS]:
        yield from _show_term_penalties(of_terms)
    for variable in variables:
        if variable.name == "log_l2" and variable.labels and variable.values.size > 1:
            penalties = np.exp(variable.values.ravel())
            yield Heading("The tuned penalties")
            yield Paragraph("A larger penalty holds its weight closer to zero.")
            yield from _show_extreme_bars(variable.labels, penalties, "Result.x")


def show_upper_variables(model_file: Path) -> Iterator[Block]:
    """Yield the range of each variable of x."""
    ranges = [
        (variable.name, _describe_range(variable.values))
        for variable in read_upper_variables(model_file)
        if variable.values.size
    ]
    if ranges:
        yield Heading("The tuned x")
        yield DefinitionList(ranges)


def _show_extreme_bars(labels: Sequence[str], values: np.ndarray, source: str) -> Iterator[Block]:
    """Yield bars for the lowest and the highest values, and name the `source` of any others."""
    yield BarChart(select_extreme_entries(labels, values, MAX_BARS))
    if len(labels) > MAX_BARS:
        yield Paragraph(
            f"These are the {MAX_BARS // 2} lowest and the {MAX_BARS // 2} highest of "
            f"{len(labels):,}. {source} has all.",
            "note",
        )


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
        return format_number(values.item())
    lowest, highest = format_number(values.min()), format_number(values.max())
    return f"{values.size:,} values from {lowest} to {highest}"
