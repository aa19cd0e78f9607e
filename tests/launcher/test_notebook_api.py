"""Tables in memory, what a `Result` offers, and the exported model."""

import io
import shutil
import subprocess
import sys
import uuid
from datetime import datetime, timedelta
from pathlib import Path

import nbformat
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from nbclient import NotebookClient
from scipy import sparse

import dsbo
from dsbo import InputError
from launcher.commands.export import export_model
from tests.support.builders import NORTH, SITES, SOUTH, network, sites
from tests.support.outputs import predictions, result_bytes
from tests.support.tables import private_table, rows_of, two_sites

FRAMES = [pd.read_csv(io.StringIO(text)) for text in (NORTH, SOUTH)]
NEW = pd.read_csv(SITES / "new.csv")


def in_memory(tables, rounds=10, **data):
    settings = sites([None] * len(tables), rounds=rounds, **data)
    settings["topology"]["nodes"] = {n: {"data": t} for n, t in zip("abcd", tables, strict=False)}
    return settings


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.astype({"seal": "category"}).set_index("pump"),
        lambda frame: frame.astype(object),
        pl.from_pandas,
        lambda frame: pa.table(pl.from_pandas(frame)),
        lambda frame: {name: column.to_numpy() for name, column in frame.items()},
        lambda frame: (frame.drop(columns="state"), frame["state"]),
    ],
    ids=["pandas", "objects", "polars", "arrow", "dict", "pair"],
)
def test_a_table_in_memory_gives_its_files_result(run, convert):
    from_files = run(sites([NORTH, SOUTH]))
    result = run(in_memory([*map(convert, FRAMES)]))
    assert result_bytes(result.path) == result_bytes(from_files.path)
    found = result.predict(convert(FRAMES[1]))
    assert found.to_pylist() == from_files.predict("b.csv").to_pylist()
    assert len(result.predict(FRAMES[1].reindex(range(-2, 3)))) == 5  # two rows hold nothing
    assert found.column_names == list(predictions(result.path, "b.csv")[0])


@pytest.mark.slow
def test_tables_reach_real_nodes_any_split_and_a_resumed_run(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    from_files = run(sites([NORTH, SOUTH]), "local")
    result = run(in_memory(FRAMES), "local")
    assert result_bytes(result.path) == result_bytes(from_files.path)
    longer = {"algorithm.rounds": 20}
    assert (
        run(in_memory(FRAMES), "local", out=result.path, resume=True, overrides=longer).summary[
            "rounds"
        ]
        == 20
    )
    divided = sites([], train=FRAMES[0]) | {"topology": {"kind": "path", "nodes": 2}}
    assert run(divided, overrides={"data.test": FRAMES[1]}).metrics[-1]["test_rows"] == 80
    assert not list(scratch.rglob("*.parquet"))


def test_arrays_dense_and_sparse(run):
    x, y = rows_of(200)
    plain = {"target": "y", "id": None, "rounds": 100}
    pairs = run(
        in_memory([(x[:100], y[:100]), (torch.tensor(x[100:]), torch.tensor(y[100:]))], **plain)
    )
    whole = np.column_stack([x, y])
    named = run(
        in_memory([whole[:100], whole[100:]], columns=["x1", "x2", "x3", "x4", "y"], **plain)
    )
    thin = run(
        in_memory(
            [(sparse.csr_array(x[:100]), y[:100]), (sparse.coo_array(x[100:]), y[100:])], **plain
        )
    )
    assert result_bytes(pairs.path) == result_bytes(named.path) == result_bytes(thin.path)
    assert pairs.predict(x) == named.predict(x) == thin.predict(sparse.csr_array(x))
    assert (np.array(pairs.predict(x)["prediction"]).astype(int) == y).mean() > 0.8
    with pytest.raises(InputError, match="has 3 columns, but 4 are expected"):
        pairs.predict(x[:, :3])


def test_an_error_names_the_table_and_never_prints_its_rows(run):
    secret = FRAMES[0].assign(pump="Mr Secret")
    mistakes = [
        (
            in_memory([secret], target="stat"),
            "the table at topology.nodes.a.data has no column 'stat'",
        ),
        (in_memory([secret], target="zzz"), "has no column 'zzz'.*; its header is [^;]*$"),
        (in_memory([secret]) | {"data": secret}, "data: a table cannot stand here"),
        (in_memory([secret]) | {"seed": secret}, "seed: a table cannot stand here"),
        (in_memory([secret[["pump", "age"]].to_numpy().tolist()]), "expected a path, got a list"),
        (in_memory([secret.to_csv()]), "may be a file's content"),
        (in_memory([[secret]]), "expected a path, got a list"),
        (in_memory([secret]) | {"topology": {"nodes": [secret]}}, "a table cannot stand here"),
        (
            in_memory([secret]) | {"problem": {"name": secret.to_numpy()}},
            "a table cannot stand here",
        ),
        (in_memory([(secret, [1])]), "has 200 rows, but 1 targets"),
    ]
    for settings, message in mistakes:
        with pytest.raises(InputError, match=message) as refusal:
            run(settings)
        assert "Secret" not in str(refusal.value)
    with pytest.raises(InputError, match="do not reach the hosts"):
        run(in_memory(FRAMES), "ssh")


@pytest.mark.parametrize("problem", ["l2-tuning", "label-correction"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_coefficients_give_the_predictions_from_raw_columns(run, problem, classes):
    x, y = rows_of(300, classes=classes)
    frame = pd.DataFrame(
        {
            "a": 1000 * x[:, 0] + 5,
            "b": x[:, 1] / 50,
            "ward": np.where(x[:, 2] > 0, "up", "down"),
            "y": y if classes else 40 * y + 7,
        }
    )
    task = "classification" if classes else "regression"
    result = run(
        in_memory([frame], 40, target="y", id=None, task=task) | {"problem": {"name": problem}}
    )
    assert result.features == ["a", "b", "ward=down", "ward=up"]
    assert result.classes == ([*map(str, range(classes))] or None)
    table = result.coefficients().to_pandas().set_index("feature")
    table = table[result.classes if classes == 3 else ["coefficient"]]
    raw = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=").assign(**{"(intercept)": 1})
    scores = torch.tensor(raw[table.index].to_numpy(float) @ table.to_numpy())
    found = result.predict(frame).to_pandas()
    if classes == 3:
        np.testing.assert_allclose(scores.softmax(1), found[["p_0", "p_1", "p_2"]], atol=1e-5)
    elif classes:
        np.testing.assert_allclose(scores[:, 0].sigmoid(), found["p_1"], atol=1e-5)
    else:
        np.testing.assert_allclose(scores[:, 0], found["prediction"], atol=1e-3)


def test_a_result_gives_suspects_its_module_and_a_summary(run):
    x, y = rows_of(300)
    result = run(
        two_sites(
            x, np.where(y, "=<b>", "-"), "label-correction", 10, trusted=np.arange(300) % 4 == 0
        )
    )
    suspects = result.suspects("south").to_pylist()
    assert [row["id"] for row in suspects] == [row["id"] for row in private_table(result, "south")]
    assert {row["label"] for row in suspects} == {"=<b>", "-"}
    with pytest.raises(InputError, match="did you mean 'south'"):
        result.suspects("sout")
    assert "holdout accuracy" in (page := result._repr_html_())
    assert "<b>" not in page

    for result in (run(network(dropout=0.5)), run(sites([NORTH]))):
        module = result.module()
        torch.testing.assert_close(module.state_dict(), result.model, rtol=0, atol=0)
    with pytest.raises(InputError, match="linear model has coefficients"):
        run(network()).coefficients()


def onnx_outputs(result, frame):
    export_model(result.path, path := result.path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    inputs = {
        each.name: frame[each.name].fillna("").to_numpy(object)
        if "string" in each.type
        else frame[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        {"name": "l2-tuning"},
        {"name": "label-correction", "params": {"class_weights": "balanced"}},
        {"name": "l2-tuning", "params": {"model": "mlp"}},
        {"name": "hyper-representation"},
    ],
)
def test_onnxruntime_gives_the_same_probabilities_from_raw_columns(run, problem):
    def with_more(frame):
        rows = np.arange(len(frame))
        days = [datetime(1899, 1, 1) + timedelta(hours=int(8111 * row)) for row in rows]
        return frame.assign(
            seen=days,
            line=(rows % 3).astype(str),
            serial=1e9 + rows,
            kind=np.where(rows % 2, "A+ (new)", "b.m²"),
        )

    result = run(in_memory([*map(with_more, FRAMES)], 60, missing=[-999]) | {"problem": problem})
    new = with_more(FRAMES[0])
    new.loc[:4, "seal"] = [" LIP ", "ceramic", None, "Packed", "lipx"]
    new.loc[:2, "age"], new.loc[:1, "line"], new.loc[7, "seen"] = (
        [np.nan, -999, 3],
        ["2.0", "01"],
        None,
    )
    expected = result.predict(new).to_pandas()
    found = onnx_outputs(
        result, new.assign(seen=(new["seen"] - datetime(1970, 1, 1)).dt.total_seconds())
    )
    np.testing.assert_allclose(found["probabilities"], expected[["p_sound", "p_worn"]], atol=1e-5)
    assert found["prediction"].tolist() == expected["prediction"].tolist()


@pytest.mark.slow
def test_onnx_of_a_regression_and_of_a_users_module(run):
    result = run(in_memory(FRAMES, target="hours", task="regression"))
    expected = result.predict(FRAMES[0])["prediction"]
    np.testing.assert_allclose(
        onnx_outputs(result, FRAMES[0])["prediction"][:, 0], expected, rtol=1e-5
    )
    own, x = run(network(dropout=0.5)), np.random.default_rng(0).normal(size=(5, 8))
    assert subprocess.run([sys.executable, "-m", "launcher", "export", own.path]).returncode == 0
    (found,) = onnxruntime.InferenceSession("model.onnx").run(
        ["probabilities"], {"x": x.astype("float32")}
    )
    np.testing.assert_allclose(found[:, 1], own.predict(x).column(3), atol=1e-5)


@pytest.mark.slow
def test_the_notebook_runs():
    shutil.copytree(SITES, "sites")
    notebook = nbformat.read("sites/notebook.ipynb", 4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": "sites"}}).execute()
    assert len([line for line in notebook.cells[1].source.splitlines() if line]) <= 10
    shown = [
        output["data"]["text/html"]
        for cell in notebook.cells[3:]
        for output in cell.get("outputs", ())
    ]
    assert [
        word in page
        for word, page in zip(["holdout accuracy", "p_worn", "seal=lip"], shown, strict=True)
    ] == [True] * 3
    assert isinstance(dsbo.Result(next(Path("sites/runs").iterdir())).predict(NEW), pa.Table)


def test_columns_of_other_types_are_read(run):
    frame = FRAMES[0].assign(
        pump=[uuid.UUID(int=row) for row in range(200)],
        band=pd.cut(FRAMES[0]["hours"], 3),
        month=pd.period_range("2031-01", periods=4, freq="M").repeat(50),
        serial=[2**70] * 200,
    )
    result = run(in_memory([frame], ignore="serial"))
    assert sum(name.startswith(("band=", "month=")) for name in result.features) == 3 + 4
    assert result.predict(frame)["id"][1].as_py() == str(uuid.UUID(int=1))
    typed = [pl.from_pandas(f).with_columns(pl.col("seal").cast(pl.Categorical)) for f in FRAMES]
    assert result_bytes(run(in_memory(typed)).path) == result_bytes(run(in_memory(FRAMES)).path)


def test_arrays_are_not_misread(run):
    x, y = rows_of(100)
    plain, thin = {"target": "y", "id": None}, sparse.csr_array(x)
    result = run(in_memory([(thin, y[:, None])], **plain))
    assert result.classes == ["0", "1"]
    masked = np.ma.masked_equal([[-999, 0, 0, 1.0]], -999)
    assert result.predict(masked) == result.predict(masked.filled(np.nan))
    with pytest.raises(InputError, match="has 3 columns"):
        result.predict(thin[:, 1:])
    with pytest.raises(InputError, match="have 3 and 4 columns"):
        run(in_memory([(thin, y), (thin[:, 1:], y)], **plain))
    with pytest.raises(InputError, match="is no target"):
        run(in_memory([(thin, np.where(x[:, 0] > 1, np.nan, y))], **plain))
    ignoring = run(in_memory([(x, y)], ignore="x3", **plain))
    assert ignoring.predict(x) == ignoring.predict(x[:, [0, 1, 3]])
