"""This module shows the largest coefficients of a linear model, and a site's changes to them."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsbo_node.common.errors import DsboError
from dsbo_node.data.tables.encoding.column_encoders import INDICATOR_SUFFIX
from dsbo_node.run_directory.layout import NodeFolder
from launcher.prediction.coefficients import compute_coefficients
from launcher.prediction.trained_model import TrainedModel
from launcher.report.blocks import Block, Heading, Paragraph, TableBlock
from launcher.report.report_inputs import ReportInputs
from launcher.report.shared_model import load_shared_model
from launcher.terminal.formatting import format_number

MAX_FEATURES = 20
MAX_CLASSES = 20


def show_coefficients(inputs: ReportInputs, model_file: Path) -> Iterator[Block]:
    """Yield a table of a built-in linear model's shared coefficients."""
    try:
        model = load_shared_model(model_file)
        coefficients = _compute_shared_coefficients(model)
    except DsboError:  # There is no shared model if, for example, each site has its own head.
        return

    feature_count = len(inputs.feature_names)
    shown = f"the {MAX_FEATURES} of {feature_count:,}" if feature_count > MAX_FEATURES else "those"
    yield Heading("Coefficients")
    text = (
        f"What one more unit of a column adds to {inputs.score_name}. First come {shown} that move "
        "it most."
    )
    if any(name.endswith(INDICATOR_SUFFIX) for name in inputs.feature_names):
        text += (
            f" A name that ends in '{INDICATOR_SUFFIX.strip()}' shows what an empty or wild cell"
            " adds, compared with the column's mean."
        )
    yield Paragraph(text)
    yield _tabulate_largest(coefficients, model, "weight")


def show_site_coefficients(model_file: Path, site: NodeFolder) -> Iterator[Block]:
    """Yield a table of what a site's own effects add to the shared coefficients."""
    shared = _compute_shared_coefficients(load_shared_model(model_file))
    model = TrainedModel(site.path)
    own = compute_coefficients(model)
    differences = map(pc.subtract, own.columns[1:], shared.columns[1:])
    yield Paragraph(
        "What this site adds to the shared coefficients, with the largest changes first."
    )
    table = pa.Table.from_arrays([own.column(0), *differences], own.column_names)
    yield _tabulate_largest(table, model, "site_weight")


# Every site's page has them, and a live page is built again and again.
_compute_shared_coefficients = lru_cache(maxsize=1)(compute_coefficients)


def _tabulate_largest(coefficients: pa.Table, model: TrainedModel, weight_name: str) -> TableBlock:
    """Return the features for which these weights of y are largest, and then the intercept."""
    weights = model.y[weight_name] if isinstance(model.y, dict) else model.y.weight
    # The model's own weights apply to scaled features, so their sizes can be compared. With site
    # effects, a weight for the intercept comes before them.
    weight_sizes = weights.detach().abs().amax(0).numpy()[1 - len(coefficients) :]
    largest_features = np.argsort(-weight_sizes, kind="stable")[:MAX_FEATURES]
    # Row 0 is the intercept, and column 0 has the names.
    selected = coefficients.take([*(largest_features + 1), 0])
    columns = [column.to_pylist() for column in selected.columns[: 1 + MAX_CLASSES]]
    rows = [
        [name, *(format_number(value, 4) for value in values)]
        for name, *values in zip(*columns, strict=True)
    ]
    return TableBlock(coefficients.column_names[: 1 + MAX_CLASSES], rows)
