"""A column in another unit is refused with the exact conversion, and a real difference is not."""

import numpy as np
import pytest

from tests.support.profiled_sites import compare

POUND = 0.45359237


def draw(seed, typical, spread, rows=300, zeros=0.0):
    random = np.random.default_rng(seed)
    return typical * random.lognormal(0, spread, rows) * (random.random(rows) >= zeros)


# Each has a name, the typical value, the spread of logarithms, and the way to the other unit.
QUANTITIES = [
    ("weight", 75, 0.2, 1 / POUND, 0),
    ("x1", 75, 0.2, 1 / POUND, 0),
    ("parcel_weight", 4, 0.6, 1 / POUND, 0),
    ("height", 170, 0.06, 1 / 2.54, 0),
    ("x1", 170, 0.06, 1 / 2.54, 0),
    ("glucose", 110, 0.25, 1 / 18.016, 0),
    ("x1", 110, 0.25, 1 / 18.016, 0),
    ("chol", 220, 0.2, 1 / 38.67, 0),
    ("creatinine", 1, 0.4, 88.4, 0),
    ("x1", 37, 0.02, 1.8, 32),
    ("temperature", 14, 0.4, 1.8, 32),
    ("income", 40_000, 1.2, 0.001, 0),
    ("x1", 0.2, 0.4, 100, 0),
    ("tenure", 3, 1.0, 12, 0),
]


@pytest.mark.parametrize(("name", "typical", "spread", "scale", "offset"), QUANTITIES)
def test_the_line_undoes_the_conversion(name, typical, spread, scale, offset):
    for sites, converted in [(2, "b"), (3, "a"), (3, "c"), (4, "cd"), (8, "efgh"), (8, "ac")]:
        for is_reversed in (False, True):
            tables = []
            for seed, site in enumerate("abcdefgh"[:sites]):
                values = draw(seed, typical, spread)
                is_other = (site in converted) != is_reversed
                tables.append({name: values * scale + offset if is_other else values})
            (found,) = compare(*tables)
            assert found.sites == tuple(converted)
            wanted = (scale, offset) if is_reversed else (1 / scale, -offset / scale)
            line = [found.site_settings.get(key, {name: 0})[name] for key in ("scale", "offset")]
            assert line == pytest.approx(wanted, rel=1e-8)


def test_zeros_wild_cells_and_a_real_difference_do_not_bend_the_factor():
    ours, theirs = draw(0, 5000, 0.8, 2000, zeros=0.9), draw(1, 9, 0.8, 2000, zeros=0.6)
    theirs[:40] = -999
    (found,) = compare({"gain": ours}, {"gain": theirs})
    assert found.site_settings == {"scale": {"gain": 1000}}


def test_a_regressions_target_is_compared_too():
    tables = [{"y": draw(0, 200_000, 0.5)}, {"y": draw(1, 200, 0.5)}]
    (found,) = compare(*tables, task="regression")
    assert found.message.startswith("column 'y' at b is about")
    assert "(compared with a)" in found.message
    assert not compare(*tables, task="regression", differs=["Y"])


def test_an_unknown_factor_is_called_an_estimate():
    (found,) = compare({"x": draw(0, 50, 0.1)}, {"x": draw(1, 50 / 6, 0.1)})
    assert "fits no conversion" in found.message
    assert found.site_settings["scale"]["x"] == pytest.approx(6, rel=0.03)


def test_overlapping_values_are_suspected_only_at_a_site_that_is_otherwise_alike():
    def make_site(seed, price, rooms):
        others = {"rooms": draw(seed + 10, rooms, 0.3, 2000), "size": draw(seed + 20, 9, 0.3, 2000)}
        return {"price": draw(seed, price, 0.5, 2000), **others}

    assert not compare(make_site(0, 220, rooms=5), make_site(1, 100, rooms=4))
    (found,) = compare(make_site(0, 220, rooms=5), make_site(1, 100, rooms=5))
    assert found.column == "price"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (draw(0, 240, 0.2), np.zeros(300)),
        (draw(0, 240, 0.2), np.full(300, 0.24)),
        (np.repeat([1.0, 2], [280, 20]), np.repeat([2.0, 3], [230, 70])),
        (draw(0, 60, 0.2), draw(1, 5, 0.9)),
        (draw(0, 1, 1) - 1.6, 3 * draw(1, 1, 1) - 4),
    ],
    ids=["zeros", "constant", "grades", "children", "signed"],
)
def test_real_differences_pass(ours, theirs):
    assert not compare({"age": ours}, {"age": theirs})


def test_small_sites_that_are_alike_pass():
    def make_site(seed):
        return {f"x{n}": draw([seed, n], 10, 0.1 + n / 100, rows=15) for n in range(200)}

    assert not compare(*map(make_site, range(8)))


def test_cold_weather_in_fahrenheit_is_found_without_a_telling_name():
    for seed in range(5):
        celsius, other = np.random.default_rng(seed).normal(5, 10, (2, 300))
        (found,) = compare({"x1": celsius}, {"x1": other * 1.8 + 32})
        assert found.site_settings["offset"]["x1"] == pytest.approx(-32 / 1.8)
        assert not compare({"x1": celsius}, {"x1": other + 25})
