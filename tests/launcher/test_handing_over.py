"""A site that runs its own node gets the model's score, and can use and hand on the model."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import dsbo
from launcher.cli.results import export, predict
from launcher.terminal.formatting import format_metric
from tests.support.builders import ROOT, addressed, write


def make_rows(count, seed):
    """Return rows with blank cells in columns of numbers, words, codes, yes and no, and dates."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(50, 10, count).round(1),
            "dose": random.uniform(0, 100, count).round(1),
            "ward": random.choice(["a", "b", "nan ward"], count),
            "code": random.choice([1, 2, 3], count),
            "smokes": random.choice([True, False], count),
            "day": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, count), "D"),
        }
    )
    risk = (frame["age"] - 50) / 10 + frame["code"] - 2 + (frame["ward"] == "a") - frame["smokes"]
    frame = frame.astype(object).mask(random.random(frame.shape) < 0.1)
    frame["dose"] = frame["dose"].fillna(" ")
    return frame.assign(y=np.where(risk + random.normal(size=count) > 0, "ill", "well"))


def run_manual_example(frame):
    manual = (ROOT / "docs" / "models.md").read_text()
    example = manual.partition("## Without dsbo")[2].split("```python")[1].partition("```")[0]
    names = {"frame": frame}
    exec(re.sub(r"(?m)^frame = .*", "", example), names)
    return names["probabilities"]


@pytest.mark.slow
def test_a_site_sees_the_score_and_predicts_and_exports_from_its_own_out(spawn, capsys):
    settings = {
        "topology": addressed(["north", "south"]),
        "problem": {"name": "l2-tuning"},
        "data": {"name": "table", "categorical": ["code"]},
        "algorithm": {"name": "dsgda-local", "rounds": 10},
        "report": False,
    }
    for seed, (name, node) in enumerate(settings["topology"]["nodes"].items()):
        make_rows(300, seed).to_csv(f"{name}.csv", index=False)
        node["data"] = {"train": f"{name}.csv", "missing": [-1]}
    write(Path(), settings)
    nodes = [
        spawn("node", "run.yaml", "--name", name, "--out", name, stdout=subprocess.PIPE)
        for name in ("north", "south")
    ]
    printed = [node.communicate(timeout=120)[0] for node in nodes]
    accuracy = dsbo.Result("north").summary["metrics"]["holdout_accuracy"]
    for text in printed:
        assert format_metric("accuracy", accuracy) in text.partition("Finished after 10 rounds")[2]

    # The second site has no files at the top of its `--out`.
    make_rows(60, seed=2).to_csv("new.csv", index=False)
    expected = dsbo.Result("north").predict("new.csv")["p_well"].to_numpy()
    capsys.readouterr()
    predict(Path("south"), Path("new.csv"), Path("found.csv"))
    assert "add --node south" in capsys.readouterr().err
    np.testing.assert_allclose(pd.read_csv("found.csv")["p_well"], expected, atol=1e-6)

    export(Path("south"))
    for options in ({}, {"dtype_backend": "numpy_nullable"}):
        frame = pd.read_csv("new.csv", parse_dates=["day"], **options)
        np.testing.assert_allclose(run_manual_example(frame)[:, 1], expected, atol=1e-5)

    # onnxruntime 1.17 was built on the release 1.15 of ONNX.
    exported = onnx.load("model.onnx")
    onnx.checker.check_model(exported, full_check=True)
    _, ir_version, opset, *_ = next(row for row in onnx.helper.VERSION_TABLE if row[0] == "1.15.0")
    assert exported.ir_version == ir_version
    assert {(each.domain, each.version) for each in exported.opset_import} == {("", opset)}
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
