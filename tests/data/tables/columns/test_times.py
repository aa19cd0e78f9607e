"""Dates and times are read in their usual spellings, and refused where they are ambiguous."""

from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

from tests.data.tables.columns.typing_helpers import column, refused, typed

MOMENTS = [datetime(2019, 1, 1, 0, 30, 15) + timedelta(hours=731 * i) for i in range(40)]


def moments_of(times):
    return [datetime(1970, 1, 1) + timedelta(seconds=seconds) for seconds in times.seconds]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"),
        *("%d%b%Y", "%d%b%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y年%m月%d日"),
        *("%Y-%m", "%b %Y", "%m/%Y", "%Y-%m-%dT%H:%M:%S.%f", "%d%b%Y:%H:%M:%S"),
        *("%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M", "%Y-%m-%d %H:%M:%S+02:00"),
    ],
)
def test_usual_spellings_give_what_python_reads_by_their_form(form):
    cells = [moment.strftime(form).upper() for moment in MOMENTS]
    expected = [datetime.strptime(cell, form) for cell in cells]
    assert moments_of(column(cells)) == expected
    assert moments_of(column(cells, dates={"a": form})) == expected


def test_ordinals_and_times_of_day_are_read():
    days = column(["Sept 1st, 2020", "22nd of March 2021"])
    assert moments_of(days) == [datetime(2020, 9, 1), datetime(2021, 3, 22)]
    clocks = column(["12:05 AM", "1:30 pm", "23:59:01"])
    assert (clocks.has_date, clocks.seconds.tolist()) == (False, [300, 48600, 86341])


def test_dates_with_joined_digits_are_read_by_their_form():
    days = column([20240131], dates={"a": "%Y%m%d"}, saved_with="parquet")
    assert moments_of(days) == [datetime(2024, 1, 31)]


def test_the_order_of_day_and_month_comes_from_the_whole_file():
    doubtful = ["3/4/2021", "5/6/2021"]
    assert '{a: "%d/%m/%Y"} or {a: "%m/%d/%Y"}' in str(refused({"a": doubtful}))
    for other, month in (("31/1/2021", 4), ("1/31/2021", 3)):
        table = typed({"a": doubtful, "b": [other, ""]})
        assert moments_of(table.features["a"])[0].month == month
    mixed = refused({"a": ["13/1/2021", "14/1/2021", "1/15/2021"]})
    assert "row 4, column 'a': '1/15/2021' is not a date" in str(mixed)


def test_under_privacy_no_row_decides_the_order():
    columns = {"a": ["3/4/2021 1:05 PM", "31/1/2021 2:00 AM"]}
    (issue,) = refused(columns, protects_each_row=True).issues
    times = typed(columns, protects_each_row=True, **issue.fix).features["a"]
    assert moments_of(times)[0] == datetime(2021, 4, 3, 13, 5)


def test_under_privacy_no_row_decides_whether_the_century_is_clear():
    columns = {"a": ["13 Apr 99", "14 Apr 01"]}
    (issue,) = refused(columns, protects_each_row=True).issues
    times = typed(columns, protects_each_row=True, **issue.fix).features["a"]
    assert [moment.year for moment in moments_of(times)] == [1999, 2001]


def test_years_of_two_digits_lie_in_the_past_unless_that_is_unclear():
    def write(*years):
        return [f"13/04/{year % 100:02}" for year in years]

    now = date.today().year
    born = [now - 85, now - 50, now - 1]
    for keys in ({}, {"dates": {"a": "%d/%m/%y"}}):
        assert [moment.year for moment in moments_of(column(write(*born), **keys))] == born
    due = write(now - 1, now + 5)
    assert "century is unclear" in str(refused({"a": due}))
    assert moments_of(column(due, latest_year=now + 20))[1].year == now + 5
    as_python = column(write(1945), dates={"a": "%d/%m/%y"}, infer_formats=False)
    assert moments_of(as_python)[0].year == 2045


def test_utc_is_told_from_local_time_and_a_timezone_converts_it():
    utc = [datetime(2021, 1, 5, 23, tzinfo=UTC), datetime(2021, 7, 5, 12, tzinfo=UTC)]
    local = [datetime(2021, 1, 6, 0), datetime(2021, 7, 5, 14)]
    for cells, saved_with in (
        ([f"{moment:%Y-%m-%dT%H:%M}Z" for moment in utc], ","),
        ([f"{moment:%Y-%m-%d %H:%M:%S} UTC" for moment in utc], ","),
        (pa.array(utc, pa.timestamp("ms", "UTC")), "parquet"),
    ):
        assert column(cells, saved_with=saved_with).is_utc
        converted = column(cells, saved_with=saved_with, timezone="Europe/Zurich")
        assert (moments_of(converted), converted.is_utc) == (local, False)
    assert not column(local).is_utc
    assert moments_of(column(local, timezone="Asia/Tokyo")) == local
    assert moments_of(column(["2021-01-05 17:30-05:30"], timezone="Europe/Zurich")) == local[:1]
