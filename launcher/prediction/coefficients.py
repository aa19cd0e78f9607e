"""Expresses a linear model in the units of the user's columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import InputError
from dsbo_node.data.basis.effects import Intervals
from dsbo_node.data.basis.functions import BasisFunctions
from dsbo_node.data.input_spec import get_task
from dsbo_node.data.tables.columns.column_types import DAY
from dsbo_node.data.tables.encoding.column_encoders import (
    INDICATOR_SUFFIX,
    NumberEncoder,
    TimeEncoder,
)
from dsbo_node.engine.intervals.weight_estimates import (
    CategoryReference,
    NoEstimates,
    WeightEstimates,
)
from launcher.prediction.saved_model import SavedModel

RATIO_NAMES = {"classification": "odds_ratio", "counts": "rate_ratio", "survival": "hazard_ratio"}
UNDETERMINED = (
    "the rows do not determine it: it repeats other columns, decides the outcome by itself, or "
    "is too rare at every site"
)
NO_INTERCEPT_INTERVAL = (
    "the intercept has no interval beside a baseline hazard, the sites' own intercepts, or a "
    "coefficient that the rows do not determine"
)
ONLY_SHARED = "only the shared model has them, and these include a site's own effects"


class _FeatureScaling(NamedTuple):
    """Each feature is (value − shift) / scale, and its coefficient is given per `unit` of value."""

    shifts: np.ndarray
    scales: np.ndarray
    units: np.ndarray


@dataclass(frozen=True)
class Coefficients:
    """These are a linear model's coefficients, with the intercept first.

    Attributes:
        features: The name of each row.
        scores: The name of each column: `coefficient`, or else those of three or more classes.
        values: The model's own coefficients, in the shape (features, scores).
        intervals: Those of the exact fit without a penalty, in the same shape.
        references: For each level of a category, the feature that it is compared with.
        left_out: Why there are no intervals at all, if there are none.
        ratio_name: What the exponential of a coefficient is. A regression has no such name.
    """

    features: list[str]
    scores: list[str]
    values: np.ndarray
    intervals: Intervals
    references: dict[str, str]
    left_out: str | None
    ratio_name: str | None

    def to_table(self) -> pa.Table:
        """Return the table of `Result.coefficients`."""
        columns = [("feature", pa.array(self.features))]
        columns += zip(self.scores, map(pa.array, self.values.T), strict=True)
        if len(self.scores) == 1:
            columns += self._tabulate_intervals(score=0).items()
        elif self.left_out:
            return _join_columns(columns)
        for score, name in enumerate(self.scores[1:], start=1):
            own = self._tabulate_intervals(score)
            columns += [(f"{key}_{name}", values) for key, values in own.items()]
        references = pa.array(map(self.references.get, self.features), pa.string())
        notes = pa.array(self._explain_gaps(), pa.string())
        return _join_columns([*columns, ("reference", references), ("note", notes)])

    def compute_ratios(self) -> Intervals:
        """Return the exponentials of the estimates and their limits. The intercept is no ratio."""
        with np.errstate(over="ignore"):
            ratios = np.exp(self.intervals)
        ratios[:, 0] = np.nan
        return Intervals(*ratios)

    def _explain_gaps(self) -> list[str | None]:
        """Say of each row why it has no interval. If none has one, only the first row says why."""
        if self.left_out:
            return [f"no intervals: {self.left_out}", *(None for _ in self.features[1:])]
        lacks_interval = np.asarray(np.isnan(self.intervals.std_error).any(1))
        notes = [UNDETERMINED if lacks else None for lacks in lacks_interval[1:]]
        return [NO_INTERCEPT_INTERVAL if lacks_interval[0] else None, *notes]

    def _tabulate_intervals(self, score: int) -> dict[str, pa.Array]:
        columns = self.intervals._asdict()
        if name := self.ratio_name:
            ratios = self.compute_ratios()
            columns |= {
                name: ratios.estimate,
                f"{name}_low": ratios.low,
                f"{name}_high": ratios.high,
            }
        # With `from_pandas`, NaN becomes null.
        return {key: pa.array(each[:, score], from_pandas=True) for key, each in columns.items()}


def compute_coefficients(model: SavedModel) -> Coefficients:
    """Return the coefficients of the intercept and of each feature, and how sure they are."""
    if model.run.problem.has_curves:
        raise InputError(
            "this model has a curve for each column, and no coefficients; see result.curves() and "
            "result.importance()"
        )
    if not model.run.problem.is_linear:
        raise InputError(
            "only a built-in problem's linear model has coefficients; see result.module()"
        )
    weights = order_by_feature(model, model.weights + model.site_weights)
    feature_count, score_count = len(weights) - 1, weights.shape[1]
    input_spec = model.input_spec
    features = input_spec["features"] or [f"x{number + 1}" for number in range(feature_count)]
    scores = ["coefficient"]
    if score_count > 1:
        scores = list(input_spec["classes"] or map(str, range(score_count)))
    values = _convert_to_column_units(model, weights)
    values[0] += _get_score_scaling(model)[1]
    own = Coefficients(
        features=["(intercept)", *features],
        scores=scores,
        values=values,
        intervals=Intervals.unknown(values.shape),
        references={},
        left_out=None,
        ratio_name=RATIO_NAMES.get(get_task(input_spec)),
    )
    if isinstance(model.estimates, NoEstimates):
        return replace(own, left_out=model.estimates.reason)
    return _add_intervals(own, model, model.estimates)


def _add_intervals(
    own: Coefficients, model: SavedModel, estimates: WeightEstimates
) -> Coefficients:
    """Compare levels with their reference and classes with the first, and add the intervals.

    Without a penalty, the rows tell only such differences. They give the same predictions.
    """
    features, of_rows, references = _compare_with_references(own.features, estimates.references)
    of_outputs = np.eye(len(own.scores))
    if len(own.scores) > 1:
        of_outputs[:, 0] -= 1
    values = of_rows @ own.values @ of_outputs.T
    compared = replace(own, features=features, values=values, references=references)
    if model.uses_site_effects:
        return replace(compared, intervals=Intervals.unknown(values.shape), left_out=ONLY_SHARED)

    of_functions = of_rows @ _convert_to_column_units(model, np.eye(len(own.features)))
    refitted = of_functions @ estimates.weights.T @ of_outputs.T
    refitted[0] += _get_score_scaling(model)[1]
    errors = estimates.compute_standard_errors(of_functions, of_outputs)
    if model.run.problem.has_site_effects or get_task(model.input_spec) == "survival":
        errors[0] = np.nan
    return replace(compared, intervals=Intervals.around(refitted, errors, estimates.quantile))


def _compare_with_references(
    features: list[str], categories: list[CategoryReference]
) -> tuple[list[str], np.ndarray, dict[str, str]]:
    """Return the new rows' names, the matrix that gives them from the old, and their references.

    The intercept takes up each reference level. A row without any level must then give that back,
    so a category with gaps gets a feature for them, like a number's.
    """
    names, identity = features.copy(), np.eye(len(features))
    rows = list(identity.copy())
    references = {}
    further = []
    for category in categories:
        reference = 1 + category["reference"]  # Position 0 is the intercept.
        rows[0] += identity[reference]
        for level in category["features"]:
            rows[1 + level] -= identity[reference]
            references[names[1 + level]] = names[reference]
        gaps = category["column"] + INDICATOR_SUFFIX
        if gaps in names:  # A date has this feature already.
            rows[names.index(gaps)] -= identity[reference]
        elif category["has_gaps"]:
            further.append((2 + category["features"][-1], len(names)))
            names.append(gaps)
            rows.append(-identity[reference])
            references[gaps] = names[reference]
    order = list(range(len(features)))
    for place, row in reversed(further):
        order.insert(place, row)
    return [names[row] for row in order], np.array(rows)[order], references


def _convert_to_column_units(model: SavedModel, weights: np.ndarray) -> np.ndarray:
    """Turn a bias and weights of the scaled features, by row, into those of the raw columns."""
    scaling = _get_feature_scaling(model, len(weights) - 1)
    intercepts = weights[0] - (scaling.shifts / scaling.scales) @ weights[1:]
    slopes = weights[1:] * (scaling.units / scaling.scales)[:, None]
    return np.asarray(np.vstack([intercepts, slopes]) * _get_score_scaling(model)[0])


def _get_score_scaling(model: SavedModel) -> tuple[float, float]:
    return model.encoder.score_scaling if model.encoder else (1.0, 0.0)


def _join_columns(columns: list[tuple[str, pa.Array]]) -> pa.Table:
    """Make a table whose names may repeat, since a class may have any name."""
    return pa.Table.from_arrays([values for _, values in columns], [name for name, _ in columns])


def order_by_feature(model: SavedModel, weights: np.ndarray) -> np.ndarray:
    """Turn weights of a linear model's functions into a bias, and a row for each feature."""
    if not model.basis:
        return weights
    functions = BasisFunctions(model.basis)
    by_feature = np.zeros_like(weights)
    by_feature[functions.first_sources] = weights * functions.scales
    return by_feature


def _get_feature_scaling(model: SavedModel, feature_count: int) -> _FeatureScaling:
    scaling = _FeatureScaling(
        shifts=np.zeros(feature_count),
        scales=np.full(feature_count, float(model.input_spec["divisor"])),
        units=np.ones(feature_count),
    )
    encoder = model.encoder
    if not encoder or model.run.has_lazy_tables:
        return scaling
    for column in encoder.columns:
        # Only a column's first feature can be a scaled number. The others are 0 or 1.
        if isinstance(column, NumberEncoder):
            position = encoder.feature_slices[column.name].start
            scaling.shifts[position] = column.shift
            scaling.scales[position] = column.scale
            if isinstance(column, TimeEncoder):  # It is held in seconds, but reported per day.
                scaling.units[position] = DAY
    if encoder.indexed:
        scaling.scales[feature_count - len(encoder.indexed.scales) :] = encoder.indexed.scales
    return scaling
