"""This module gives an additive model's curves, surfaces and their importance as tables."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import InputError
from dsbo_node.data.basis.effects import (
    Intervals,
    TermEffects,
    evaluate_terms,
    expand_axes,
    rank_terms,
)
from dsbo_node.engine.intervals.weight_estimates import WeightEstimates
from launcher.prediction.saved_model import SavedModel

# These are the names of a term's effects: in all, and then the site's own part of them.
_EFFECT_NAMES = ("effect", "site_difference")
_IMPORTANCE_NAMES = ("importance", "site_difference")


def compute_curves(model: SavedModel) -> pa.Table:
    """Return a table with a row for each point of each term, and for each of many classes."""
    tables = [_tabulate_term(term, model) for term in evaluate_model_terms(model)]
    return pa.concat_tables(tables).combine_chunks()


def compute_importance(model: SavedModel) -> pa.Table:
    """Return a table with each term's standard deviation over the rows, with the largest first."""
    rows = [
        {"term": term.name, "kind": term.kind}
        | dict(zip(_IMPORTANCE_NAMES, term.deviations, strict=False))
        for term in rank_terms(evaluate_model_terms(model))
    ]
    return pa.Table.from_pylist(rows)


def evaluate_model_terms(model: SavedModel) -> list[TermEffects]:
    """Return the intercept, the curves and the surfaces, with a site's effects if it has those."""
    basis = model.basis
    if basis is None or basis.is_linear:
        raise InputError(
            "only the models `additive` and `auto` have curves; for a linear model, see "
            "result.coefficients()"
        )
    assert model.encoder
    weights = model.weights[:, None]
    if model.uses_site_effects:
        weights = np.stack([model.weights + model.site_weights, model.site_weights], axis=1)
    terms = evaluate_terms(basis, model.encoder, weights)
    if isinstance(model.estimates, WeightEstimates) and not model.uses_site_effects:
        return _add_bands(terms, model, model.estimates)
    return terms


def _add_bands(
    terms: list[TermEffects], model: SavedModel, estimates: WeightEstimates
) -> list[TermEffects]:
    """Give each curve the band around the exact fit. The intercept and the pairs get none."""
    assert model.basis and model.encoder
    outputs, function_count = estimates.weights.shape
    # What a curve adds to all classes alike changes no prediction, so the rows cannot tell it.
    of_outputs = np.eye(outputs) - (1 / outputs if outputs > 1 else 0)
    scale, _ = model.encoder.score_scaling
    refitted = evaluate_terms(model.basis, model.encoder, estimates.weights.T[:, None])
    axes = [term.axes[0] for term in terms if term.kind == "curve"]
    banded = terms.copy()
    for at, (positions, functions) in enumerate(expand_axes(model.basis, axes), start=1):
        term = terms[at]
        of_functions = np.zeros((len(functions), function_count))
        of_functions[:, positions] = scale * (functions - term.shares @ functions)
        errors = estimates.compute_standard_errors(of_functions, of_outputs)
        if not term.shares[-1]:  # No row is known to lack this column.
            errors[-1] = np.nan
        values = refitted[at].effects[:, 0] @ of_outputs
        banded[at] = replace(term, band=Intervals.around(values, errors, estimates.quantile))
    return banded


def _tabulate_term(term: TermEffects, model: SavedModel) -> pa.Table:
    count, _, outputs = term.effects.shape
    rows = np.tile(np.arange(count), outputs)
    columns = {"term": pa.repeat(term.name, len(rows)), "kind": pa.repeat(term.kind, len(rows))}
    for side, prefix in enumerate(("", "second_")):
        names = labels = pa.nulls(len(rows), pa.string())
        values = pa.nulls(len(rows), pa.float64())
        if side < len(term.axes):
            axis, points = term.axes[side], term.points[side][rows]
            names = pa.repeat(axis.name, len(rows))
            values = pa.array(axis.values[points], mask=np.isnan(axis.values[points]))
            labels = pa.array(axis.labels, pa.string()).take(points)
        columns |= {f"{prefix}column": names, f"{prefix}value": values, f"{prefix}label": labels}
    columns["share"] = pa.array(term.shares[rows])
    if outputs > 1:
        classes = pa.array(model.input_spec["classes"], pa.string())
        columns["class"] = classes.take(np.repeat(np.arange(outputs), count))
    for name, effects in zip(_EFFECT_NAMES, term.effects.transpose(1, 2, 0), strict=False):
        columns[name] = pa.array(effects.ravel())
    band = term.band or Intervals.unknown((count, outputs))
    for name, values in band._asdict().items():
        columns[name] = pa.array(values.T.ravel(), from_pandas=True)  # NaN becomes null.
    return pa.table(columns)
