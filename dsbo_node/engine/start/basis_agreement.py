"""The first members agree on an additive model's basis, or take over an earlier run's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsbo_node.common.errors import SettingError
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import DataWithInfo, Rows, move_rows_to_device
from dsbo_node.data.basis import knots, own_fit
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.basis.fine_detail import CurveDetailSearch
from dsbo_node.data.basis.pairs import PairSearch
from dsbo_node.data.minimum_row_counts import ROWS_FOR_ANY_FEATURES
from dsbo_node.summaries.base import MergeFunction, join_all
from dsbo_node.summaries.basis import PairAndDetailSums
from dsbo_node.summaries.rows import RowCounts

# Fewer held-out rows than this could not show whether a network helps.
FEWEST_HELD_OUT_ROWS_FOR_NETWORK = 150


def list_columns(site: DataWithInfo) -> list[knots.GriddedColumn]:
    from dsbo_node.data.tables.encoding.table_encoder import TableEncoder  # It imports Arrow.

    assert site.info.schema
    return knots.list_columns(TableEncoder.from_json(site.info.schema))


def make_linear_basis(site: DataWithInfo) -> Basis:
    """Return the basis of a linear model with site effects, for which nothing is sent."""
    return Basis([each.column for each in list_columns(site)], is_linear=True)


def inherit_basis(run: Run, stored: dict[str, Any] | None) -> Basis | None:
    """Return the basis of the run that `init_from` names, whose weights mean nothing without it."""
    earlier = Basis.from_json(stored) if stored else None
    had_curves = earlier is not None and not earlier.is_linear
    if had_curves != run.problem.has_curves or (earlier is not None) != run.problem.has_basis:
        if had_curves:
            kind, fix = "curves", "the model additive or auto"
        elif earlier:
            kind, fix = "a linear model with site effects", "model: linear with site_effects"
        else:
            kind, fix = "neither curves nor site effects", "its model"
        message = f"the earlier run had {kind}; use {fix} in problem.params, or remove init_from"
        raise SettingError("init_from", message, public=True)
    if earlier is None:
        return None
    return replace(earlier, has_network=earlier.has_network and run.may_have_network)


def agree_on_exact_basis(
    run: Run,
    sites: Mapping[str, DataWithInfo],
    row_counts: RowCounts,
    merge: MergeFunction,
    min_rows: int,
) -> Basis:
    """Agree on the knots, and then on pairs and detail, from the first members' training rows."""
    columns = list_columns(next(iter(sites.values())))
    training = [move_rows_to_device(site.train, "cpu") for site in sites.values()]
    own = (knots.count_features(columns, rows[0].numpy(), min_rows) for rows in training)
    curves = Basis(knots.place_knots(columns, merge(join_all(own))))
    if not own_fit.is_narrow_enough(curves):
        return curves

    classes = own_fit.choose_classes(row_counts.by_class)
    pair_search, detail_search = PairSearch(curves, max(len(classes), 1)), CurveDetailSearch(curves)

    def measure(rows: Rows, site: DataWithInfo) -> PairAndDetailSums:
        # A small site's sums would give its rows away, and its fit says little.
        fit = None
        if len(rows[0]) >= ROWS_FOR_ANY_FEATURES:
            groups = site.info.groups.get("train")
            fit = own_fit.fit_own_curves(
                curves,
                classes,
                rows[0],
                rows[-1],
                rates=site.info.rates,
                groups=groups,
                min_rows=min_rows,
            )
        return PairAndDetailSums(pair_search.measure(fit), detail_search.measure(fit))

    total = merge(join_all(map(measure, training, sites.values())))
    if not total.pairs.target_squares:  # No site has enough rows to fit curves of its own.
        return curves
    outputs = len(row_counts.by_class) if len(row_counts.by_class) > 2 else 1
    pairs = pair_search.choose(total.pairs, row_counts.train, outputs)
    can_judge_network = row_counts.holdout >= FEWEST_HELD_OUT_ROWS_FOR_NETWORK
    return replace(
        curves,
        columns=detail_search.choose(total.detail),
        pairs=pairs,
        unexplained=round(total.pairs.residual_squares / total.pairs.target_squares, 6),
        has_network=run.may_have_network and can_judge_network,
    )
