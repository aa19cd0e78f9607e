"""Names, kinds, levels and clocks are compared, and each disagreement comes with its line."""

import subprocess
import sys

import numpy as np
import pytest

from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.column_types import TimeColumn
from tests.support.profiled_sites import compare, make_table

NUMBERS = np.arange(1.0, 61)


def levels(*names):
    return {"kind": [names[row % len(names)] for row in range(60)]}


def columns(*names):
    return dict.fromkeys(names, NUMBERS)


def test_the_smaller_group_is_asked_to_rename_its_levels():
    long, short = levels("Male", "Female", "unknown"), levels("M", "F", "unknown")
    for tables, sites in [([short, long, long], "a"), ([long, short, long, short], "bd")]:
        (found,) = compare(*tables)
        assert found.sites == tuple(sites)
        assert found.site_settings == {"values": {"kind": {"F": "Female", "M": "Male"}}}
    assert not compare(long, short, differs=["kind"])


def test_levels_that_cannot_be_paired_are_not_guessed():
    (found,) = compare(levels("red", "green"), levels("rot", "blau"))
    assert found.site_settings == {}
    assert 'values: {"kind": {"blau": ..., "rot": ...}}' in found.message


def test_a_small_site_shows_its_spelling_by_one_level_and_keeps_the_other():
    (found,) = compare(levels("male", "female"), {"kind": ["M"] * 15 + ["Frau"] * 5})
    assert found.site_settings == {"values": {"kind": {"M": "male"}}}
    assert "Frau" not in found.message


@pytest.mark.parametrize(
    "tables",
    [
        [levels("a", "b"), levels("c", "d"), levels("b", "c")],
        [levels("north"), levels("south"), levels("east", "west")],
        [levels("no", "yes"), levels("N", "Y"), levels("TRUE", "FALSE"), {"kind": NUMBERS % 2}],
        [levels("01", "02"), levels("1", "2.0")],
        [levels("a", "b"), {"kind": ["c"] * 12 + ["d"] * 12 + ["a"] * 6}],
    ],
    ids=["linked", "constant", "synonyms", "codes", "rare"],
)
def test_sites_may_have_other_levels(tables):
    assert not compare(*tables)


def test_numbers_beside_words_are_refused():
    (found,) = compare(levels("no", "yes"), {"kind": NUMBERS % 3})
    assert "holds text at a but numbers at b" in found.message


def test_renamed_and_absent_columns_get_their_own_lines():
    usual = columns("age", "glucose", "pulse")
    renamed, lacking = compare(usual, columns("age", "gluc_mgdl"), usual)
    assert (renamed.sites, renamed.site_settings) == (("b",), {"rename": {"gluc_mgdl": "glucose"}})
    assert (lacking.sites, lacking.data_settings) == (("b",), {"optional": ["pulse"]})
    assert not compare(usual, columns("age", "glucose"), optional=["pulse"])


def test_the_rarer_name_is_the_one_to_change():
    (found,) = compare(columns("x", "years"), columns("x", "age"), columns("x", "age"))
    assert (found.sites, found.site_settings) == (("a",), {"rename": {"years": "age"}})


def test_an_ignored_name_must_be_at_some_site():
    (found,) = compare(columns("x", "outcome_date"), ignore=["outcom_date"])
    assert "no site has it; did you mean 'outcome_date'?" in found.message
    assert not compare(columns("x"), columns("x", "notes"), ignore=["notes"])


def test_utc_is_refused_only_beside_local_times():
    utc, local = ({"seen": TimeColumn(NUMBERS * 5000, True, is_utc)} for is_utc in (True, False))
    (found,) = compare(local, utc)
    assert found.sites == ("b",)
    assert "timezone" in found.message
    assert not compare(utc, utc)
    assert not compare(local, utc, differs=["seen"])


def test_written_units_must_mean_the_same():
    dollars, usd, euros = (
        make_table(columns("x"), formats=CellFormats(units={"x": u})) for u in ("$", "USD", "€")
    )
    assert not compare(dollars, usd, columns("x"))
    (found,) = compare(dollars, euros)
    assert "'$' at a but in '€' at b" in found.message


def test_the_comparison_imports_no_heavy_library():
    script = "import sys, tests.support.profiled_sites; print(*sys.modules)"
    root = __file__.partition("/tests/")[0]
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root).split()
    assert not {"torch", "scipy", "pandas"} & {*loaded}
