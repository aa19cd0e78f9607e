"""Rarer ways to write ids, money, dates, markers and footnotes give the clean file's result."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.columns.table_typing import infer_settings
from dsbo_node.data.tables.encoding.wild_cells import measure_ranges
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.readers import read_table
from tests.data.tables.columns.typing_helpers import column, refused, typed
from tests.support.files import table

RANDOM = np.random.default_rng(0)
WITH_GAPS = 10_000 + np.cumsum(RANDOM.integers(1, 9, 200))


def moments_of(times):
    return [datetime(1970, 1, 1) + timedelta(seconds=each) for each in times.seconds]


@pytest.mark.parametrize(
    ("name", "cells", "is_identifier"),
    [
        ("a", WITH_GAPS, True),
        ("a", WITH_GAPS[::-1], True),
        ("a", RANDOM.permutation(WITH_GAPS), True),
        ("a", [*range(100), "", *range(101, 200)], True),
        ("Unnamed: 0.1", WITH_GAPS * 97, True),
        ("studyid", WITH_GAPS * 97, True),
        ("a", np.sort(RANDOM.integers(0, 1000, 200)), False),
        ("a", np.sort(RANDOM.choice(10**6, 200, replace=False)), False),
    ],
)
def test_a_counter_is_found_in_any_order_and_with_gaps(name, cells, is_identifier):
    assert bool(typed({name: list(cells), "b": np.arange(200) % 9}).identifiers) == is_identifier


@pytest.mark.parametrize(
    "cells",
    [["HUF 1200", "HUF 30"], ["EUR1200", "EUR30"], ["1'200.-", "30.00"], ["1.200,-", "30,-"]],
)
def test_more_ways_to_write_money(cells):
    assert column(cells).tolist() == [1200, 30]


@pytest.mark.parametrize("cells", [["1.250", "950"], ["1.250 €", "950 €"]])
def test_a_point_beside_bare_hundreds_may_separate_thousands_even_between_commas(cells):
    assert "is ambiguous" in str(refused({"a": cells}))
    assert column(cells, decimal=",").tolist() == [1250, 950]
    assert typed({"a": cells, "b": [0.5, 1]}).features["a"].tolist() == [1.25, 950]


def test_a_spreadsheets_day_numbers_are_dates_once_declared():
    expected = [datetime(2024, 5, 4), datetime(2024, 5, 4, 18)]
    assert moments_of(column(["45416", "45416.75"], dates={"a": "serial"})) == expected


DAY_NUMBERS = [45416 + 3 * (row % 30) for row in range(60)]
JOINED_DIGITS = [20240501 + row % 30 for row in range(60)]


@pytest.mark.parametrize(
    ("header", "cells", "form"),
    [
        ("visit", DAY_NUMBERS, "serial"),
        ("visit", JOINED_DIGITS, "%Y%m%d"),
        ("BirthDate", [15416, 36416.75], "serial"),
        ("admitted_on", JOINED_DIGITS[:2], "%Y%m%d"),
    ],
)
def test_numbers_that_may_be_dates_are_refused_with_both_ways_to_read_them(header, cells, form):
    message = str(refused({header: cells}))
    assert f'set dates: {{{header}: "{form}"}}' in message
    assert "data.numeric" in message
    name = header.lower()
    assert typed({header: cells}, dates={header: form}).features[name].has_date
    assert typed({header: cells}, numeric=[header]).features[name].tolist() == cells


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("salary", DAY_NUMBERS),
        ("zip", DAY_NUMBERS),
        ("full_time_salary", DAY_NUMBERS),
        ("vote_mandate", DAY_NUMBERS[:5]),
        ("sales_to_date", DAY_NUMBERS),
        ("turnover", [*DAY_NUMBERS, 90_000]),
        ("turnover", [*JOINED_DIGITS, 20240532]),
        ("turnover", DAY_NUMBERS[:5]),
    ],
)
def test_other_numbers_of_that_size_stay_numbers(header, cells):
    assert typed({header: cells}).features[header].tolist() == cells


def test_init_takes_numbers_for_dates_only_if_their_header_says_so():
    def infer(**columns):
        Path("a.csv").write_text(table(**columns, size=[1.5] * 60, y=["a", "b"] * 30))
        settings = TableData(name="table")
        return infer_settings(read_table(TableFile(file="a.csv"), settings), settings)

    assert [each.keys for each in infer(seen_date=DAY_NUMBERS)[1]] == [
        {"dates": {"seen_date": "serial"}}
    ]
    with pytest.raises(TableError, match="may be dates"):
        infer(visit=DAY_NUMBERS)
    counted, inferred = infer(policy_number=range(40001, 40061))
    assert counted.identifiers == {"policy_number"} and not inferred


def test_dates_that_may_start_with_a_short_year_are_not_read_day_first():
    days = [datetime(2021 + day % 2, 3, day) for day in range(1, 25)]
    cells = [f"{day:%y-%m-%d}" for day in days]
    assert '{a: "%y-%m-%d"}' in str(refused({"a": cells}))
    assert moments_of(column(cells, dates={"a": "%y-%m-%d"})) == days


@pytest.mark.parametrize(("mean", "deviation", "marker"), [(240, 50, 999), (55, 10, -9)])
def test_a_marker_not_far_from_a_wide_column_is_wild(mean, deviation, marker):
    values = np.random.default_rng(1).normal(mean, deviation, (1, 300)).round()
    values[0, :90] = marker
    is_wild = measure_ranges(values, 1).to_bounds().find_wild_cells(values)
    assert np.array_equal(is_wild, values == marker)


def read_with_footer(footer):
    rows = "".join(f"{30 + row % 7},{row / 2},{'ab'[row % 2]}\n" for row in range(40))
    Path("a.csv").write_text(f"age,size,y\n{rows}{footer}")
    settings = TableData(name="table", train=str(Path("a.csv").resolve()))
    return read_table(settings.by_split(settings)["train"], settings)


@pytest.mark.parametrize("footer", ['"Note: ages are\nin years"\n', "Mean,9.8,\nSD,5.8,\n"])
def test_a_quoted_note_of_two_lines_and_rows_of_statistics_are_footnotes(footer):
    assert len(read_with_footer(footer).row_numbers) == 40


def test_a_quote_around_whole_rows_is_no_footnote():
    with pytest.raises(TableError, match="takes further rows"):
        read_with_footer('"31,2.5,a\n32,1.5,b"\n')
