"""What a training file has shown of its numbers and dates holds for a few further rows."""

from datetime import date
from pathlib import Path

import pytest

from dsbo_node.common.errors import DsboError
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.planning import plan
from tests.support.files import plain, refusal, table
from tests.support.outputs import predictions, result_bytes

HEADER = "income;born;weight;y\n"
ROWS = HEADER + "".join(
    f"{1 + row % 7}.{row:03},50;{1 + row % 28:02}.{1 + row % 12:02}.{20 + row};{60 + row % 9} kg;"
    f"{'ab'[row % 3 == 0]}\n"
    for row in range(80)
)


def test_one_new_row_is_read_as_the_training_file_was(run):
    settings = plain([ROWS])
    Path("new.csv").write_text(HEADER + "4.249;03.04.45;70 kg;a\n")
    settings["topology"]["nodes"]["a"]["data"] = {"train": "a.csv", "test": "new.csv"}
    folder = run(settings).path
    Path("clean.csv").write_text("income,born,weight\n4249,1945-04-03,70\n")
    expected = predictions(folder, "clean.csv")
    assert predictions(folder, "new.csv") == expected
    assert predictions(folder / "nodes" / "a", "new.csv") == expected

    Path("slashes.csv").write_text("income,born,weight\n4249,04/03/1945,70\n")
    with pytest.raises(DsboError, match="can be read in two ways"):
        predictions(folder, "slashes.csv")

    Path("pounds.csv").write_text("income,born,weight\n4249,1945-04-03,140 lb\n")
    with pytest.raises(DsboError, match="is in lb, but the model learnt from kg"):
        predictions(folder, "pounds.csv")
    assert predictions(folder, "pounds.csv", scale={"weight": 0.5}) == expected


def test_sites_that_write_dates_in_both_orders_decide_nothing():
    north = CellFormats(date_orders={"born": "day", "seen": "day"})
    south = CellFormats(date_orders={"born": "month"})
    assert CellFormats.join([north, south]).date_orders == {"seen": "day"}


def test_a_run_goes_on_alike_in_the_next_year(run, monkeypatch):
    class NextYear(date):
        @classmethod
        def today(cls):
            return date(date.today().year + 1, 1, 1)

    born = [f"13/04/{year:02}" for year in range(100)]
    content = table(born=born, y=["a", "b", "b", "a"] * 25)
    first = run(plain([content], rounds=10))
    monkeypatch.setattr(plan, "date", NextYear)
    assert result_bytes(run(plain([content], rounds=10)).path) != result_bytes(first.path)
    longer = run(plain([content], rounds=12), out=first.path, resume=True)
    assert longer.summary["rounds"] == 12


def test_day_numbers_beside_dates_are_refused_with_the_key_that_reads_them(run):
    classes = ["a", "b"] * 20
    north = table(seen=[f"2024-05-{1 + row % 28:02}" for row in range(40)], y=classes)
    south = table(seen=[45413 + row % 28 for row in range(40)], y=classes)
    assert 'set dates: {seen: "serial"}' in refusal(run, plain([north, south]))
    few_days = table(seen=[45413 + row % 5 for row in range(40)], y=classes)
    assert "at b, list it under dates: as serial" in refusal(run, plain([north, few_days]))
    run(plain([north, south], dates={"seen": "serial"}))
