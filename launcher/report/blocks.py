"""This module defines the blocks that a report page is made of.

Every string is plain text, which the template escapes. The template, web/page.html, chooses the
markup of a block by the name of its class.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import yaml

from dsbo_node.run_directory.metrics_file import Metrics
from launcher.terminal.formatting import LabelledLine, format_name

# A chart is about this many pixels wide, so more points would not be seen.
MAX_CHART_POINTS = 400

# Each style is a class in web/page.css.
ParagraphStyle = Literal["plain", "lead", "note", "good", "neutral", "bad", "warning"]
# With "rates", both axes run from 0% to 100%. With "count", the line has steps at whole numbers.
ChartScale = Literal["linear", "log", "percent", "rates", "count"]


@dataclass(frozen=True)
class Heading:
    """A heading divides a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph holds running text, which its style may enlarge or put in a coloured box."""

    text: str
    style: ParagraphStyle = "plain"

    @classmethod
    def from_warning(cls, warning: object) -> Self:
        """Show one of a run's or a comparison's warnings as a sentence."""
        return cls(f"Warning: {warning}.", "warning")


@dataclass(frozen=True)
class CodeBlock:
    """A code block keeps its line breaks and has a fixed-width font. A failure is shown in red."""

    text: str
    is_failure: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Show settings as YAML, in their given order."""
        text = yaml.safe_dump(
            settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
        )
        return cls(text)


@dataclass(frozen=True)
class DefinitionList:
    """A definition list shows labels beside their texts, and wraps them on a narrow screen."""

    lines: Sequence[LabelledLine]


@dataclass(frozen=True)
class TableBlock:
    """A table shows rows of text. With `shades`, from 0 to 1 for each cell, it is a heat map.

    If its first `label_columns` name each row, then on a narrow screen the row becomes a list of
    its other cells under that name, so that none lies off the screen.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    shades: Sequence[Sequence[float]] = ()
    label_columns: int = 0


@dataclass(frozen=True)
class BarChart:
    """A bar chart shows one horizontal bar for each label and its value."""

    bars: Sequence[tuple[str, float]]

    @property
    def spans(self) -> list[tuple[float, float]]:
        """Return the start and the length of each bar, in percent of the chart's width."""
        values = [value for _, value in self.bars]
        low = min(0, *values)
        high = max(0, *values)
        return [_find_bar_span(value, low, high) for value in values]


@dataclass(frozen=True)
class LineChart:
    """A line chart shows one or two series over the same x. web/page.js draws it in the browser.

    Attributes:
        kept_round: The round of the model that the run kept, if that is not the last. The chart
            marks it, and its legend gives that round's values.
    """

    title: str
    x_label: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float | None]]
    scale: ChartScale = "linear"
    kept_round: int | None = None

    @classmethod
    def from_histories(
        cls,
        metric: str,
        histories: Mapping[str, Sequence[Metrics]],
        *,
        kept_round: int | None,
        log_scale: bool = False,
    ) -> Self:
        """Plot a metric against the rounds, with one series for each labelled history."""
        values_by_label = {
            label: _get_values_by_round(history, metric, skip_zeros=log_scale)
            for label, history in histories.items()
        }
        rounds = _thin_out(sorted(set().union(*values_by_label.values())), kept_round)
        series = {
            label: [values.get(round_number) for round_number in rounds]
            for label, values in values_by_label.items()
        }
        scale: ChartScale = "linear"
        if log_scale:
            scale = "log"
        elif "accuracy" in metric:
            scale = "percent"
        return cls(
            title=format_name(metric),
            x_label="round",
            x=rounds,
            series=series,
            scale=scale,
            kept_round=kept_round if kept_round in rounds else None,
        )


@dataclass(frozen=True)
class ErrorBarChart:
    """This chart shows a few points with vertical bars, and the line on which they should lie.

    web/page.js draws it in the browser.

    Attributes:
        x: The points' positions, in any order.
        bars: The lower and the upper end of each point's bar.
        reference: The line on which the points should lie, or its y at each of them.
        dots: The x and y of single rows, which are drawn behind the points.
    """

    title: str
    x_label: str
    y_label: str
    x: Sequence[float]
    y: Sequence[float]
    bars: Sequence[tuple[float, float]]
    reference: Literal["diagonal", "zero"] | Sequence[float]
    is_percent: bool = False
    dots: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class CurveChart:
    """A curve chart shows what each value of a column adds. web/page.js draws it in the browser.

    Attributes:
        x_format: What x is. Dates and times are given in seconds.
        y_range: The lowest and the highest value of the vertical axis.
        histogram: The rows in equally wide bins from the first x to the last, relative to the
            fullest bin.
        note: A sentence under the chart, or none.
        bands: For any of the series, the lower and the upper limit at each x.
    """

    title: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float]]
    x_format: Literal["number", "date", "time"]
    y_range: tuple[float, float]
    histogram: Sequence[float]
    note: str = ""
    bands: Mapping[str, Sequence[tuple[float, float] | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class LevelChart:
    """A level chart shows what each level of a column adds, with one bar for each series.

    Attributes:
        row_shares: The share of the rows that have each level.
        value_range: The values at the left and the right edge. Zero lies between them.
        note: A sentence under the chart, or none.
        bands: For any of the series, the lower and the upper limit at each level.
    """

    title: str
    levels: Sequence[str]
    row_shares: Sequence[float]
    series: Mapping[str, Sequence[float]]
    value_range: tuple[float, float]
    note: str = ""
    bands: Mapping[str, Sequence[tuple[float, float] | None]] = field(default_factory=dict)

    def find_band_span(self, limits: tuple[float, float]) -> tuple[float, float]:
        """Return the start and the length of an interval's line, in percent of the width."""
        left, right = self.value_range
        start, end = (min(max((each - left) / ((right - left) or 1), 0), 1) for each in limits)
        return 100 * start, 100 * (end - start)

    def find_span(self, value: float) -> tuple[float, float]:
        """Return the start and the length of a bar, in percent of the chart's width."""
        return _find_bar_span(value, *self.value_range)


@dataclass(frozen=True)
class HeatMap:
    """A heat map colours a cell for each row and column, by the sign and the size of its value."""

    title: str
    row_name: str
    row_labels: Sequence[str]
    column_name: str
    column_labels: Sequence[str]
    values: Sequence[Sequence[float]]

    @cached_property
    def largest_size(self) -> float:
        """Return the size of the value that gets the strongest colour."""
        return max(abs(value) for row in self.values for value in row)


@dataclass(frozen=True)
class ChartGrid:
    """A grid puts charts side by side, as far as there is room."""

    charts: Sequence[LineChart | ErrorBarChart | CurveChart | LevelChart | HeatMap]


@dataclass(frozen=True)
class PngImage:
    """An image is embedded in the page. Its description is for those who cannot see it."""

    description: str
    png: bytes


@dataclass(frozen=True)
class LinkList:
    """A link list leads to other files. `paths` maps each label to a path relative to the page."""

    paths: Mapping[str, str]


Block = (
    Heading
    | Paragraph
    | CodeBlock
    | DefinitionList
    | TableBlock
    | BarChart
    | ChartGrid
    | PngImage
    | LinkList
)


@dataclass(frozen=True)
class ReportPage:
    """A page has an introduction, and then sections by heading. An empty section is not shown."""

    title: str
    introduction: Sequence[Block]
    sections: Mapping[str, Sequence[Block]] = field(default_factory=dict)


def _find_bar_span(value: float, low: float, high: float) -> tuple[float, float]:
    percent_per_unit = 100 / (high - low or 1)
    return (min(value, 0) - low) * percent_per_unit, abs(value) * percent_per_unit


def _get_values_by_round(
    history: Sequence[Metrics], metric: str, skip_zeros: bool
) -> dict[int, float]:
    values = {metrics["round"]: metrics[metric] for metrics in history if metric in metrics}
    if skip_zeros:
        return {round_number: value for round_number, value in values.items() if value}
    return values


def _thin_out(rounds: list[int], kept_round: int | None) -> list[int]:
    """Keep about as many evenly spaced rounds as a chart can show, with the last and the kept."""
    if not rounds:
        return []
    stride = math.ceil(len(rounds) / MAX_CHART_POINTS)
    shown = {*rounds[::stride], rounds[-1], kept_round}
    return [round_number for round_number in rounds if round_number in shown]
