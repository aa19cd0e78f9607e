"""This module shows the coefficients of a linear model, and a site's changes to them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from dsbo_node.data.basis.effects import Intervals
from dsbo_node.data.tables.encoding.column_encoders import INDICATOR_SUFFIX
from dsbo_node.run_directory.layout import NodeFolder
from launcher.prediction.coefficients import (
    UNDETERMINED,
    Coefficients,
    compute_coefficients,
    order_by_feature,
)
from launcher.prediction.saved_model import SavedModel
from launcher.report.blocks import Block, Heading, Paragraph, TableBlock
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.model_intervals import describe_intervals
from launcher.report.shared_model import load_shared_model
from launcher.terminal.formatting import format_name, format_number

MAX_FEATURES = 20
MAX_CLASSES = 20
MOST_DECIMALS = 8
NOT_DETERMINED = "not determined"


def show_coefficients(inputs: ReportInputs, model_file: Path) -> Iterator[Block]:
    """Yield a built-in linear model's shared coefficients, with their intervals if it has any."""
    model = load_shared_model(model_file)
    coefficients = _compute_shared_coefficients(model)
    yield Heading("Coefficients")
    text = f"What one more unit of a column adds to {inputs.score_name}."
    if any(name.endswith(INDICATOR_SUFFIX) for name in coefficients.features):
        text += (
            f" A name that ends in '{INDICATOR_SUFFIX.strip()}' shows what an empty or wild cell"
            " adds, compared with a number's mean or a category's reference."
        )
    if coefficients.left_out:
        yield Paragraph(text)
        yield from _show_largest(coefficients, model, model.weights)
    else:
        yield Paragraph(
            f"{text} 'In the model' is what predictions use, which the tuned penalty shrinks "
            "towards 0. Quote the estimate, which has its 95% interval in brackets."
        )
        yield from _show_estimates(coefficients)
    yield describe_intervals(model)


def show_site_coefficients(model_file: Path, site: NodeFolder) -> Iterator[Block]:
    """Yield a table of what a site's own effects add to the shared coefficients."""
    shared = _compute_shared_coefficients(load_shared_model(model_file))
    model = SavedModel(site.path)
    own = compute_coefficients(model)
    yield Paragraph("What this site adds to the shared coefficients.")
    added = replace(own, values=own.values - shared.values)
    yield from _show_largest(added, model, model.site_weights)


# Every site's page has them, and a live page is built again and again.
_compute_shared_coefficients = lru_cache(maxsize=1)(compute_coefficients)


def _show_estimates(coefficients: Coefficients) -> Iterator[Block]:
    """Yield all coefficients with their intervals, in a table for each class but the first."""
    first, *others = coefficients.scores
    if not others:
        yield _tabulate_estimates(coefficients, score=0)
    for score, name in enumerate(others, start=1):
        yield Paragraph(f"For '{name}' rather than '{first}':")
        yield _tabulate_estimates(coefficients, score)
    if np.isnan(coefficients.intervals.std_error[1:]).any():
        yield Paragraph(f"Where a coefficient has no interval, {UNDETERMINED}.")


def _tabulate_estimates(coefficients: Coefficients, score: int) -> TableBlock:
    """Return the features in the order of the columns, and then the intercept."""
    intervals = coefficients.intervals
    shown = {"estimate": intervals}
    if ratio_name := coefficients.ratio_name:
        shown = {format_name(ratio_name): coefficients.compute_ratios()} | shown
    rows = []
    for row in [*range(1, len(coefficients.features)), 0]:
        name, error = coefficients.features[row], intervals.std_error[row, score]
        if coefficients.references.get(name) == name:
            cells = ["reference", *[""] * len(shown)]
        elif np.isnan(error):
            cells = [NOT_DETERMINED if row else "", *[""] * len(shown)]
        else:
            cells = [_format_interval(each, row, score) for each in shown.values()]
            cells.append(format_number(error, 2))
        rows.append([name, *cells, format_number(coefficients.values[row, score], 4)])
    return TableBlock(["feature", *shown, "standard error", "in the model"], rows)


def _format_interval(intervals: Intervals, row: int, score: int) -> str:
    """Format an estimate and its limits, with the decimals that give the width two digits."""
    estimate, _, low, high = (float(each[row, score]) for each in intervals)
    if not math.isfinite(high):
        return ""
    values = estimate, low, high
    texts = [format_number(value) for value in values]
    decimals = 1 - math.floor(math.log10(high - low)) if high > low else 0
    # A small limit beside a large one, as of a wide ratio, must not be rounded to zero.
    if 0 < decimals <= MOST_DECIMALS and all(round(value, decimals) for value in values):
        texts = [f"{value:,.{decimals}f}" for value in values]
    return "{} ({} to {})".format(*texts)


def _show_largest(
    coefficients: Coefficients, model: SavedModel, weights: np.ndarray
) -> Iterator[Block]:
    """Yield the features whose `weights` are largest, and then the intercept."""
    names = model.input_spec["features"] or coefficients.features[1:]
    # The model's own weights apply to scaled features, so their sizes can be compared.
    weight_sizes = np.abs(order_by_feature(model, weights)[1:]).max(1)
    largest = [names[at] for at in np.argsort(-weight_sizes, kind="stable")[:MAX_FEATURES]]
    rows = []
    for row in [*(coefficients.features.index(name, 1) for name in largest), 0]:
        values = coefficients.values[row, :MAX_CLASSES]
        rows.append([coefficients.features[row], *(format_number(value, 4) for value in values)])
    yield TableBlock(["feature", *coefficients.scores[:MAX_CLASSES]], rows)

    text = "The features that matter most come first."
    if len(names) > MAX_FEATURES:
        text = f"These are the {MAX_FEATURES} of {len(names):,} features that matter most."
    if (class_count := len(coefficients.scores)) > MAX_CLASSES:
        text += f" Only the first {MAX_CLASSES} of {class_count:,} classes are shown."
    if len(names) > MAX_FEATURES or class_count > MAX_CLASSES:
        text += " coefficients() has all."
    yield Paragraph(text)
