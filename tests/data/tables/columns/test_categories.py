"""Levels stay as they are written, and only plain synonyms are taken for one level."""

import numpy as np
import pytest

from dsbo_node.config.yaml_text import parse_yaml
from dsbo_node.data.tables.name_normalisation import match_levels, unify_levels
from tests.data.tables.columns.typing_helpers import column, levels_by_row, refused, typed
from tests.support.files import plain, table
from tests.support.outputs import predictions, schema_of

CODES = ["250", "250.0", "250.00", "038", "38"]


def test_codes_that_look_alike_stay_distinct_in_a_run(run):
    content = table(code=CODES * 30, y=["01", "01", "02", "01", "02"] * 30)
    result = run(plain([content, content], rounds=60, categorical="code"))
    assert {*schema_of(result)["features"]} == {f"code={code}" for code in CODES}
    predicted = [row["prediction"] for row in predictions(result.path, "a.csv")]
    assert predicted[:5] == ["01", "01", "02", "01", "02"]


def test_codes_stay_distinct_when_the_run_file_lists_them_without_quotes():
    text = "data: {levels: {a: [250, 250.0, 250.00, 038, 38]}, values: {b: {1: x, 1.0: z}}}"
    keys = parse_yaml(text, "run.yaml")[0]["data"]
    found = typed({"a": CODES, "b": ["1", "1.0", "1", "1", "1"]}, **keys).features
    assert levels_by_row(found["a"]) == CODES
    assert levels_by_row(found["b"])[:2] == ["x", "z"]
    with pytest.raises(ValueError, match="twice"):
        typed({"a": CODES}, levels={"a": [250.0, 250.00]})


def test_another_export_of_the_same_codes_agrees():
    assert unify_levels(["1", "2", "1.0", "2.0", "3.0"], False) == ["1", "2", "3.0"]
    assert match_levels(["1.0", "01", "2", "3"], ["1", "2.0"]).tolist() == [0, 0, 1, -1]
    assert match_levels(["250.00", "250.0"], ["250", "250.0"]).tolist() == [-1, 1]
    declared = column(["Y", "false", "1.0", "0"], levels={"a": ["no", "yes"]})
    assert levels_by_row(declared) == ["yes", "no", "yes", "no"]


@pytest.mark.parametrize(
    "cells",
    [
        ["<18", "18-25", "26-65", ">65"],
        ["<=50K", ">50K"],
        ["<1H OCEAN", "<1H OCEAN"],
        ["1st", "2nd", "3rd"],
        ["A1", "B2", "?"],
        ["large", "2-pack", "small"],
        ["1.2.3.4", "10.0.0.1"],
    ],
)
def test_labels_with_digits_are_categories(cells):
    assert levels_by_row(column(cells)) == cells


def test_a_line_break_in_a_level_is_a_space():
    assert levels_by_row(column(["left\nside", "right"])) == ["left side", "right"]


def test_na_is_a_level_only_beside_codes_like_it():
    regions = ["EU", "NA", "APAC"]
    found = typed({"a": regions, "b": ["YES", "NA", "NO"], "y": regions})
    assert levels_by_row(found.features["a"]) == levels_by_row(found.target) == regions
    assert levels_by_row(found.features["b"]) == ["YES", None, "NO"]
    gap = {"a": [1, 2, 3], "y": ["well", "NA", "sick"]}
    assert "labels: {NA: NA}" in str(refused(gap))
    assert levels_by_row(typed(gap, labels={"NA": "NA"}).target) == gap["y"]


ROWS = 120
SHUFFLED = np.random.default_rng(0).permutation(ROWS)


@pytest.mark.parametrize(
    ("name", "cells", "is_identifier"),
    [
        ("x1", range(1, ROWS + 1), True),
        ("n", SHUFFLED + 500, True),
        ("X", [row + row // 10 for row in range(ROWS)], True),
        ("PassengerId", SHUFFLED * 7919, True),
        ("patient_id", SHUFFLED // 2, True),
        ("policy_number", SHUFFLED * 31, True),
        ("customerID", [f"{row:04}-VHVEG" for row in SHUFFLED], True),
        ("x1", range(1900, 1900 + ROWS), False),
        ("dose_mg", range(1, ROWS + 1), False),
        ("x1", range(0, 5 * ROWS, 5), False),
        ("price", np.sort(SHUFFLED**2), False),
        ("ward_id", SHUFFLED % 6, False),
        ("invoice", [f"${row * 37:,}.50" for row in SHUFFLED], False),
        ("lipid", SHUFFLED * 3, False),
    ],
)
def test_row_numbers_are_told_from_quantities(name, cells, is_identifier):
    columns = {name: list(cells), "other": SHUFFLED % 9}
    assert bool(typed(columns).identifiers) == is_identifier
    if not isinstance(columns[name][0], str):
        assert not typed(columns, numeric=name).identifiers


def test_under_privacy_only_the_header_makes_an_identifier():
    columns = {"n": range(ROWS), "record_id": [7] * ROWS, "other": SHUFFLED % 9}
    assert typed(columns, protects_each_row=True).identifiers == {"record_id"}


def test_under_privacy_no_row_decides_which_cells_a_key_replaces():
    for last in ("2", "1"):
        found = column(
            ["1.0", last], values={"a": {"1": "x"}}, categorical="a", protects_each_row=True
        )
        assert levels_by_row(found)[0] == "x"


def test_under_privacy_no_count_decides_whether_stored_text_is_numbers():
    keys = {"saved_with": "parquet", "protects_each_row": True}
    assert "data.numeric or data.categorical" in str(refused({"a": ["1", "2"]}, **keys))
    assert column(["1", "2"], numeric="a", **keys).tolist() == [1, 2]
    assert levels_by_row(column(["A1", "B2"], **keys)) == ["A1", "B2"]


def test_a_run_does_not_learn_the_class_from_the_row_number(run, capsys):
    noise = np.random.default_rng(1).normal(size=ROWS).round(2)
    content = table(**{"": range(ROWS)}, n=range(ROWS), noise=noise, y=np.arange(ROWS) // 60)
    assert schema_of(run(plain([content])))["features"] == ["noise"]
    told = capsys.readouterr().err
    assert any("'n'" in line and "row numbers" in line for line in told.splitlines())
    assert "the column without a header" in told
