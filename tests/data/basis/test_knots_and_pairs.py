import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsbo_node.data.basis import knots
from dsbo_node.data.basis.basis import Basis, BasisColumn
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.basis.fine_detail import CurveDetailSearch
from dsbo_node.data.basis.own_fit import FIT_PENALTY, fit_own_curves
from dsbo_node.data.basis.pairs import PairSearch
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.encoding import decode_summary, encode_summary

GRID = knots.make_grid(zero=-0.3, density=64)


def list_numbers(count):
    columns = (BasisColumn(f"x{at}", f"x{at}", [at], True) for at in range(count))
    return [knots.GriddedColumn(column, GRID) for column in columns]


def count(scores):
    return knots.count_features(list_numbers(1), np.array(scores, float)[:, None], min_rows=10)


def fit_curves(features):
    columns = list_numbers(features.shape[1])
    return Basis(knots.place_knots(columns, knots.count_features(columns, features, 10)))


@given(st.lists(st.floats(-200, 200) | st.sampled_from([0.0, 1.0]), max_size=80))
def test_no_bin_has_few_rows_and_none_is_lost(scores):
    counts = count(scores).counts
    assert not ((counts > 0) & (counts < 10)).any()
    assert counts.sum() == (len(scores) if len(scores) >= 10 else 0)


def test_a_bin_of_gathered_rows_lies_at_none_of_their_values():
    (point,) = GRID[count([1.0] * 5 + [3.0] * 5).counts > 0]
    assert point == pytest.approx(2.0)


def test_a_level_that_few_rows_have_or_lack_is_not_counted():
    column = knots.GriddedColumn(BasisColumn("kind", "kind", [0, 1, 2], False))
    for rows_by_level, sent in (([60, 37, 3], [60, 37, 0]), ([96, 4, 0], [100, 0, 0])):
        features = np.repeat(np.eye(3), rows_by_level, axis=0)
        assert knots.count_features([column], features, 10).counts.tolist() == sent


def test_a_column_that_is_mostly_zero_leaves_room_for_its_other_values():
    random = np.random.default_rng(0)
    sites = [np.where(random.random(3000) < 0.9, -0.3, random.uniform(0, 4, 3000)) for _ in "ab"]
    (column,) = knots.place_knots(list_numbers(1), join_all(map(count, sites)))
    assert set(column.knots) <= set(GRID)
    assert (column.knots[0], column.shares[0]) == pytest.approx((-0.3, 0.9), abs=0.01)
    assert (np.diff(column.ranks) > 0).all() and column.ranks[-1] - column.ranks[1] > 0.6


def fit_at_two_sites(x, y, classes=()):
    """Return the curves of all rows, and the own fit of each half."""
    curves = fit_curves(x)
    halves = zip(torch.from_numpy(x).chunk(2), torch.from_numpy(y).chunk(2), strict=True)
    return curves, [fit_own_curves(curves, classes, *half) for half in halves]


def choose_pairs(x, y, classes=()):
    curves, fits = fit_at_two_sites(x, y, classes)
    search = PairSearch(curves, outcomes=1)
    pairs = search.choose(join_all(map(search.measure, fits)), len(x), outputs=1)
    return [(pair.first, pair.second) for pair in pairs]


@pytest.mark.parametrize("strength", [0, 1])
def test_the_pair_that_matters_comes_first(strength):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 4)).astype(np.float32)
    y = np.sin(2 * x[:, 0]) + strength * x[:, 1] * x[:, 3] + random.normal(size=3000)
    assert choose_pairs(x, y)[:1] == [(1, 3)] * strength


def test_columns_that_are_never_both_filled_are_no_pair():
    """Their products only repeat their curves, as those of gains and losses do."""
    random = np.random.default_rng(0)
    is_filled = random.integers(10, size=(8000, 1)) == [0, 1]
    x = np.where(is_filled, random.uniform(0, 4, (8000, 2)), -0.3).astype(np.float32)
    y = (is_filled * (3 + 3 * np.sin(8 * x))).sum(1) + random.logistic(size=8000) > 2
    assert choose_pairs(x, y.astype(int), classes=(1,)) == []


@pytest.mark.parametrize("rows", [50, 400])
def test_a_sites_own_fit_is_a_ridge_regression_on_the_smoother_cosines(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3)).astype(np.float32)
    curves, y = fit_curves(x), random.normal(size=rows)
    features = torch.from_numpy(x[:rows])
    fit = fit_own_curves(curves, (), features, torch.from_numpy(y))

    is_smooth = curves.frequencies <= 24
    design = BasisExpansion(curves).expand(features).double().numpy()[:, is_smooth]
    hessian = design.T @ design + np.diag(FIT_PENALTY * curves.frequencies[is_smooth] ** 2)
    residuals = y - design @ np.linalg.solve(hessian, design.T @ y)
    assert fit.residuals.values[0].numpy() == pytest.approx(residuals, abs=1e-3)

    sent = PairSearch(curves, outcomes=1).measure(fit)
    assert len(sent.sums) == 3 * 24**2
    assert len(encode_summary(sent)) < 11 * len(sent.sums) + 200
    assert np.array_equal(decode_summary(type(sent), encode_summary(sent)).sums, sent.sums)


def test_the_sums_of_products_have_the_variance_that_is_sent_with_them():
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 4)).astype(np.float32)
    curves, fits = fit_at_two_sites(x, random.normal(size=6000) * (1 + (x[:, 0] > 0)))
    total = join_all(map(PairSearch(curves, outcomes=1).measure, fits))
    assert np.std(total.sums / np.sqrt(total.variances)) == pytest.approx(1, abs=0.07)


def test_a_site_without_a_fit_sends_zeros_of_the_same_shape():
    x = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
    curves, (fit, _) = fit_at_two_sites(x, (x[:, 0] > 0).astype(int), classes=(1,))
    for search in (PairSearch(curves, outcomes=1), CurveDetailSearch(curves)):
        none, some = search.measure(None), search.measure(fit)
        assert none.sums.shape == some.sums.shape and some.sums.any()
        assert not any(np.any(field) for field in vars(none).values())


def test_a_fit_of_more_functions_than_rows_does_not_pass_noise_off_as_explained():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 12)).astype(np.float32)
    features, noise = torch.from_numpy(x[:60]), torch.from_numpy(random.normal(size=60))
    fit = fit_own_curves(fit_curves(x), (), features, noise)
    assert fit.residuals.squares > 0.6 * fit.residuals.target_squares


@pytest.mark.parametrize(("frequency", "degree"), [(3, 24), (70, 96), (150, 192)])
def test_a_curve_gets_as_many_cosines_as_its_detail_needs(frequency, degree):
    random = np.random.default_rng(0)
    x = random.uniform(-1.7, 1.7, (6000, 2)).astype(np.float32)
    first = fit_curves(x).columns[0]
    wave = np.sqrt(2) * np.cos(np.pi * frequency * np.interp(x[:, 0], first.knots, first.ranks))
    curves, fits = fit_at_two_sites(x, 0.3 * wave + x[:, 1] + random.normal(size=6000))
    search = CurveDetailSearch(curves)
    wavy, straight = search.choose(join_all(map(search.measure, fits)))
    assert wavy.degree == degree and straight.degree <= 48 and not straight.detail
    # The wave's squared weight is spread over the last band, which has half of the cosines.
    assert wavy.detail == pytest.approx(0.3**2 / (degree / 2) * (degree > 24), rel=0.4)


def test_nothing_that_is_sent_depends_on_the_few_cells_that_differ_from_a_columns_others():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 3)).astype(np.float32)
    curves, y = fit_curves(x), torch.from_numpy(random.normal(size=600))
    sent = []
    for rare_value in (1.377, -1.9):
        x[:, 0] = [rare_value] * 9 + [-0.3] * 591
        fit = fit_own_curves(curves, (), torch.from_numpy(x), y, min_rows=10)
        searches = PairSearch(curves, outcomes=1), CurveDetailSearch(curves)
        sent.append([encode_summary(search.measure(fit)) for search in searches])
    assert sent[0] == sent[1]
