"""Dates and times become the same features, however a file stores them."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from tests.support.files import plain, refusal, table, write_workbook
from tests.support.outputs import predictions, result_bytes, schema_of

MOMENTS = [datetime(2031, 1, 1) + timedelta(hours=31 * i) for i in range(400)]
AT_WEEKENDS = [int(moment.weekday() > 4) for moment in MOMENTS]


def test_dates_give_a_trend_and_their_calendar_however_they_are_stored(run):
    def model(suffix, content=None, **data):
        return run(plain([content], suffix, 200, test_fraction=0.25, **data))

    iso = model(".csv", table(day=MOMENTS, y=AT_WEEKENDS))
    assert iso.metrics[-1]["test_accuracy"] == 1
    names = schema_of(iso)["features"]
    assert (len(names), names[0], names[-1]) == (1 + 12 + 7 + 24, "day", "day.hour=23")
    assert {names[i] for i in iso.model["weight"][0].topk(2).indices} == {
        "day.weekday=Sat",
        "day.weekday=Sun",
    }
    zoned = [moment.replace(tzinfo=UTC) - timedelta(hours=9) for moment in MOMENTS]
    parquet.write_table(
        pa.table({"day": pa.array(zoned, pa.timestamp("ms", "+09:00")), "y": AT_WEEKENDS}),
        "a.parquet",
    )
    write_workbook("a.xlsx", [["day", "y"], *zip(MOMENTS, AT_WEEKENDS, strict=True)])
    german = table(day=[f"{moment:%d.%m.%Y %H:%M}" for moment in MOMENTS], y=AT_WEEKENDS)
    for other in (model(".parquet"), model(".xlsx"), model(".csv", german)):
        assert result_bytes(other.path) == result_bytes(iso.path)
    Path("new.csv").write_text("day\n2032-07-03\n2032-07-05\n")
    assert [row["prediction"] for row in predictions(iso.path, "new.csv")] == ["1", "0"]


def test_plain_dates_and_times_of_day_get_only_their_own_cycles(run):
    columns = {
        "day": [date(2031, 1, 1 + i % 28) for i in range(60)],
        "at": [time(i % 24, 30) for i in range(60)],
        "y": [0, 1] * 30,
    }
    parquet.write_table(pa.table(columns), "a.parquet")
    typed, text = run(plain([None], ".parquet")), run(plain([table(**columns)]))
    assert len(schema_of(typed)["features"]) == (1 + 12 + 7) + (1 + 24)
    assert result_bytes(typed.path) == result_bytes(text.path)


def test_doubtful_and_wrong_dates_are_refused(run):
    both_ways = table(day=[f"{1 + i % 12}/{1 + i % 5}/2031" for i in range(40)], y=[0, 1] * 20)
    message = refusal(run, plain([both_ways]))
    assert '"%d/%m/%Y"} or {day: "%m/%d/%Y"}' in message
    assert "add this" not in message
    wrong = table(day=["2031-02-28"] * 39 + ["2031-02-30"], y=[0, 1] * 20)
    assert "row 41, column 'day': '2031-02-30' is not a date" in refusal(run, plain([wrong]))
