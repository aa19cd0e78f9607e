"""Masked sums are those of plain arithmetic, for numbers of any size."""

import math
from functools import reduce

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from dsbo import RunError
from dsbo_node.data.tables.agreement.profiles import NumberProfile
from dsbo_node.data.tables.agreement.site_gaps import sum_profile
from dsbo_node.masking.fixed_point import COUNTS, LONG_INTEGERS, NARROW, add_words
from dsbo_node.masking.maxima import read_maxima, spread_over_grid
from dsbo_node.masking.pairwise_masks import MOST_PARTNERS, PairwiseMasks, list_partners
from dsbo_node.masking.pending_sums import PendingSums, Summand
from dsbo_node.summaries.maximum import round_up_to_grid


def draw_masks(sites):
    keys = [X25519PrivateKey.generate() for _ in range(sites)]
    public = [key.public_key().public_bytes_raw() for key in keys]
    return [PairwiseMasks(site, key, public) for site, key in enumerate(keys)]


def add_up(values_by_site, number_format):
    masks = draw_masks(len(values_by_site))
    sites = [
        PendingSums([Summand(values, number_format)], own)
        for values, own in zip(values_by_site, masks, strict=True)
    ]
    while not sites[0].is_complete:
        total = reduce(sites[0].add, [site.build_message() for site in sites])
        for site in sites:
            site.accept(total)
    return sites[0].totals[0]


EDGES = st.sampled_from([0, 1, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1)


@given(st.lists(st.tuples(EDGES, EDGES), min_size=1, max_size=4), st.booleans())
def test_words_carry_as_pythons_integers_do(pairs, subtract):
    first, second = np.array(pairs, np.uint64).T[:, :, None].copy()
    a, b = (int.from_bytes(each.tobytes(), "little") for each in (first, second))
    add_words(first, second, subtract)
    expected = (a - b if subtract else a + b) % 2 ** (64 * len(pairs))
    assert int.from_bytes(first.tobytes(), "little") == expected


@given(st.integers(-60, 80), st.integers(3, 6), st.integers(0, 1000))
def test_floats_of_any_size_keep_the_precision_of_a_float32(exponent, sites, seed):
    values = np.random.default_rng(seed).normal(size=(sites, 5)) * 10.0**exponent
    exact = np.array([math.fsum(column) for column in values.T])
    assert np.abs(add_up(values, NARROW) - exact).max() <= sites * 2**-24 * np.abs(exact).max()


@given(st.lists(st.integers(-(2**900), 2**900), min_size=3, max_size=5))
def test_long_integers_are_exact(values):
    assert add_up([np.array([each], object) for each in values], LONG_INTEGERS) == [sum(values)]


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_value_that_fits_no_format_spoils_only_its_own_total(bad):
    total = add_up(np.array([[1, bad], [2, 1], [3, 1]]), NARROW)
    assert total[0] == 6 and np.isnan(total[1])


def test_masks_cancel_in_a_run_that_is_too_large_for_keys_between_all_pairs():
    sites = MOST_PARTNERS + 8
    assert len(list_partners(0, sites)) == MOST_PARTNERS
    assert add_up(np.arange(sites)[:, None], COUNTS) == [sum(range(sites))]


def test_a_sum_without_one_site_is_refused():
    sites = [PendingSums([Summand(np.ones(3), NARROW)], own) for own in draw_masks(4)]
    with pytest.raises(RunError, match="masks do not cancel"):
        sites[0].accept(reduce(sites[0].add, [site.build_message() for site in sites[:3]]))


def test_a_maximum_is_found_from_a_sum():
    values = round_up_to_grid(np.array([[0, 3.0], [0, 700.0], [0, 0.01]]))
    total = add_up([spread_over_grid(own) for own in values], COUNTS)
    assert read_maxima(total).tolist() == values.max(0).tolist()


def test_the_comparison_of_sites_gets_no_sites_exact_mean_or_size():
    one = NumberProfile(54.1, 9.1, nonzero_rows=303, log_mean=3.98, log_deviation=0.178)
    other = NumberProfile(53.8, 8.9, nonzero_rows=9000, log_mean=3.975, log_deviation=0.18)
    assert sum_profile(one) == sum_profile(other)
