"""The benchmarks reach below the public surface, where a change could break them unseen."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import dsbo
from benchmarks import files
from tests.support.tables import rows_of, write_table


def test_every_benchmark_loads_and_an_unknown_one_is_named():
    asked = subprocess.run(
        [sys.executable, "-m", "benchmarks", "nonsense"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert asked.returncode == 1
    assert asked.stderr.startswith("no benchmark nonsense; choose from models, value, files")


def test_the_pooled_tool_is_tested_on_the_rows_that_a_run_tests_on():
    x, y = rows_of(400, signal=0.5)
    data = {"name": "table", "train": write_table("all.csv", x, y), "test_fraction": 0.25}
    settings = files.METHOD | {"topology": files.RING, "data": data}
    is_test = files._test_rows(settings)

    result = dsbo.run(settings, backend="sim", overrides={"algorithm.rounds": 5}, quiet=True)
    predicted = result.predict({f"x{i}": column for i, column in enumerate(x[is_test].T)})
    right = np.array(predicted["prediction"]).astype(int) == y[is_test]
    assert np.isclose(right.mean(), result.metrics[-1]["test_accuracy"])
