"""This module shows whether a model's predictions come true, from its lowest to its highest."""

import math
from collections.abc import Iterator, Sequence

from dsbo_node.config.task import RATE_TASKS
from dsbo_node.run_directory.prediction_files import CalibrationFile, CalibrationGroup
from launcher.report.blocks import Block, ChartGrid, ErrorBarChart, Heading, Paragraph, TableBlock
from launcher.terminal.formatting import format_count, format_number

Z_95 = 1.96  # A normal value is within so many standard deviations of its mean 95% of the time.
FEWEST_POINTS_IN_CURVE = 3


def show_calibration(
    content: CalibrationFile, class_names: Sequence[str], rows: str
) -> Iterator[Block]:
    """Yield the chart that suits the kind of prediction. `rows` says which rows were counted."""
    if content["kind"] == "quantity":
        yield Heading(f"Residuals on {rows}")
        yield from _show_residuals(content)
    elif content["kind"] in RATE_TASKS:
        yield Heading(f"Observed against expected on {rows}")
        yield from _show_events(content)
    else:
        yield Heading(f"Calibration on {rows}")
        yield from _show_probabilities(content, class_names)


def _show_probabilities(content: CalibrationFile, class_names: Sequence[str]) -> Iterator[Block]:
    groups = content["groups"]
    predicted, observed = _average_groups(groups)
    if content["kind"] == "probability":
        x_label, y_label = "predicted probability", "observed share"
        text = (
            f"Can the probabilities be taken at their word? The model expects {predicted:.1%} of "
            f"these rows to be '{class_names[1]}', and {observed:.1%} are."
        )
    else:
        x_label, y_label = "probability of the predicted class", "share that is right"
        text = (
            f"Can the probabilities be taken at their word? The model expects {predicted:.1%} of "
            f"its answers to be right, and {observed:.1%} are."
        )
    if len(groups) < FEWEST_POINTS_IN_CURVE:
        yield Paragraph(f"{text} A curve would need more rows.")
        return
    yield Paragraph(
        f"{text} {_describe_groups(groups)}, with its 95% interval. A well calibrated model's "
        "points lie near the dashed line."
    )
    chart = ErrorBarChart(
        title="calibration curve",
        x_label=x_label,
        y_label=y_label,
        x=[group["predicted"] for group in groups],
        y=[group["observed"] for group in groups],
        bars=[_compute_wilson_interval(group["observed"], group["rows"]) for group in groups],
        reference="diagonal",
        is_percent=True,
    )
    yield ChartGrid([chart])


def _show_residuals(content: CalibrationFile) -> Iterator[Block]:
    groups, points = content["groups"], content.get("points", [])
    predicted, observed = _average_groups(groups)
    text = (
        "A residual is the true value minus the prediction, in the target's units. Their mean is "
        f"{format_number(observed - predicted)}. {_describe_groups(groups)}, with a bar of one "
        "standard deviation to each side. Points far from zero show where the model is biased, "
        "and long bars where it is unsure."
    )
    row_count = sum(group["rows"] for group in groups)
    if len(points) == row_count:
        text += " The grey dots are single rows."
    elif points:
        text += f" The grey dots are {len(points):,} of the {row_count:,} rows."
    yield Paragraph(text)
    means = [group["observed"] - group["predicted"] for group in groups]
    chart = ErrorBarChart(
        title="residuals",
        x_label=f"prediction of {content['target']}",
        y_label="residual",
        x=[group["predicted"] for group in groups],
        y=means,
        bars=[
            (mean - group["deviation"], mean + group["deviation"])
            for mean, group in zip(means, groups, strict=True)
        ],
        reference="zero",
        dots=points,
    )
    yield ChartGrid([chart])


def _show_events(content: CalibrationFile) -> Iterator[Block]:
    """Yield the events that the model expects of each group, beside those that happened."""
    groups = content["groups"]
    expected = [group["rows"] * group["predicted"] for group in groups]
    observed = [group["rows"] * group["observed"] for group in groups]
    total = _format_expected(sum(expected))
    if content["kind"] == "survival":
        order, unit = "risk", "events"
        totals = f"In the time that they were followed, it expects {total} events"
    else:
        order, unit = "rate", "count"
        totals = f"In all, it expects a count of {total}"
    yield Paragraph(
        f"The rows are sorted into {format_count(len(groups), 'group')}, from the lowest {order} "
        f"that the model gives to the highest. {totals}, against {sum(observed):,.0f} observed. "
        "The points are what was observed, with 95% intervals, and the dashed line is what the "
        "model expects."
    )
    chart = ErrorBarChart(
        title="observed against expected",
        x_label=f"{order} group",
        y_label=f"{unit} per row",
        x=list(range(1, len(groups) + 1)),
        y=[group["observed"] for group in groups],
        bars=[_compute_poisson_interval(group) for group in groups],
        reference=[group["predicted"] for group in groups],
    )
    yield ChartGrid([chart])
    rows = [
        [
            str(number),
            f"{group['rows']:,}",
            _format_expected(wanted),
            f"{found:,.0f}",
            f"{found / wanted:.2f}" if wanted else "",
        ]
        for number, (group, wanted, found) in enumerate(
            zip(groups, expected, observed, strict=True), start=1
        )
    ]
    yield TableBlock([f"{order} group", "rows", "expected", "observed", "ratio"], rows)


def _format_expected(count: float) -> str:
    return f"{count:.1f}" if count < 100 else f"{count:,.0f}"


def _describe_groups(groups: Sequence[CalibrationGroup]) -> str:
    sizes = [group["rows"] for group in groups]
    rows = format_count(max(sizes), "row")
    if min(sizes) < max(sizes):
        rows = f"{min(sizes):,} to {rows}"
    return f"Each point is the mean of {rows} with similar predictions"


def _average_groups(groups: Sequence[CalibrationGroup]) -> tuple[float, float]:
    """Return the mean prediction and the mean outcome of all rows."""
    rows = sum(group["rows"] for group in groups)
    predicted = sum(group["rows"] * group["predicted"] for group in groups)
    observed = sum(group["rows"] * group["observed"] for group in groups)
    return predicted / rows, observed / rows


def _compute_poisson_interval(group: CalibrationGroup) -> tuple[float, float]:
    """Return the 95% score interval of a group's mean count, which has a width even if that is 0.

    It is wider where the counts vary more than a Poisson distribution's do.
    """
    mean = group["observed"]
    dispersion = max(group["deviation"] ** 2 / mean, 1) if mean else 1
    weight = Z_95**2 * dispersion / group["rows"]
    centre, margin = mean + weight / 2, math.sqrt(weight * mean + weight**2 / 4)
    return centre - margin, centre + margin


def _compute_wilson_interval(share: float, rows: int) -> tuple[float, float]:
    """Return the 95% interval of a share, which has a width even if that is 0 or 1."""
    weight = Z_95**2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return centre - margin, centre + margin
