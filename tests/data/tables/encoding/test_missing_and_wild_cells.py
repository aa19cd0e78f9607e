"""Missing and wild cells in runs, in predictions, in coefficients and in exports."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.columns.table_typing import type_table
from dsbo_node.data.tables.encoding import table_encoder
from dsbo_node.data.tables.readers import read_table
from launcher.commands.export import export_model
from tests.support.files import plain, table
from tests.support.outputs import result_bytes, schema_of
from tests.support.tables import rows_of, two_sites, write_table


def patients(seed, rows=200, marker="", date_marker=""):
    """The weight is unknown for most of the sick, and the date for a tenth of all."""
    random = np.random.default_rng(seed)
    weight = random.normal(70, 12, rows).round(1)
    is_unknown = random.random(rows) < 0.3
    is_sick = (weight - 70) / 6 * ~is_unknown + 3 * is_unknown + random.logistic(size=rows) > 1
    days = np.datetime64("2020-01-01") + random.integers(0, 700, rows)
    return table(
        weight=np.where(is_unknown, marker, weight.astype(str)),
        seen=np.where(random.random(rows) < 0.1, date_marker, days.astype(str)),
        y=np.where(is_sick, "sick", "well"),
    )


def hospitals(north, south, **data):
    Path("north.csv").write_text(north)
    Path("south.csv").write_text(south)
    nodes = {"north": {"data": "north.csv"}, "south": {"data": "south.csv"}}
    return {
        "topology": {"kind": "path", "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "table", **data},
        "algorithm": {"name": "dsgda-local", "rounds": 15},
    }


def coefficients_of(result):
    table = result.coefficients().to_pydict()
    return dict(zip(table["feature"], table["coefficient"], strict=True))


NEW = {
    "weight": [70.0, np.nan, -999, -99, 4321, 130, 150],
    "seen": ["2021-03-04"] * 4 + ["9999-12-31", "2024-01-01", ""],
}


def predict_new_rows(result):
    Path("new.csv").write_text(table(**NEW))
    return np.array(result.predict("new.csv").columns[-1])


def test_markers_give_the_result_of_empty_cells_and_the_site_is_told_once(run, capsys):
    clean = run(hospitals(patients(0), patients(1)))
    assert "far outside" not in capsys.readouterr().err
    marked = run(hospitals(patients(0, 200, "-999", "9999-12-31"), patients(1, 200, "5555")))
    assert result_bytes(marked.path) == result_bytes(clean.path)
    told = [line for line in capsys.readouterr().err.splitlines() if "far outside" in line]
    assert len(told) == 2 and "north.csv" in told[0] and "'weight', 'seen'" in told[0]


def test_coefficients_name_the_indicator_and_give_the_predictions(run, capsys):
    settings = hospitals(patients(0), patients(1), ignore=["seen"])
    result = run(settings, overrides={"algorithm.rounds": 60})
    found = coefficients_of(result)
    assert list(found) == ["(intercept)", "weight", "weight is missing"]
    assert found["weight is missing"] < -1.5  # It is the log odds of being well.
    mean = schema_of(result)["schema"]["fields"][0]["fill"]
    is_missing = np.array([0, 1, 1, 1, 1, 0, 0])
    weights = np.where(is_missing, mean, NEW["weight"])
    scores = np.array([np.ones(7), weights, is_missing]).T @ list(found.values())
    assert predict_new_rows(result) == pytest.approx(1 / (1 + np.exp(-scores)), rel=1e-3)
    assert "new.csv, row 4, column 'weight' is far outside" in capsys.readouterr().err


def test_both_can_be_switched_off(run):
    tables = patients(0, marker="-999"), patients(1)
    result = run(hospitals(*tables, ignore=["seen"], missing_indicators=False, wild_cells="keep"))
    assert list(coefficients_of(result)) == ["(intercept)", "weight"]
    assert schema_of(result)["schema"]["fields"][0]["shift"] < 0


def test_a_few_gaps_get_no_indicator(run):
    x, y = rows_of(200)
    x[:9, 0] = np.nan
    assert not any("missing" in name for name in coefficients_of(run(two_sites(x, y, rounds=2))))


def test_rows_with_a_wild_target_are_left_out(run, capsys):
    x, y = rows_of(400, classes=0)
    y[:200:3], y[300] = -999, 54321
    result = run(two_sites(x, y, rounds=15, test=rows_of(100, seed=1, classes=0)))
    assert result.summary["metrics"]["test_r2"] > 0.95
    assert capsys.readouterr().err.count("a row with such a target is left out") == 2


def test_a_row_with_a_wild_target_is_in_no_statistic(run):
    x, y = rows_of(400, classes=0)
    y[:8] = -999
    before = schema_of(run(two_sites(x, y, rounds=1)))["schema"]["fields"]
    x[:8] /= 2
    after = schema_of(run(two_sites(x, y, rounds=1)))["schema"]["fields"]
    assert [(each["shift"], each["scale"]) for each in after] == [
        (each["shift"], each["scale"]) for each in before
    ]


def test_clipping_protects_the_validation_rows_of_a_run_without_bounds(run, capsys):
    (x, y), (val_x, val_y) = rows_of(400, classes=0), rows_of(60, seed=2, classes=0)
    val_x[7, 2] = val_y[9] = 9999
    settings = two_sites(x, y, test=rows_of(99, seed=1, classes=0), data={"wild_cells": "clip"})
    settings["topology"]["nodes"]["south"]["data"]["val"] = write_table("val.csv", val_x, val_y)
    assert run(settings).summary["metrics"]["test_r2"] > 0.95
    assert "(2 in all), which count as its nearest end" in capsys.readouterr().err


def test_sparse_features_are_the_dense_ones(run, monkeypatch):
    monkeypatch.setattr(table_encoder, "ROWS_AT_ONCE", 64)
    settings = hospitals(patients(0, marker="-999"), patients(1))
    result = run(settings, overrides={"algorithm.rounds": 1})
    encoder = table_encoder.TableEncoder.from_json(schema_of(result)["schema"])
    data = TableData(name="table")
    north = type_table(read_table(TableFile(file=Path("north.csv").resolve()), data), data)
    rows = np.arange(200)[::-1]
    dense = encoder.transform(north, rows)
    assert np.array_equal(replace(encoder, sparse=True).transform(north, rows).toarray(), dense)
    weight, is_missing = dense[:, encoder.feature_slices["weight"]].T
    cells = north.features["weight"][rows]
    assert np.array_equal(is_missing, cells == -999)
    restored = weight * encoder.columns[0].scale + encoder.columns[0].shift
    assert restored[cells > 0] == pytest.approx(cells[cells > 0])


@pytest.mark.parametrize("ranges", [{}, {"weight": [40, 100]}])
def test_a_private_fit_is_not_bent_and_marks_gaps(run, ranges):
    pytest.importorskip("dp_accounting")
    tables = (patients(seed, 2000, "-999") for seed in (0, 1))
    settings = hospitals(*tables, ignore=["seen"], levels={"y": ["sick", "well"]})
    settings["algorithm"]["rounds"] = 50
    result = run(settings | {"privacy": {"epsilon": 4, "ranges": ranges}})
    found = coefficients_of(result)
    assert found["weight"] < -0.05 and found["weight is missing"] < -1
    assert len(set(predict_new_rows(result)[1:5])) == 1


@pytest.mark.slow
def test_real_nodes_and_onnx_agree_with_the_simulator(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = hospitals(patients(0, 200, "-999", "9999-12-31"), patients(1))
    result = run(settings, "local")
    assert schema_of(result)["schema"] == schema_of(run(settings))["schema"]
    export_model(result.path, Path("model.onnx"))
    moments = np.array(NEW["seen"], "datetime64[s]")
    seconds = np.where(np.isnat(moments), np.nan, moments.astype(float))
    session = onnxruntime.InferenceSession("model.onnx")
    inputs = {"weight": np.array(NEW["weight"]), "seen": seconds}
    (probabilities,) = session.run(["probabilities"], inputs)
    assert probabilities[:, 1] == pytest.approx(predict_new_rows(result), abs=1e-5)


@pytest.mark.slow
def test_onnx_takes_a_wild_sparse_value_for_zero(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    values = np.random.default_rng(0).uniform(1, 2, (200, 2))
    lines = "".join(f"{int(a > b)} 1:{a:.3f} 2:{b:.3f}\n" for a, b in values)
    result = run(plain([lines], ".libsvm", sparse=True))
    export_model(result.path, Path("model.onnx"))
    rows = np.array([[0, 1.5], [9999, 1.5], [-99, 1.5], [1e6, 1.5], [1.5, 1.5]], np.float32)
    Path("new.libsvm").write_text("".join(f"0 1:{a} 2:{b}\n" for a, b in rows))
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": rows})
    expected = result.predict("new.libsvm").columns[-1]
    assert found[:, 1] == pytest.approx(np.asarray(expected), abs=1e-5)
    assert len(set(found[:4, 1])) == 1 and found[4, 1] != found[0, 1]
