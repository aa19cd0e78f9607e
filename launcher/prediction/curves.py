"""This module gives an additive model's curves, surfaces and their importance as tables."""

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import InputError
from dsbo_node.data.basis.effects import TermEffects, evaluate_terms, rank_terms
from dsbo_node.engine.outputs.curve_summary import calibrate_weights
from launcher.prediction.trained_model import TrainedModel

# These are the names of a term's effects: in all, and then the site's own part of them.
_EFFECT_NAMES = ("effect", "site_difference")
_IMPORTANCE_NAMES = ("importance", "site_difference")


def compute_curves(model: TrainedModel) -> pa.Table:
    """Return a table with a row for each point of each term, and for each of many classes."""
    tables = [_tabulate_term(term, model) for term in evaluate_model_terms(model)]
    return pa.concat_tables(tables).combine_chunks()


def compute_importance(model: TrainedModel) -> pa.Table:
    """Return a table with each term's standard deviation over the rows, with the largest first."""
    rows = [
        {"term": term.name, "kind": term.kind}
        | dict(zip(_IMPORTANCE_NAMES, term.deviations, strict=False))
        for term in rank_terms(evaluate_model_terms(model))
    ]
    return pa.Table.from_pylist(rows)


def evaluate_model_terms(model: TrainedModel) -> list[TermEffects]:
    """Return the intercept, the curves and the surfaces, with a site's effects if it has those."""
    basis = model.basis
    if basis is None or basis.is_linear:
        raise InputError(
            "only the models `additive` and `auto` have curves; for a linear model, see "
            "result.coefficients()"
        )
    assert model.encoder
    site_weight = model.y["site_weight"] if model.uses_site_effects else None
    weights = calibrate_weights(model.problem, model.x, model.y["weight"], site_weight)
    return evaluate_terms(basis, model.encoder, weights)


def _tabulate_term(term: TermEffects, model: TrainedModel) -> pa.Table:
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
    return pa.table(columns)
