import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsbo_node.data.basis import knots
from dsbo_node.data.basis.basis import Basis, BasisColumn
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.basis.pairs import FIT_PENALTY, PairSearch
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


@pytest.mark.parametrize("strength", [0, 1])
def test_the_pair_that_matters_comes_first(strength):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 4)).astype(np.float32)
    y = np.sin(2 * x[:, 0]) + strength * x[:, 1] * x[:, 3] + random.normal(size=3000)
    search = PairSearch(fit_curves(x), classes=())
    halves = zip(torch.from_numpy(x).chunk(2), torch.from_numpy(y).chunk(2), strict=True)
    pairs = search.choose(join_all(search.measure(*half) for half in halves), 3000, outputs=1)
    assert [(pair.first, pair.second) for pair in pairs[:1]] == [(1, 3)] * strength


@pytest.mark.parametrize("rows", [50, 400])
def test_a_site_sends_its_ridge_residuals_times_factors_of_different_columns(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3)).astype(np.float32)
    curves, y = fit_curves(x), random.normal(size=rows)
    features = torch.from_numpy(x[:rows])
    sent = PairSearch(curves, classes=()).measure(features, torch.from_numpy(y))

    functions = BasisExpansion(curves).expand(features).double().numpy()
    design, frequencies = (
        a[..., curves.frequencies <= 24] for a in (functions, curves.frequencies)
    )
    hessian = design.T @ design + np.diag(FIT_PENALTY * frequencies**2)
    residuals = y - design @ np.linalg.solve(hessian, design.T @ y)
    factors = [functions[:, term.span][:, 1:25] for term in curves.terms[1:]]
    expected = [
        (factors[at].T * residuals) @ np.hstack(factors[at + 1 :]) for at in range(len(factors) - 1)
    ]
    assert sent.sums == pytest.approx(np.concatenate(expected, axis=None), abs=2e-3)
    assert len(encode_summary(sent)) < 11 * len(sent.sums) + 200
    assert np.array_equal(decode_summary(type(sent), encode_summary(sent)).sums, sent.sums)


def test_a_small_site_sends_no_products():
    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    search, features = PairSearch(fit_curves(x), classes=(1,)), torch.from_numpy(x)
    small, large = (search.measure(features[:n], features[:n, 0] > 0) for n in (49, 200))
    assert small.sums.shape == large.sums.shape
    assert not (small.sums.any() or small.variances.any() or small.residual_squares)


def test_a_fit_of_more_functions_than_rows_does_not_pass_noise_off_as_explained():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 12)).astype(np.float32)
    features, noise = torch.from_numpy(x[:60]), torch.from_numpy(random.normal(size=60))
    sent = PairSearch(fit_curves(x), classes=()).measure(features, noise)
    assert sent.residual_squares > 0.6 * sent.target_squares
