"""This module shows the largest coefficients of a linear model."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from dsbo_node.common.errors import DsboError
from dsbo_node.data.tables.encoding.column_encoders import INDICATOR_SUFFIX
from launcher.report.blocks import Block, Heading, Paragraph, TableBlock
from launcher.report.report_inputs import ReportInputs
from launcher.results.result import Result

MAX_FEATURES = 20
MAX_CLASSES = 20


def show_coefficients(inputs: ReportInputs, model_file: Path) -> Iterator[Block]:
    """Yield a table of coefficients, if the model is a built-in linear one with named features."""
    problem = inputs.plan.run.problem
    is_linear = not problem.names_code and problem.network in (None, "linear")
    if not is_linear or not inputs.feature_names:
        return
    table = _tabulate_largest_coefficients(model_file.parent, model_file.stat().st_mtime_ns)
    if not table:
        return

    if not inputs.class_names:
        output = "the prediction"
    elif positive_class := inputs.summary.get("positive_class"):
        output = f"the log odds of '{positive_class}'"
    else:
        output = "each class's score"
    feature_count = len(inputs.feature_names)
    shown = f"the {MAX_FEATURES} of {feature_count:,}" if feature_count > MAX_FEATURES else "those"
    yield Heading("Coefficients")
    text = f"What one more unit of a column adds to {output}. First come {shown} that move it most."
    if any(name.endswith(INDICATOR_SUFFIX) for name in inputs.feature_names):
        text += (
            f" A name that ends in '{INDICATOR_SUFFIX.strip()}' shows what an empty or wild cell"
            " adds, compared with the column's mean."
        )
    yield Paragraph(text)
    yield table


@lru_cache(maxsize=1)
def _tabulate_largest_coefficients(folder: Path, modified_at: int) -> TableBlock | None:
    """Return the features with the largest weights, and then the intercept.

    The table is cached, because every site's page has it and a live page is built again and again.
    `modified_at` is there so that a newer model misses the cache.
    """
    result = Result(folder)
    try:
        coefficients = result.coefficients()
    except DsboError:  # There is no shared model if, for example, each site has its own head.
        return None
    # The model's own weights apply to scaled features, so their sizes can be compared.
    weight_sizes = result.model["weight"].abs().amax(0).numpy()
    largest_features = np.argsort(-weight_sizes, kind="stable")[:MAX_FEATURES]
    # Row 0 is the intercept, and column 0 has the names.
    selected = coefficients.take([*(largest_features + 1), 0])
    columns = [column.to_pylist() for column in selected.columns[: 1 + MAX_CLASSES]]
    rows = [
        [name, *(f"{value:.4g}" for value in values)]
        for name, *values in zip(*columns, strict=True)
    ]
    return TableBlock(coefficients.column_names[: 1 + MAX_CLASSES], rows)
