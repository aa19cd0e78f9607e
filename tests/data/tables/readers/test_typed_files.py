"""Parquet and the files of statistics packages keep what their cells mean."""

import sys
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from dsbo import InputError
from tests.data.tables.readers.reading import NAMES, ROWS, join_notes, list_rows, read, refuse

TABLE = pa.table(list(zip(*ROWS, strict=True)), NAMES)


def write_part(path, table, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path, **options)


def test_a_folder_is_one_table_whatever_its_parts_are_like():
    write_part("parts/0.parquet", TABLE[:0].drop_columns("city"))
    write_part("parts/1.parquet", TABLE[:9])
    deltas = {"use_dictionary": False, "column_encoding": {"city": "DELTA_BYTE_ARRAY"}}
    write_part("parts/2.parquet", TABLE[9:], **deltas)
    Path("parts/_SUCCESS").touch()
    assert list_rows(read("parts")) == ROWS
    write_part("parts/3.parquet", TABLE.drop_columns("age"))
    assert "differ in the columns age" in str(refuse("parts"))


def test_a_partition_keeps_its_spelling():
    for folder in ("01234", "__HIVE_DEFAULT_PARTITION__", "a%2Fb"):
        write_part(f"parts/zip={folder}/0.parquet", TABLE[:1])
    assert read("parts").cells["zip"].to_pylist() == ["01234", "", "a/b"]


def test_a_delta_lake_table_is_refused_with_any_of_its_folders():
    write_part("lake/table/year=2031/0.parquet", TABLE)
    Path("lake/table/_delta_log").mkdir()
    for folder in ("lake", "lake/table", "lake/table/year=2031"):
        assert "Delta Lake table" in str(refuse(folder))


def test_sparks_timestamps_reach_the_year_9999():
    moments = [datetime(9999, 12, 31), datetime(1500, 1, 1, 12)]
    write_part("a.parquet", pa.table({"state": moments}), use_deprecated_int96_timestamps=True)
    assert read("a.parquet").cells["state"].to_pylist() == moments


def test_a_record_without_values_is_kept_only_for_predicting():
    write_part("a.parquet", pa.table({"a": [1.5, None, 2], "state": ["x", " ", None]}))
    assert read("a.parquet").row_numbers.tolist() == [1, 3]
    assert len(read("a.parquet", options={"model_columns": ["a"]}).cells) == 3


def test_statistical_files_keep_their_labels_missing_codes_and_dates():
    pyreadstat, pandas = pytest.importorskip("pyreadstat"), pytest.importorskip("pandas")
    days = [date(2031, 1, 31), date(1945, 4, 3), date(2000, 2, 29)]
    frame = pandas.DataFrame(
        {"age": [31, 99, 4.5], "pain": [1, 2, 3], "day": days, "state": [1, 2, 1]}
    )
    labels = {"state": {1: "well", 2: "sick"}, "pain": {1: "none", 3: "worst"}}
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels=labels, missing_ranges={"age": [99]})
    pyreadstat.write_dta(frame, "a.dta", variable_value_labels=labels)
    pyreadstat.write_xport(frame, "a.xpt")
    spss = read("a.sav")
    assert list_rows(spss) == [
        [31, 1, "2031-01-31", "well"],
        [None, 2, "1945-04-03", "sick"],
        [4.5, 3, "2000-02-29", "well"],
    ]
    assert spss.stored_types == {"state": "categories"}
    assert all(f"'{name}'" in join_notes(spss) for name in ("state", "pain", "age"))
    assert list_rows(read("a.dta"))[1] == [99, 2, "1945-04-03", "sick"]
    assert list_rows(read("a.xpt"))[1] == [99, 2, "1945-04-03", 2]
    stated, false = (b"<N>" + rows.to_bytes(8, "little") for rows in (3, 10**8))
    refusal = refuse("b.dta", Path("a.dta").read_bytes().replace(stated, false))
    assert "limit of 250,000,000 cells" in str(refusal)
    assert "cannot read" in str(refuse("a.sas7bdat", "no such file of SAS"))


def test_under_privacy_a_code_without_a_label_changes_no_other_row():
    pyreadstat, pandas = pytest.importorskip("pyreadstat"), pytest.importorskip("pandas")
    frame, private = pandas.DataFrame({"pain": [1, 3, 2]}), {"protects_each_row": True}
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels={"pain": {1: "none", 3: "worst"}})
    assert "data.numeric or data.categorical" in str(refuse("a.sav", options=private))
    for key, expected in (("categorical", ["none", "worst", "2"]), ("numeric", [1, 3, 2])):
        table = read("a.sav", data={key: "pain"}, options=private)
        assert table.cells["pain"].to_pylist() == expected


def test_a_statistical_file_names_the_extra_that_reads_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"pip install '\.\[stats\]'"):
        read("a.sav", "anything")
