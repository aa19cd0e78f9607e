"""A site's own keys bring its file into the run's names, units and levels."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from dsbo_node.config.table_files import Dialect
from dsbo_node.data.tables.columns.table_typing import infer_settings
from dsbo_node.data.tables.splits.row_hashes import list_exact_cells
from tests.data.tables.columns.typing_helpers import levels_by_row, read, refused, typed
from tests.support.files import plain, table
from tests.support.outputs import predictions, result_bytes


def test_a_sites_keys_give_the_clean_result_and_the_clean_predictions(run):
    random = np.random.default_rng(0)
    glucose, is_male = random.integers(60, 200, 80), random.integers(2, size=80)
    y = np.where(glucose + 30 * is_male > 140, "sick", "well")
    clean = table(glucose=glucose, sex=np.where(is_male, "male", "female"), y=y)
    own = table(gluc=(glucose - 32) / 4, sex=np.where(is_male, "M", "F"), state=1 * (y == "sick"))
    expected = run(plain([clean, clean]))
    keys = {
        "rename": {"gluc": "glucose", "state": "y"},
        "scale": {"glucose": 4},
        "offset": {"glucose": 32},
        "values": {"sex": {"M": "male", "F": "female"}, "y": {0: "well", 1: "sick"}},
    }
    overrides = {"topology.nodes.b.data": {"train": "b.csv", **keys}}
    result = run(plain([clean, own]), overrides=overrides)
    assert result_bytes(result.path) == result_bytes(expected.path)
    assert predictions(result.path, "b.csv", **keys) == predictions(result.path, "a.csv")


def test_markers_come_before_the_scale_and_can_hold_for_one_column():
    columns = {"age": [-1, 30, 99], "change": [-1, 2, 99], "y": ["212 F", "32 F", "50 F"]}
    found = typed(
        columns,
        task="regression",
        missing={"age": -1, "*": [99]},
        scale={"age": 12, "y": 5 / 9},
        offset={"y": -160 / 9},
    )
    assert_array_equal(
        [found.features[name] for name in ("age", "change")], [[nan, 360, nan], [-1, 2, nan]]
    )
    assert_allclose(found.target, [100, 0, 10], atol=1e-12)
    assert found.units == {}


def test_a_nodes_keys_add_to_the_shared_ones():
    shared = Dialect(missing=["?"], values={"sex": {"M": "male"}})
    own = Dialect(missing={"age": [-1]}, values={"sex": {"W": "female"}}).with_defaults(shared)
    assert own.missing_by_column == {"*": ["?"], "age": ["-1"]}
    assert own.values == {"sex": {"M": "male", "W": "female"}}


def test_values_can_make_numbers_categories_or_gaps():
    columns = {"sex": [1.0, 2.0, 9.0], "dose": ["low", "2,5", "high"]}
    values = {"sex": {1: "male", 2: "female", 9: None}, "dose": {"low": 0.5, "HIGH": 4}}
    found = typed(columns, values=values).features
    assert levels_by_row(found["sex"]) == ["male", "female", None]
    assert_array_equal(found["dose"], [0.5, 2.5, 4])


@pytest.mark.parametrize(
    "keys",
    [
        {"rename": {"glucos": "sugar"}},
        {"scale": {"glucos": 18}},
        {"offset": {"glucos": 1}},
        {"values": {"glucos": {1: 2}}},
        {"missing": {"glucos": [0]}},
    ],
)
def test_a_name_that_the_file_lacks_is_refused_with_its_close_match(keys):
    assert "did you mean 'glucose'?" in str(refused({"glucose": [1, 2]}, **keys))


def test_keys_that_cannot_apply_are_refused():
    assert "two columns are called" in str(refused({"a": [1], "b": [2]}, rename={"a": "b"}))
    assert "'low' is not a number" in str(refused({"a": ["low", "high"]}, scale={"a": 2}))
    assert "no scale" in str(refused({"a": [1, 2]}, scale={"y": 2}))


def test_an_optional_column_is_missing_where_a_file_lacks_it():
    found = typed({"a": [1, 2]}, optional="b", scale={"b": 2}, categorical="b")
    assert_array_equal(found.features["b"], [nan, nan])
    assert "b" not in found.names


def test_plain_fixes_can_be_applied_in_place_of_a_refusal():
    columns = {
        "who": [f"name {'x' * row}" for row in range(60)],
        "children": ["0", "1", "3+"] * 20,
        "y": ["", *(row / 4 for row in range(59))],
    }
    found, inferred = infer_settings(*read(columns))
    assert [(each.column, each.keys, each.is_unique) for each in inferred] == [
        ("who", {"ignore": ["who"]}, True),
        ("children", {"categorical": ["children"]}, False),
        ("y", {"task": "regression"}, False),
        ("y", {"labels": {"": None}}, False),
    ]
    assert (list(found.features), len(found.target)) == (["children"], 59)


def test_typing_a_table_imports_no_heavy_library():
    cells = {"a": "1.5", "b": "$1,200", "c": "31JAN2024 14:30", "d": "up", "id": "P1", "y": "x"}
    Path("a.csv").write_text(table(**{name: [cell, ""] for name, cell in cells.items()}))
    code = """
import sys
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.columns.table_typing import type_table
from dsbo_node.data.tables.readers import read_table
settings = TableData(name="table", id="id")
type_table(read_table(TableFile(file=sys.argv[1]), settings), settings)
assert not {"pandas", "scipy", "torch"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code, Path("a.csv").resolve()], check=True)


def test_the_ledger_sees_each_setting_that_changes_what_a_model_reads():
    columns = {"code": ["250", "250.0"], "dose": [1e9, 2e9], "vendor": ["north", "south"]}

    def list_bytes(**keys):
        found = typed(columns, categorical="code", source="vendor", protects_each_row=True, **keys)
        return [bytes(each) for each in list_exact_cells(found, np.arange(2))]

    assert list_bytes(values={"y": {"well": "WELL"}}) == list_bytes()
    assert list_bytes(values={"code": {"250.0": "250"}}) != list_bytes()
    assert list_bytes(values={"vendor": {"south": "north"}}) != list_bytes()
    assert list_bytes(offset={"dose": 1}) != list_bytes()
