"""The numbers in CSV files read back as the numbers that dsbo computed."""

import csv
import io
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dsbo_node.files.spreadsheet_csv import to_csv
from tests.support.builders import sites
from tests.support.outputs import predictions


@given(st.floats(allow_nan=False))
def test_every_float_survives_a_csv_file(number):
    (_, row) = csv.reader(io.StringIO(to_csv(["a", "b"], [[number, np.float64(number)]])))
    assert [float(cell) for cell in row] == [number, number]


def test_predictions_and_suspects_keep_the_digits_of_large_targets(run):
    sizes = np.random.default_rng(0).normal(size=200).round(3)
    times = (1_900_000_000 + 200 * sizes).round(1).tolist()
    rows = (f"p{row},{sizes[row]},{times[row]}\n" for row in range(200))
    settings = sites(["pump,size,state\n" + "".join(rows)], task="regression")
    result = run(settings | {"problem": {"name": "label-correction"}})

    Path("new.csv").write_text("pump,size\np,-1\nq,1\n")
    written = [float(row["prediction"]) for row in predictions(result.path, "new.csv")]
    assert written == result.predict("new.csv")["prediction"].to_pylist()
    assert written[0] < 1_900_000_000 < written[1]
    suspects = result.suspects("a").to_pydict()
    assert suspects["label"] == [times[int(name[1:])] for name in suspects["id"]]
