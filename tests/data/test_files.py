"""Files as sites have them give the clean file's result, or the lines that make them do so."""

import io
import json
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from dsbo import InputError
from dsbo_node.run_directory.warning_log import read_warnings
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


TYPED_ROWS = [COLUMNS, *(list(row.values()) for row in TYPED.to_pylist())]


def test_a_file_in_any_form_gives_the_clean_result_and_its_site_is_told_how(run, clean, capsys):
    write_workbook("b.xlsx", [["Notes"]], [["Pumps, south"], [], *TYPED_ROWS, [], ["checked"]])
    european = SOUTH.replace(",", ";").replace(".", ",")
    files = {
        "b.xlsx": None,
        "b.jsonl": "\n".join(map(json.dumps, TYPED.to_pylist())),
        "b.data": f"Pumps\n{SOUTH}\nSource: Genève\n".replace(",", "\t").encode("cp1252"),
    }
    for name, content in files.items():
        result = run(with_south(name, content))
        assert result_bytes(result.path) == clean, name
    (note,) = [line for line in capsys.readouterr().err.splitlines() if "b.data" in line]
    assert note.startswith("note: ") and "cp1252; its cells are separated by tabs" in note
    recorded = read_warnings(result.path / "nodes" / "b" / "private")
    assert note.removeprefix("note: ") in map(str, recorded)
    assert predictions(result.path, "b.data")[0]["id"] == TYPED["pump"][0].as_py()
    assert result_bytes(run(with_south("b.csv", european, decimal=",")).path) == clean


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


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("b.data", "Pumps\n" + SOUTH.replace(",,", ",pending,"), ["'pending' is not"]),
        ("b.csv", SOUTH.replace("worn", "worn.", 1), ["spells a class in two ways"]),
        ("b.csv", SOUTH + ",,,,3,,\n", ["is no target"]),
    ],
    ids=["marker", "dot", "unlabelled"],
)
def test_one_report_ends_with_lines_that_give_the_clean_result(run, clean, name, content, told):
    settings = with_south(name, content)
    message = refusal(run, settings)
    assert [part for part in told if part not in message] == []
    assert result_bytes(run(pasted(settings, message)).path) == clean


def test_one_report_covers_all_sites_of_a_local_run(run):
    bodies = [text.split("\n", 1)[1].replace(",,", ",pending,") for text in (SOUTH, SOUTH)]
    last = ["".join(f"{x.split(',', 1)[1]},{x.split(',')[0]}\n" for x in b.split()) for b in bodies]
    settings = sites(last, ".data", id=None)
    mended = pasted(settings, refusal(run, settings, "local"))
    assert mended["data"]["columns"] == ["x1", "x2", "x3", "x4", "x5", "x6", "state"]
    mended = pasted(mended, refusal(run, mended, "local"))
    assert list(mended["data"]["missing"].values()) == [["pending"]]
    assert schema_of(run(mended))["classes"] == ["sound", "worn"]


def test_one_file_of_a_node_can_differ_from_its_others(run):
    rows = NORTH.splitlines(True)[:81]
    Path("test.csv").write_text("".join([*rows[:9], rows[9].replace("P", '"P'), *rows[10:]]))
    settings = with_south("b.csv", SOUTH, test="test.csv")
    mended = pasted(settings, refusal(run, settings))
    assert mended["topology"]["nodes"]["b"]["data"]["test"]["quote"] == "none"
    assert run(mended, "local").metrics[-1]["test_rows"] == 80


def test_all_doubtful_columns_are_named_at_once_by_the_cell_that_caused_the_doubt(run):
    content = table(
        size=["large", "2.5", "small"] * 20,
        children=["0", "1", "3+"] * 20,
        name=[f"name {'x' * i}" for i in range(60)],
        weight=[*range(59), "6O"],
        y=[0, 1] * 30,
    )
    message = refusal(run, plain([content]))
    for told in (
        "row 3, column 'size': '2.5'",
        "row 4, column 'children': '3+'",
        "'name' has more",
        "row 61, column 'weight': '6O'",
    ):
        assert told in message
    assert pasted({}, message) == {
        "data": {"categorical": ["size", "children"], "ignore": ["name"]}
    }


def test_a_row_of_totals_is_not_taken_for_an_example(run):
    content = table(a=[*range(30), 435], y=[*range(30), 435])
    result = run(plain([content], task="regression"))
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


def test_new_rows_without_a_header_may_lack_the_target(run):
    result = run(sites([BODY], columns=COLUMNS))
    Path("new.csv").write_text("".join(line.split(",", 1)[1] + "\n" for line in BODY.split()))
    assert COLUMNS[0] == "state"
    expected = [row["prediction"] for row in predictions(result.path, "a.csv")]
    assert [row["prediction"] for row in predictions(result.path, "new.csv")] == expected
    Path("new.csv").write_text(BODY.replace(",,", ",?,"))
    assert [row["prediction"] for row in predictions(result.path, "new.csv")] == expected
    Path("new.csv").write_text(BODY.replace(",,", ",pending,"))
    with pytest.raises(InputError, match=r"add: --set 'missing=\{.*pending.*\}'"):
        predictions(result.path, "new.csv")


def test_a_first_row_is_a_header_only_if_it_looks_like_one(run):
    rows = "".join(f"{3 + i % 4},{i}.5,{1 + i % 2}\n" for i in range(40))
    result = run(plain([rows], target="3"))
    assert schema_of(result)["features"] == ["x1", "x2"]
    for new in (rows, "3,0.5\n4,1.5\n", "x2;x1\n0.5;3\n1.5;4\n"):
        Path("new.csv").write_text(new)
        assert (
            predictions(result.path, "new.csv")[1]["p_2"]
            == predictions(result.path, "a.csv")[1]["p_2"]
        )
    years = table(state=["a", "b"] * 20, **{"2020": range(40), "2021": range(40)})
    assert "did you mean 'state'?" in refusal(run, plain([years], target="stat"))
    assert (
        schema_of(run(plain([years], target="2021", task="regression")))["features"][-1] == "2020"
    )


def test_a_marker_of_missing_values_does_not_take_a_class_away(run):
    content = table(a=[*range(54), *["none"] * 6], y=["none", "mild", "severe"] * 20)
    assert pasted({}, refusal(run, plain([content]))) == {"data": {"missing": {"a": ["none"]}}}
    assert "may be a class" in refusal(run, plain([content], missing="none"))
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
        features = schema_of(run(plain([None], suffix)))["features"]
        assert {count, "code=00", "size", "day.weekday=Mon"} <= set(features)
