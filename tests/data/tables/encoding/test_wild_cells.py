"""Which values are far from all others, and which only belong to a heavy tail."""

from functools import reduce

import numpy as np
import pytest
from scipy import sparse

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.agreement import measuring
from dsbo_node.data.tables.encoding.sparse_encoder import measure_value_range
from dsbo_node.data.tables.encoding.wild_cells import Bounds, Ranges, measure_ranges

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(70, 12, 400).round(1)
YEAR = 365.25 * 86400


def bounds_of(*sites, **options):
    ranges = (measure_ranges(np.array([site], float), 10, **options) for site in sites)
    return reduce(Ranges.join, ranges).to_bounds()


def wild_values(*sites, new=(), **options):
    values = np.concatenate([*sites, new])[None]
    return set(values[bounds_of(*sites, **options).find_wild_cells(values)])


@pytest.mark.parametrize(
    "added",
    [[9999], [4321], [-999] * 20, [-999] * 900, [5555] * 170, [-99, 999, 999, 1e9], [-1e30, 1e30]],
)
def test_far_values_are_wild_however_common(added):
    assert wild_values([*WEIGHTS, *added, np.nan]) == set(added)


@pytest.mark.parametrize(
    "ordinary, wild",
    [
        ([0, 1] * 50, 9999),
        ([0, 1] * 50, 5000),
        ([0] * 99 + [1], -999),
        ([1, 2, 3, 4, 5] * 9, -9),
        (RANDOM.uniform(500, 90_000, 300), -999),
        (WEIGHTS[:12], 7000),
    ],
)
def test_wild_values_among_flags_grades_incomes_and_few_rows(ordinary, wild):
    assert wild_values([*ordinary, wild]) == {wild}


@pytest.mark.parametrize("small", [[-999] * 50, [70, 71, -999], [np.nan] * 20 + [-999]])
def test_a_site_that_cannot_tell_goes_by_the_others(small):
    assert wild_values(WEIGHTS, small) == {-999}


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(0, 1.5, 2000),
        lambda random: random.standard_t(3, 2000),
        lambda random: random.lognormal(7, 1, 2000) * (random.random(2000) < 0.03),
        lambda random: random.negative_binomial(0.1, 0.02, 2000),
        lambda random: random.poisson(0.02, 2000),
        lambda random: random.random(2000) < 0.002,
        lambda random: random.random(2000) + 500 * (random.random(2000) < 0.1),
        lambda random: random.integers(18, 100, 2000),
    ],
)
def test_heavy_tails_counts_and_rare_flags_stay_whole(draw):
    for seed in range(10):
        assert not wild_values(*np.split(draw(np.random.default_rng(seed)), 4))


def test_a_new_value_is_wild_only_if_it_is_far_out():
    assert wild_values(WEIGHTS, new=[0, -20, 250, 999, 3000]) == {999, 3000}


def test_dates_may_be_years_later_than_a_short_range():
    month = 50 * YEAR + RANDOM.uniform(0, YEAR / 12, 100)
    far = [-70 * YEAR, 8030 * YEAR]
    assert wild_values([*month, *far], new=[60 * YEAR], are_dates=True) == set(far)


def test_a_common_target_is_wild_only_if_it_is_a_marker():
    salaries = [*RANDOM.uniform(1000, 1100, 300), *[0] * 60, *[-999] * 60, 1e7]
    assert wild_values(salaries, are_targets=True) == {-999, 1e7}


def test_a_range_does_not_follow_one_row_and_needs_enough_of_them():
    block = np.array([[*WEIGHTS, 111.3], [*WEIGHTS, 119.8], [*WEIGHTS[:9], *[np.nan] * 392]])
    ranges = measure_ranges(block, 10)
    for numbers in (ranges.low, ranges.high, ranges.reach):
        assert numbers[0] == numbers[1] and numbers[0] not in block and np.isnan(numbers[2])


def test_a_block_gives_what_its_columns_give_alone():
    block = RANDOM.lognormal(size=(30, 60)).round(1)
    block[RANDOM.random(block.shape) < 0.2] = np.nan
    block[::3, :5], block[::4, 7], block[5] = -999, 1e6, np.nan
    together = measure_ranges(block, 10).to_bounds().find_wild_cells(block)
    alone = [bounds_of(column).find_wild_cells(column[None])[0] for column in block]
    assert np.array_equal(together, alone) and together[::4, 7].all()


def test_sparse_values_share_a_range_that_a_feature_with_its_own_unit_widens():
    counts = RANDOM.poisson(0.3, (200, 40)).astype(float)
    counts[:150, 1], counts[0, 2] = -999, 9e12

    def find_wild(cells):
        bounds = Bounds.around(*measure_value_range(sparse.csr_array(cells), 10))
        return set(cells[bounds.find_wild_cells(cells)])

    assert find_wild(counts) == {-999, 9e12}
    counts[:, 3], counts[:, 4] = RANDOM.integers(2019, 2022, 200), 5e7 * (counts[:, 4] > 0)
    assert find_wild(counts) == {-999, 9e12}


def test_an_embedding_has_no_wild_values_but_its_target_may():
    values = np.append(np.linspace(0, 1, 50), 9999)
    settings = TableData(name="table", text="review", task="regression")
    ranges = measuring.measure_ranges({"e1": values, "y": values}, slice(None), settings, 1)
    assert list(ranges) == ["y"]
