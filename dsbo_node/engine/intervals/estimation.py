"""This module decides whether the final model gets intervals, and has all sites estimate them."""

import math

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.intervals.fitted_model import FittedModel
from dsbo_node.engine.intervals.refit import ExactFit, PooledLoss, fit_exactly
from dsbo_node.engine.intervals.site_loss import SiteLoss
from dsbo_node.engine.intervals.weight_estimates import Floats, NoEstimates, WeightEstimates
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.run_directory.layout import Status
from dsbo_node.summaries.information import EstimatesOfRoot, FittedRowCounts

# Time and memory grow with the square of the parameters, and with the rows times the parameters.
MOST_PARAMETERS = 400
# Only `intervals: true` goes beyond these two.
MOST_VALUES = 2**25
MOST_SITES = 200
# An estimate from less than this is too far from normal for its interval to hold.
ROWS_FOR_EACH_PARAMETER = 10
EVENTS_FOR_EACH_PARAMETER = 3
FEWEST_GROUPS = 30
FEWEST_DEGREES_OF_FREEDOM = 10
SMALLEST_SENT_SHARE = 0.25


def estimate_weights(
    active_view: ActiveView, point: BilevelIterate, status: Status
) -> WeightEstimates | NoEstimates:
    """Estimate the weights of the final model, together with all members."""
    setup, merge = active_view.setup, active_view.transport.merge
    if reason := _find_unfit_setting(active_view, status):
        return NoEstimates(reason)
    model = FittedModel(setup, point)
    if reason := _find_excess_size(setup, model):
        return NoEstimates(reason)

    # A site whose `weighting` is 0 has had no part in the model.
    sites = [model.read_site(held) for held in np.flatnonzero(setup.weights).tolist()]
    own_counts = FittedRowCounts(by_level=None, sent_by_level=None)
    for rows, sent in sites:
        own_counts = own_counts.join(sent.count(rows.weight))
    counts = merge(own_counts)
    is_likelihood = model.has_fixed_variance and _are_rows_alike_and_independent(counts)
    if reason := _find_lack_of_rows(setup, model, counts, is_likelihood):
        return NoEstimates(reason)

    has_site_effects = setup.run.problem.has_site_effects
    loss = PooledLoss(
        sites=[
            (
                SiteLoss(model.loss, rows, has_own_intercept=has_site_effects),
                sent.compute_multiplicities(counts),
            )
            for rows, sent in sites
        ],
        penalties=model.parameter_penalties,
        counts=counts,
        own_share=own_counts.rows / counts.rows,
        merge=merge,
    )
    fit = fit_exactly(loss, model.parameters, is_likelihood=is_likelihood)
    own_arrays = _flatten_fit(model, fit) if fit and active_view.is_root else {}
    if not (arrays := merge(EstimatesOfRoot(own_arrays)).arrays):
        return NoEstimates("the exact fit was not found from this model; try more rounds")
    return _gather_estimates(model, arrays, counts, is_robust=not is_likelihood)


def _find_unfit_setting(active_view: ActiveView, status: Status) -> str | None:
    setup, run = active_view.setup, active_view.setup.run
    if not active_view.release.shares_exact_scores:
        return "they need exact sums, which a run with `privacy` does not send"
    if not run.intervals:
        return "the run has `intervals: false`"
    if not run.problem.may_have_intervals:
        return (
            "they are only for the linear and additive models of l2-tuning, and would be wrong for "
            "a network, or where tuning decides how much rows count"
        )
    if not isinstance(run.data, TableData) or not setup.input_spec["features"]:
        return "they are only for the columns of a table"
    if not run.data.standardize:
        return "the run has `standardize: false`"
    if run.problem.params.get("intercept") is False:
        return "the model has no intercept"
    if status != "finished":
        return "the run was stopped; resume it to its end"
    return None


def _find_excess_size(setup: Setup, model: FittedModel) -> str | None:
    totals = setup.split_totals
    size = model.parameter_count
    if size > MOST_PARAMETERS:
        return f"they would need {size:,} weights, and the limit is {MOST_PARAMETERS}"
    rows = totals.train + totals.val + totals.holdout
    if setup.run.intervals == "auto" and (rows * size > MOST_VALUES or totals.agents > MOST_SITES):
        return "they would slow a run of this size; ask for them with `intervals: true`"
    return None


def _are_rows_alike_and_independent(counts: FittedRowCounts) -> bool:
    has_equal_weights = math.isclose(counts.squared_weights * counts.rows, counts.weights**2)
    return has_equal_weights and counts.sent_groups == counts.sent_rows


def _find_lack_of_rows(
    setup: Setup, model: FittedModel, counts: FittedRowCounts, is_likelihood: bool
) -> str | None:
    needed = max(ROWS_FOR_EACH_PARAMETER * model.unpenalised_count, FEWEST_GROUPS)
    if counts.rows < needed:
        return f"so many columns and levels need {needed:,} rows, and there are {counts.rows:,}"
    needed_events = EVENTS_FOR_EACH_PARAMETER * model.unpenalised_count
    if (events := _count_events(setup, counts.rows)) < needed_events:
        return (
            f"so many columns and levels need {needed_events:,} events, or rows outside the "
            f"commonest class, and there are about {events:,.0f}"
        )
    if counts.sent_rows < max(needed / 2, SMALLEST_SENT_SHARE * counts.rows):
        return (
            f"under the rule for small numbers, the sites may send sums of only "
            f"{counts.sent_rows:,} of their {counts.rows:,} rows"
        )
    if counts.sent_groups < FEWEST_GROUPS:
        return f"they need {FEWEST_GROUPS} groups of rows, and there are {counts.sent_groups}"
    assert counts.sent_by_level is not None
    if not is_likelihood and not model.select_outcomes(counts.sent_by_level).all():
        return "no site has enough rows of the rarest outcome to send their sums"
    return None


def _count_events(setup: Setup, rows: int) -> float:
    """Return about how many events the rows have. A regression needs none."""
    if rates := setup.data_infos[0].rates:
        return rates.mean_events * rows
    if by_class := setup.classes.values():
        return (1 - max(by_class) / sum(by_class)) * rows
    return math.inf


def _flatten_fit(model: FittedModel, fit: ExactFit) -> dict[str, Floats]:
    """Put the fit in the place of the model's weights, and leave out any baseline hazard."""
    weights = model.weights.copy()
    size = len(weights) * len(model.estimated)
    weights[:, model.estimated] = fit.parameters[:size].reshape(len(weights), -1)

    held_variances = np.zeros(weights.shape[1])
    if len(model.held_cosines):
        # All cosines have a variance of 1 and are nearly uncorrelated, so they curve alike.
        curvature = fit.curvatures[model.is_cosine_parameter].mean()
        precisions = curvature + model.penalties[model.held_cosines]
        held_variances[model.held_cosines] = fit.dispersion / precisions
    return {
        "weights": weights.ravel(),
        "covariance": fit.covariance[:size, :size].ravel(),
        "undetermined": fit.undetermined[:size].ravel(),
        "held_variances": held_variances,
    }


def _gather_estimates(
    model: FittedModel, arrays: dict[str, Floats], counts: FittedRowCounts, is_robust: bool
) -> WeightEstimates:
    size = len(model.weights) * len(model.estimated)
    return WeightEstimates(
        weights=arrays["weights"].reshape(model.weights.shape),
        estimated=model.estimated,
        covariance=arrays["covariance"].reshape(size, size),
        undetermined=arrays["undetermined"].reshape(size, -1),
        held_variances=arrays["held_variances"],
        rows=counts.rows,
        degrees_of_freedom=max(
            counts.sent_groups - model.unpenalised_count, FEWEST_DEGREES_OF_FREEDOM
        ),
        is_robust=is_robust,
        references=model.choose_references(counts),
    )
