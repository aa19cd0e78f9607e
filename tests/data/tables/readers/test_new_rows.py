"""Rows to predict on, and tables in memory, are read as the run's own files are."""

import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import csv as arrow_csv

from dsbo_node.run_directory.warning_log import read_warnings
from tests.support.builders import NORTH, SOUTH, sites
from tests.support.files import write_workbook
from tests.support.outputs import predictions

TYPED = arrow_csv.read_csv(io.BytesIO(SOUTH.encode()))


def test_a_new_file_may_be_saved_unlike_the_training_files(run):
    def save_in_europe(text):
        return f"Pumps, München\n{text.replace(',', ':').replace('.', ',')}".encode("cp850")

    keys = {"delimiter": ":", "decimal": ",", "encoding": "cp850", "skip_rows": 1}
    result = run(sites([save_in_europe(NORTH), save_in_europe(SOUTH)], **keys))
    expected = predictions(result.path, "b.csv")
    assert len(expected) == len(TYPED)
    Path("plain.csv").write_text(SOUTH + "\nSource: the plant\n")
    Path("unicode.txt").write_text(SOUTH.replace(",", "\t"), "utf-16")
    write_workbook("new.xlsx", [TYPED.column_names, *(list(r.values()) for r in TYPED.to_pylist())])
    for name in ("plain.csv", "unicode.txt", "new.xlsx"):
        assert predictions(result.path, name) == expected, name


def test_a_nodes_own_names_and_units_apply_when_its_folder_is_named(run, capsys):
    own = TYPED.rename_columns({"hours": "half_hours"}).to_pydict()
    own["half_hours"] = [hours and 2 * hours for hours in own["half_hours"]]
    own["seal"] = [seal.replace("lip", "L") for seal in own["seal"]]
    arrow_csv.write_csv(pa.table(own), "own.csv")
    settings = sites([NORTH, SOUTH])
    settings["topology"]["nodes"]["b"]["data"] = {
        "train": "own.csv",
        "rename": {"half_hours": "hours"},
        "scale": {"hours": 0.5},
        "values": {"seal": {"L": "lip"}},
    }
    result = run(settings)
    capsys.readouterr()
    expected = predictions(result.path, "b.csv")
    assert "b converts some columns" in capsys.readouterr().err
    assert predictions(result.path / "nodes" / "b", "own.csv") == expected
    assert "converts some columns" not in capsys.readouterr().err


def test_a_table_in_memory_is_named_by_its_place_in_warnings(run):
    hours = TYPED["hours"].to_pylist()
    weighed = TYPED.drop_columns("hours").append_column("hours", [[f"{h} h" for h in hours]])
    settings = sites([None, None])
    nodes = settings["topology"]["nodes"]
    nodes["a"]["data"], nodes["b"]["data"] = weighed[:40], {"train": {"file": weighed[40:]}}
    result = run(settings)
    for site, place in (("a", "a.data"), ("b", "b.data.train.file")):
        text = " ".join(map(str, read_warnings(result.path / "nodes" / site / "private")))
        assert f"the table at topology.nodes.{place}: " in text and ".parquet" not in text


@pytest.mark.parametrize("suffix", ["jsonl", "sav"])
def test_a_few_rows_with_types_get_the_clean_files_predictions(run, suffix):
    folder = run(sites([NORTH, SOUTH])).path
    expected = predictions(folder, "b.csv")
    for count in (1, 3, len(TYPED)):
        rows, name = TYPED[:count], f"new.{suffix}"
        if suffix == "sav":
            pytest.importorskip("pandas")
            pytest.importorskip("pyreadstat").write_sav(rows.to_pandas(), name)
        else:
            Path(name).write_text("\n".join(map(json.dumps, rows.to_pylist())))
        assert predictions(folder, name) == expected[:count]
