"""The sampler against the discrete Gaussian's own probabilities, and the grid of a release."""

import numpy as np
import pytest
from scipy import stats

from dsbo import RunError
from dsbo_node.privacy.discrete_gaussian import LARGEST_SIGMA, DiscreteGaussian
from dsbo_node.privacy.noise import NOISE_MARGIN, NoiseSource, compute_grid_spacing

DRAWS = 2_000_000


def fit(sampler):
    """The p-value of a chi-squared test on every number, with the far tails in one bin each."""
    sigma, drawn = sampler.sigma, sampler.sample(DRAWS, NoiseSource(bytes(32))._draw_words)
    numbers, edge = np.arange(-20 * sigma, 20 * sigma + 1), int(3.5 * sigma)
    chances = np.exp(-(numbers**2) / (2 * sigma**2))
    expected = np.bincount(numbers.clip(-edge, edge) + edge, chances / chances.sum() * DRAWS)
    observed = np.bincount(drawn.astype(int).clip(-edge, edge) + edge)
    return stats.chisquare(observed, expected).pvalue


@pytest.mark.parametrize("sigma", [1, 4, 32, 256])
def test_the_sampler_fits_the_discrete_gaussian(sigma):
    assert fit(DiscreteGaussian(sigma)) > 0.01


def test_that_fit_fails_without_the_rejection_step():
    sampler = DiscreteGaussian(256)
    sampler._floors[np.isfinite(sampler._floors)] = -1
    assert fit(sampler) < 1e-6


def test_the_tiles_cover_the_density_out_to_its_far_tails():
    """No sample could show an error out there, so the table itself is checked."""
    sampler = DiscreteGaussian(LARGEST_SIGMA)
    is_used = np.isfinite(sampler._floors)
    blocks, tiles = np.unique(sampler._blocks[is_used], return_counts=True)
    assert blocks.tolist() == list(range(-13 * 32, 13 * 32))
    nearest = np.where(blocks < 0, blocks + 1, blocks) / 32
    assert (tiles * sampler._height >= np.exp(-(nearest**2) / 2) * (1 - 1e-9)).all()
    covered = slice(sampler._covered_tiles)
    furthest = np.where(sampler._blocks < 0, sampler._blocks, sampler._blocks + 1)[covered] / 32
    tops = (sampler._floors[covered] + 1) * sampler._height
    assert (tops <= np.exp(-(furthest**2) / 2) * (1 + 1e-9)).all()


def test_at_the_sigma_of_releases_the_shape_and_the_low_bits_are_right():
    drawn = DiscreteGaussian(LARGEST_SIGMA).sample(DRAWS, NoiseSource(bytes(32))._draw_words)
    assert (drawn == drawn.round()).all()
    assert stats.kstest(drawn / LARGEST_SIGMA, "norm").pvalue > 0.01
    assert stats.chisquare(np.bincount(drawn.astype(np.int64) % 1024)).pvalue > 0.01
    assert abs(np.corrcoef(drawn[::2] ** 2, drawn[1::2] ** 2)[0, 1]) < 0.004


def test_a_release_lies_on_a_grid_that_does_not_depend_on_the_values():
    values = np.random.default_rng(0).normal(size=100_000)
    spacing = compute_grid_spacing(sensitivity=0.3, multiplier=10, size=values.size)
    noised = NoiseSource(bytes(32)).add_noise(values, 0.3, 10)
    assert (noised == (noised / spacing).round() * spacing).all()
    assert (noised - values).std() == pytest.approx(3 * NOISE_MARGIN, rel=0.01)
    # What lies between two points of the grid leaves no trace.
    nudged = (values / spacing).round() * spacing + spacing / 4
    assert (NoiseSource(bytes(32)).add_noise(nudged, 0.3, 10) == noised).all()


@pytest.mark.parametrize("size", [1, 10**4, 10**8])
@pytest.mark.parametrize("multiplier", [0.3, 5, 3000])
def test_the_noise_pays_for_the_rounding(size, multiplier):
    spacing = compute_grid_spacing(2.0, multiplier, size)
    after_rounding = 1.001 * 2.0 + spacing * size**0.5
    assert (LARGEST_SIGMA**2 - 4) ** 0.5 * spacing >= multiplier * after_rounding


@pytest.mark.parametrize(
    ("sensitivity", "multiplier", "size"),
    [(0, 1, 1), (-1, 1, 1), (np.nan, 1, 1), (np.inf, 1, 1), (1, 0, 1), (1, 1e6, 10**8)],
)
def test_a_release_that_the_noise_would_not_cover_is_refused(sensitivity, multiplier, size):
    with pytest.raises(RunError, match="privacy cannot cover"):
        compute_grid_spacing(sensitivity, multiplier, size)
