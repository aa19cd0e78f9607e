"""A large file is predicted in pieces, with the result that it would get as a whole."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import dsbo
from dsbo_node.data.tables import readers
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.readers import limits, text_files, text_pieces
from dsbo_node.files.spreadsheet_csv import to_csv
from launcher.commands.predict import write_predictions
from launcher.prediction.csv_output import format_table
from launcher.prediction.input_reader import PredictionInputReader

HEADER = "id,dose,weight,ward,seen,note,sick"
ROWS = 2000


def make_lines(count=ROWS, seed=0, date=lambda row: f"2020-01-{1 + row % 28:02}"):
    random = np.random.default_rng(seed)
    dose, weight = random.uniform(1, 99, (2, count)).round(2)
    return [
        f"p{seed}-{row},{dose[row]},{weight[row]},{'ab'[row % 2]},{date(row)},ok,"
        f"{'yes' if dose[row] > random.uniform(0, 100) else 'no'}"
        for row in range(count)
    ]


def with_cell(lines, rows, column, text):
    lines = lines.copy()
    for row in rows:
        cells = lines[row].split(",")
        cells[HEADER.split(",").index(column)] = text
        lines[row] = ",".join(cells)
    return lines


def text_of(lines, end="\n"):
    return end.join([HEADER, *lines]) + end


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for seed, site in enumerate("ab"):
        (folder / f"{site}.csv").write_text(text_of(make_lines(300, seed + 1)))
    settings = {
        "topology": {"kind": "path", "nodes": {s: {"data": f"{folder / s}.csv"} for s in "ab"}},
        "problem": {"name": "l2-tuning", "params": {"model": "additive"}},
        "data": {"name": "table", "target": "sick", "id": "id", "ignore": ["note"]},
        "algorithm": {"name": "dsgda-local", "rounds": 5},
        "report": False,
    }
    return dsbo.run(settings, backend="sim", out=folder / "out", quiet=True)


@pytest.fixture
def use_small_pieces(monkeypatch):
    """Return a function that makes 2,000 rows large, and gives a list of the pieces' sizes."""
    sizes, type_table = [], PredictionInputReader.type_table

    def record(reader, raw):
        sizes.append(len(raw.row_numbers))
        return type_table(reader, raw)

    def use():
        monkeypatch.setattr(PredictionInputReader, "type_table", record)
        monkeypatch.setattr(readers, "PIECE_BYTES", 8000)
        monkeypatch.setattr(text_pieces, "PIECE_BYTES", 8000)
        monkeypatch.setattr(text_pieces, "PIECE_ROWS", 200)
        monkeypatch.setattr(readers.parquet, "PIECE_ROWS", 300)
        return sizes

    return use


def assert_same(found, expected):
    assert found.schema == expected.schema
    assert found["id"] == expected["id"]
    np.testing.assert_allclose(found["p_yes"], expected["p_yes"], atol=1e-6)


LINES = make_lines()
SUMS = [sum(float(line.split(",")[at]) for line in LINES) for at in (1, 2)]
STREAMED = {
    "plain": text_of(LINES),
    "Windows line ends and a byte order mark": "\ufeff" + text_of(LINES, "\r\n"),
    "a title and a footnote": "Export of March\n\n" + text_of(LINES) + "\nSource: the ward\n",
    "totals without a name": text_of([*LINES, ",{:.2f},{:.2f},,,,".format(*SUMS)]),
    "joined files": text_of([*LINES[:900], "", HEADER, *LINES[900:]]),
    "cells of several lines": text_of(with_cell(LINES, range(0, ROWS, 2), "note", '"a\nb,\nc"')),
    "quotes as text": text_of(with_cell(LINES, [150, 1500], "note", '5" wide')),
    "semicolons": text_of(LINES).replace(",", ";").replace(".", ","),
    "spaces": text_of(LINES).replace(",", "  "),
    "new levels": text_of(with_cell(LINES, [700, 701, 1900], "ward", "c")),
    "wild cells": text_of(with_cell(LINES, [450, 1450, 1451], "dose", "99999")),
    "a short row": text_of([*LINES[:1200], "q,5.5,6.5,a,2020-01-05", *LINES[1200:]]),
}


@pytest.mark.parametrize("text", STREAMED.values(), ids=STREAMED)
def test_pieces_give_the_rows_and_the_warnings_of_the_whole(model, use_small_pieces, capsys, text):
    Path("new.csv").write_bytes(text.encode())
    whole, warnings = model.predict("new.csv"), capsys.readouterr().err
    sizes = use_small_pieces()
    assert_same(model.predict("new.csv"), whole)
    assert capsys.readouterr().err == warnings
    assert sum(sizes) == len(whole) >= ROWS
    assert max(sizes) < 0.7 * ROWS


def test_packed_files_come_in_pieces_too(model, use_small_pieces):
    Path("new.csv.gz").write_bytes(gzip.compress(text_of(LINES).encode()))
    rows = list(csv.DictReader(io.StringIO(text_of(LINES))))
    parquet.write_table(pa.Table.from_pylist(rows), "new.parquet")
    whole = model.predict("new.csv.gz")
    sizes = use_small_pieces()
    for file in ("new.csv.gz", "new.parquet"):
        assert_same(model.predict(file), whole)
    assert sum(sizes) == 2 * ROWS
    assert max(sizes) < 400


def _late_month_first(row):
    return f"01/{1 + row * 28 // ROWS:02}/2020"


@pytest.mark.parametrize("trained_on", [None, "day"])
def test_what_only_late_rows_show_holds_for_the_early_ones(
    model, use_small_pieces, monkeypatch, trained_on
):
    if trained_on:
        formats = CellFormats(date_orders={"seen /": trained_on})
        monkeypatch.setattr(
            "launcher.prediction.file_predictor.read_training_formats", lambda _: formats
        )
    Path("iso.csv").write_text(
        text_of(make_lines(date=lambda row: f"2020-01-{1 + row * 28 // ROWS:02}"))
    )
    Path("new.csv").write_text(text_of(make_lines(date=_late_month_first)))
    expected = model.predict("iso.csv")
    use_small_pieces()
    assert_same(model.predict("new.csv"), expected)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_that_the_start_hides_is_still_found(model, use_small_pieces, encoding):
    text = text_of(with_cell(LINES, range(1900, ROWS), "note", "déjà été vérifié"))
    Path("new.csv").write_bytes(text.encode(encoding))
    Path("plain.csv").write_bytes(text.encode())
    expected = model.predict("plain.csv")
    use_small_pieces()
    assert_same(model.predict("new.csv"), expected)


@pytest.mark.parametrize("out", [None, Path("out.csv")])
def test_a_late_fault_is_named_and_leaves_no_output(model, use_small_pieces, capsys, out):
    Path("new.csv").write_text(text_of(with_cell(LINES, [1800], "dose", "lots")))
    use_small_pieces()
    with pytest.raises(dsbo.InputError, match="row 1802, column 'dose': 'lots'"):
        write_predictions(model.path, Path("new.csv"), out, {})
    assert capsys.readouterr().out == ""
    assert [path.name for path in Path().iterdir()] == ["new.csv"]


def test_a_file_may_be_too_large_to_hold(model, use_small_pieces, monkeypatch, capsys):
    for module in (limits, text_files):
        monkeypatch.setattr(module, "MAX_VALUES", 10_000)
    use_small_pieces()
    Path("new.csv").write_text(text_of(LINES))
    write_predictions(model.path, Path("new.csv"), None, {})
    printed = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["id"] for row in printed] == [f"p0-{row}" for row in range(ROWS)]

    Path("new.csv").write_text(text_of(with_cell(LINES, [1800], "dose", "lots")))
    with pytest.raises(dsbo.InputError, match="row 1802, column 'dose'"):
        model.predict("new.csv")


AWKWARD_TEXT = st.text('=+-@;,"\t\r\n \xa0\u2003é1.a', min_size=1, max_size=6)


@given(st.lists(st.tuples(st.none() | AWKWARD_TEXT, st.floats(allow_nan=False)), min_size=1))
def test_arrow_writes_the_cells_that_the_csv_module_does(rows):
    texts, numbers = zip(*rows, strict=True)
    table = pa.table({"=id": pa.array(texts, pa.string()), "p": numbers})
    written = format_table(table, "\r\n")
    found, expected = (
        list(csv.reader(io.StringIO(text, newline="")))
        for text in (b"".join(written).decode(), to_csv(table.column_names, rows))
    )
    assert [row[0] for row in found] == [row[0] for row in expected]
    assert [float(row[1]) for row in found[1:]] == list(numbers)
