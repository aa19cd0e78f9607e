"""Files as sites have them give the clean file's result, or the lines that make them do so."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from dsbo import InputError
from tests.support.builders import NORTH, SITES, SOUTH, sites
from tests.support.files import pasted, plain, refusal, table, write_workbook
from tests.support.outputs import predictions, result_bytes, schema_of

HEADER, BODY = SOUTH.split("\n", 1)
COLUMNS = HEADER.split(",")
TYPED = arrow_csv.read_csv(io.BytesIO(SOUTH.encode()))


def with_south(name, content=None, **dialect):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = sites([NORTH, None])
    settings["topology"]["nodes"]["b"]["data"] = {"train": name, **dialect}
    return settings


@pytest.fixture
def clean(run):
    return result_bytes(run(sites([NORTH, SOUTH])).path)


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("south.csv", content)
        writer.writestr("__MACOSX/._south.csv", "")
    return archive.getvalue()


TYPED_ROWS = [COLUMNS, *(list(row.values()) for row in TYPED.to_pylist())]


def test_compressed_files_workbooks_and_folders_give_the_clean_result(run, clean):
    text = SOUTH.encode()
    packed = {
        "b.csv.gz": gzip.compress(text),
        "b.CSV.BZ2": bz2.compress(text),
        "b.csv.xz": lzma.compress(text),
        "b.csv.zst": pa.compress(text, "zstd", asbytes=True),
        "b.csv.zip": zipped(text),
    }
    for name, content in packed.items():
        Path(name).write_bytes(content)
    write_workbook("b.xlsx", [*TYPED_ROWS, [], [None, " "]], [])
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    parquet.write_table(TYPED[:30], "parts/0.parquet")
    deltas = {"use_dictionary": False, "column_encoding": {"seal": "DELTA_BYTE_ARRAY"}}
    parquet.write_table(TYPED[30:], "parts/1.parquet", **deltas)
    for name in [*packed, "b.xlsx", "parts"]:
        assert result_bytes(run(with_south(name)).path) == clean, name


def test_a_partitioned_folder_gets_its_column_back(run):
    parquet.write_to_dataset(TYPED, "parts", partition_cols=["seal"])
    result = run(with_south("parts"))
    by_id = {row["id"]: row for row in predictions(result.path, SITES / "south.csv")}
    assert {row["id"]: row for row in predictions(result.path, "parts")} == by_id
    parquet.write_table(TYPED.drop_columns(["age", "seal"]), "parts/seal=lip/odd.parquet")
    assert "differ in the columns age" in refusal(run, with_south("parts"))


def test_keys_describe_what_cannot_be_guessed(run, clean):
    spaced = "\n".join(
        "  " + "   ".join(c or "NA" for c in x.split(",")) + " " for x in SOUTH.split()
    )
    coded = BODY.replace("worn", "2.0").replace("sound", "0").replace(",,", ",-999.0,")
    unlabelled = SOUTH + BODY.split("\n")[0].replace("worn", "?").replace("sound", "?")
    cases = [
        (
            "b.data",
            coded,
            {
                "format": "csv",
                "columns": COLUMNS,
                "missing": [-999],
                "labels": {0: "sound", 2: "worn"},
            },
        ),
        ("b.csv", SOUTH, {"columns": COLUMNS}),
        ("b.txt", spaced, {"delimiter": "whitespace"}),
        ("b.csv", SOUTH.replace("lip", "'lip'"), {"quote": "'"}),
        ("b.csv", SOUTH + "Source: the plant\n,,\n", {"skip_footer": 1}),
        ("b.csv", unlabelled, {"labels": {"?": None}}),
    ]
    for name, content, dialect in cases:
        assert result_bytes(run(with_south(name, content, **dialect)).path) == clean, dialect


def as_r_writes(text):
    return "\n".join([HEADER, *(f'"{i}",{line}' for i, line in enumerate(text.split()[1:], 1))])


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("b.data", "Pumps\n" + SOUTH.replace(",,", ",?,"), ["format", "title", "'?' is not"]),
        ("b.csv", SOUTH.replace(",", ";").replace(".", ","), ["separated by ';'", "decimal"]),
        ("b.csv", as_r_writes(SOUTH), ["as R writes them"]),
        ("b.csv", SOUTH.replace("worn", "worn.", 1), ["spells a class in two ways"]),
        ("b.csv", SOUTH + ",,,,3,,\n", ["is no target"]),
    ],
    ids=["three-problems", "european", "r", "dot", "totals"],
)
def test_one_report_ends_with_lines_that_give_the_clean_result(run, clean, name, content, told):
    settings = with_south(name, content)
    message = refusal(run, settings)
    assert [part for part in told if part not in message] == []
    assert result_bytes(run(pasted(settings, message)).path) == clean


def test_one_report_covers_all_sites_of_a_local_run(run):
    bodies = [text.split("\n", 1)[1].replace(",,", ",?,") for text in (SOUTH, SOUTH)]
    last = ["".join(f"{x.split(',', 1)[1]},{x.split(',')[0]}\n" for x in b.split()) for b in bodies]
    settings = sites(last, ".data", id=None)
    mended = pasted(settings, refusal(run, settings, "local"))
    assert mended["data"]["columns"] == ["x1", "x2", "x3", "x4", "x5", "x6", "state"]
    assert schema_of(run(mended))["classes"] == ["sound", "worn"]


def test_one_file_of_a_node_can_differ_from_its_others(run):
    Path("test.csv").write_text("|a title\n" + "".join(NORTH.splitlines(True)[:81]))
    settings = with_south("b.csv", SOUTH, test="test.csv")
    mended = pasted(settings, refusal(run, settings))
    assert mended["topology"]["nodes"]["b"]["data"]["test"]["skip_rows"] == 1
    assert run(mended, "local").metrics[-1]["test_rows"] == 80


def test_all_doubtful_columns_are_named_at_once_by_the_cell_that_caused_the_doubt(run):
    content = table(
        size=["large", "2-pack", "small"] * 20,
        children=["0", "1", "3+"] * 20,
        name=[f"name {'x' * i}" for i in range(60)],
        weight=[*range(59), "6O"],
        y=[0, 1] * 30,
    )
    message = refusal(run, plain([content]))
    for told in (
        "row 3, column 'size': '2-pack'",
        "row 4, column 'children': '3+'",
        "'name' has more",
        "row 61, column 'weight': '6O'",
    ):
        assert told in message
    assert pasted({}, message) == {
        "data": {"categorical": ["size", "children"], "ignore": ["name"]}
    }


@pytest.mark.parametrize("closing", ['5" wide', '5"', "5"])
@pytest.mark.parametrize("order", [("a", "note", "y"), ("a", "y", "note"), ("note", "a", "y")])
def test_a_stray_quote_is_named_even_in_an_ignored_column(run, order, closing):
    notes = {10: '"as above', 60: f"pipe {closing}"}
    rows = [{"a": str(i), "note": notes.get(i, "ok"), "y": str(i % 2)} for i in range(100)]
    content = "\n".join([",".join(order), *(",".join(row[c] for c in order) for row in rows)])
    message = refusal(run, plain([content], ignore="note"))
    assert "row 12: " in message
    assert "quote: none" in message
    result = run(plain([content], ignore="note", quote="none"))
    assert len(predictions(result.path, "a.csv")) == 100


def test_cells_that_really_span_lines_are_read(run):
    notes = ["first line\nthen, after a comma, more", "one\ntwo, three", "ends so\n"] * 10
    result = run(plain([table(a=range(30), y=[0, 1] * 15, note=notes)], ignore="note"))
    assert len(predictions(result.path, "a.csv")) == 30


def test_a_row_of_totals_is_not_taken_for_an_example(run):
    content = table(a=[*range(30), 435], y=[*range(30), 435])
    message = refusal(run, plain([content], task="regression"))
    assert "row 32, column 'y': '435' is the sum of the rows above" in message
    result = run(pasted(plain([content], task="regression"), message))
    assert schema_of(result)["schema"]["target"]["shift"] < 20


def test_a_typed_file_says_which_columns_are_categories(run):
    ward = np.arange(120) % 6
    columns = {
        "text": pa.array(ward.astype(str)),
        "coded": pa.array(ward.astype(str)).dictionary_encode(),
        "price": pa.array((ward / 4).astype(str)),
        "count": ward,
        "key": pa.array([b"\xff\xfe"] * 120),
        "y": ward % 2,
    }
    parquet.write_table(pa.table(columns), "a.parquet")
    settings = plain([None], ".parquet")
    assert "column 'key' holds no text" in (message := refusal(run, settings))
    levels = [f"{name}={level}" for name in ("text", "coded") for level in range(6)]
    assert schema_of(run(pasted(settings, message)))["features"] == [*levels, "price", "count"]


def test_a_workbook_with_several_sheets_must_be_told_which(run, clean):
    write_workbook("b.xlsx", [["Notes"]], [["Pumps, south"], [], *TYPED_ROWS])
    assert "has the sheets 'Sheet', 'part 2'" in refusal(run, with_south("b.xlsx"))
    settings = with_south("b.xlsx", sheet="part 2")
    assert result_bytes(run(pasted(settings, refusal(run, settings))).path) == clean
    assert "cannot read" in refusal(run, with_south("b.xlsx", "not a workbook"))


def test_new_rows_without_a_header_may_lack_the_target(run):
    result = run(sites([BODY], columns=COLUMNS))
    Path("new.csv").write_text("".join(line.split(",", 1)[1] + "\n" for line in BODY.split()))
    assert COLUMNS[0] == "state"
    expected = [row["prediction"] for row in predictions(result.path, "a.csv")]
    assert [row["prediction"] for row in predictions(result.path, "new.csv")] == expected
    Path("new.csv").write_text(BODY.replace(",,", ",?,"))
    with pytest.raises(InputError, match=r"add: --set 'missing=\[.*\?.*\]'"):
        predictions(result.path, "new.csv")


def test_a_stray_quote_is_found_among_free_text_and_a_real_one_is_not(run):
    def content(notes):
        rows = (f"n{'x' * i},{'m' * i}@a,{i},{i % 2},{notes.get(i, 'ok')}\n" for i in range(100))
        return plain(["name,mail,a,y,note\n" + "".join(rows)], ignore=["name", "mail", "note"])

    assert "row 12: a quote" in refusal(run, content({10: '"big pipe', 60: 'pipe 5"'}))
    assert len(predictions(run(content({10: '"Sizes:\n8,9,10,12,14"'})).path, "a.csv")) == 100


def test_repeated_headers_and_trailing_separators_give_the_clean_result(run, clean):
    lines = SOUTH.splitlines(True)
    joined = "".join([*lines[:30], lines[0], *lines[30:]])
    assert result_bytes(run(with_south("b.csv", joined)).path) == clean
    settings = with_south("b.csv", lines[0] + BODY.replace("\n", ",\n"))
    assert result_bytes(run(pasted(settings, refusal(run, settings))).path) == clean


def test_a_first_row_is_a_header_only_if_it_looks_like_one(run):
    rows = "".join(f"{3 + i % 4},{i}.5,{1 + i % 2}\n" for i in range(40))
    assert pasted({}, refusal(run, plain([rows], target="3")))["data"] == {
        "columns": ["x1", "x2", "3"]
    }
    years = table(state=["a", "b"] * 20, **{"2020": range(40), "2021": range(40)})
    assert "did you mean 'state'?" in refusal(run, plain([years], target="stat"))
    assert (
        schema_of(run(plain([years], target="2021", task="regression")))["features"][-1] == "2020"
    )


def test_a_marker_of_missing_values_does_not_take_a_class_away(run):
    content = table(a=[*range(54), *["none"] * 6], y=["none", "mild", "severe"] * 20)
    message = refusal(run, plain([content]))
    assert "may be a class" in message
    assert pasted({}, message) == {"data": {"missing": ["none"]}}
    kept = run(plain([content], missing="none", labels={"none": "none"}))
    assert schema_of(kept)["classes"] == ["mild", "none", "severe"]


def test_markers_and_labels_hold_for_every_kind_of_column(run):
    days, y = [date(2031, 1, 1 + i % 28) for i in range(40)], list(range(40))
    expected = run(plain([table(day=["", *days[1:]], y=y)], task="regression"))
    parquet.write_table(
        pa.table({"day": [date(1900, 1, 1), *days[1:]], "y": [99, *y[1:]]}), "a.parquet"
    )
    keys = {"task": "regression", "missing": "1900-01-01", "labels": {99: 0}}
    assert result_bytes(run(plain([None], ".parquet", **keys)).path) == result_bytes(expected.path)
    rows = "".join(f"{i % 2} 1:{i or '{}'}\n" for i in range(40))
    marked = run(plain(["Title\n" + rows.format(-999)], ".svm", missing=-999, skip_rows=1))
    assert result_bytes(marked.path) == result_bytes(run(plain([rows.format("nan")], ".svm")).path)
    assert "is no form of dates" in refusal(run, plain([None], dates={"day": "%d/%m %H:%m"}))


def test_numbers_stored_as_text_are_numbers_at_a_small_site_too(run):
    for name, rows in (("a", 300), ("b", 30)):
        np.savez(f"{name}.npz", age=(18 + np.arange(rows) % 70).astype(str), y=np.arange(rows) % 2)
    assert schema_of(run(plain([None, None], ".npz")))["features"] == ["age"]


def test_predicting_loses_no_row_to_the_training_files_title_or_footer(run):
    content = "old,names\n" + "".join(f"{i},{i % 2}\n" for i in range(40)) + "the,end\n"
    result = run(plain([content], columns=["a", "y"], skip_rows=1, skip_footer=1))
    for new in ("1\n2\n3\n", "a\n1\n2\n3\n", "old,names\n1,0\n2,0\n3,0\n"):
        Path("new.csv").write_text(new)
        assert len(predictions(result.path, "new.csv")) == 3


def test_quantities_and_dates_that_are_stored_as_text_do_not_become_categories(run):
    rows = [
        [f"{i % 5}", f"0{i % 3}", f"{i % 4},5", f"{20 + i % 6}.01.2031", i % 2] for i in range(90)
    ]
    write_workbook("a.xlsx", [["count", "code", "size", "day", "y"], *rows])
    parquet.write_table(
        pa.table([*zip(*rows, strict=True)], ["count", "code", "size", "day", "y"]), "a.parquet"
    )
    for suffix, count in ((".xlsx", "count"), (".parquet", "count=0")):
        settings = plain([None], suffix)
        features = schema_of(run(pasted(settings, refusal(run, settings))))["features"]
        assert {count, "code=0", "size", "day.weekday=Mon"} <= set(features)
