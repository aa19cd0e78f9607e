"""What `dsbo describe` tells of a table, and what it must not."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dsbo_node.common.errors import InputError
from tests.launcher.descriptions.patients import describe_sites, make_patients, save


def describe(command, columns, *options):
    Path("north.json").unlink(missing_ok=True)
    describe_sites(command, *options, north=columns)
    return json.loads(Path("north.json").read_text())


def test_a_description_has_a_line_for_each_column_with_its_rounded_statistics(command):
    patients = make_patients(0)
    patients["age"][:47] = [""] * 47
    told = describe(command, patients)
    columns = {column["name"]: column for column in told["columns"]}

    assert (told["format"], told["site"], told["file"], told["rows"]) == (
        1,
        "north",
        "north.csv",
        200,
    )
    assert told["settings"] == {"target": "outcome", "id": "patient"}
    assert list(columns) == ["age", "glucose", "sex", "outcome"]
    assert columns["age"]["empty_rows"] == 40
    # Two deviations over the number of rows are 0.18, so the step is 0.2.
    assert columns["glucose"]["mean"] == round(5 * np.mean(patients["glucose"])) / 5
    assert columns["glucose"]["deviation"] == round(5 * np.std(patients["glucose"])) / 5
    assert columns["sex"]["levels"] == {
        level: patients["sex"].count(level) // 10 * 10 for level in ("female", "male")
    }
    lines = Path("north.json").read_text().splitlines()
    assert [json.loads(line.rstrip(",")) for line in lines[-6:-2]] == told["columns"]


def test_a_few_unusual_rows_leave_no_trace(command):
    """The table has 200 rows, so that any three that are set apart cross a round number."""
    usual = make_patients(0, 200) | {
        "ward": ["east"] * 200,
        "outcome": ["sick"] * 105 + ["well"] * 95,
        "pregnant": [0] * 200,
        "dose": [1.5, 2.5, 4.5, 8.5] * 50,
        "lactate": [""] * 200,
        "seen": ["2031-01-05", "2031-03-09"] * 100,
    }
    unusual = {name: list(cells) for name, cells in usual.items()}
    unusual["ward"][:3] = ["isolation", "isolation", ""]
    unusual["outcome"][:3] = ["leprosy"] * 3
    unusual["pregnant"][:3] = [1] * 3
    unusual["dose"][:4] = [98765, "", "", ""]
    unusual["lactate"][:3] = [7.7, 8.8, 9.9]
    unusual["seen"][0] = "1931-07-07"
    unusual["patient"][0] = "Ann-Lee"

    assert describe(command, unusual) == describe(command, usual)


def test_a_mean_less_that_of_the_training_rows_does_not_give_the_last_row(command):
    told = []
    for last in (96, 100, 104):
        patients = make_patients(0, 13) | {"glucose": [*range(72, 129, 5), last]}
        told += [x for x in describe(command, patients)["columns"] if x["name"] == "glucose"]
    assert told[0]["mean"] == pytest.approx(100, abs=2.5)
    assert told[0] == told[1] == told[2]


def test_no_name_text_or_folder_is_told(command, tmp_path):
    patients = make_patients(0)
    patients["notes"] = [f"lives at {row} Secret Street" for row in range(203)]
    patients["age"][5] = "ask Dr Secret"
    table = save(tmp_path / "secret" / "north.csv", patients)
    said = command("describe", table, "--target", "outcome")

    text = Path("north.json").read_text()
    assert "secret" not in text.lower() and "P0-" not in text and str(tmp_path) not in text
    assert list(json.loads(text)["left_out"]) == ["notes"]
    assert "ask Dr Secret" in said and "outside" in said


def test_rows_without_a_target_are_left_out_and_the_owner_is_told(command):
    patients = make_patients(0)
    patients["outcome"][:24] = [""] * 24
    said = command("describe", save("north.csv", patients), "--target", "outcome")
    assert "(24 such cells), so such rows are left out by labels: {'': null}" in said
    assert json.loads(Path("north.json").read_text())["rows"] == 170


def test_a_rare_class_is_named_only_if_the_owner_says_so(command):
    patients = make_patients(0)
    patients["outcome"][:3] = ["dead"] * 3
    said = command("describe", save("north.csv", patients), "--target", "outcome")
    assert "dead" not in Path("north.json").read_text()
    option = "levels={outcome: [dead, sick, well]}"
    assert f"--set '{option}'" in said
    told = describe(command, patients, "--set", option)
    assert told["settings"]["levels"] == {"outcome": ["dead", "sick", "well"]}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (9, [], "fewer than 10 rows"),
        (50, ["--out", "north.csv"], "north.csv exists"),
        (50, ["--name", "../x"], "--name: '../x' cannot name a node"),
        (50, ["--address", "north"], "--address: 'north' is not host:port"),
        (50, ["--set", "ignore=[agee]"], "did you mean 'age'"),
        (50, ["--set", "delimeter=;"], "did you mean 'delimiter'"),
    ],
)
def test_nothing_is_written_after_a_refusal(command, rows, options, message):
    before = Path(save("north.csv", make_patients(0, rows))).read_bytes()
    with pytest.raises(InputError, match=message):
        command("describe", "north.csv", "--target", "outcome", *options)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"north.csv": before}


def test_describing_and_joining_load_no_heavy_library():
    save("north.csv", make_patients(0) | {"paid": ["$1,200.50", "$17.00", ""] * 67 + ["$3.10"] * 2})
    script = """
import sys
from launcher.cli.subcommands import app
for line in (
    "describe north.csv --target outcome",
    "init a --sites north.json",
    "init b --data north.csv --target outcome",
):
    app(line.split(), standalone_mode=False)
sys.exit(", ".join({"torch", "scipy", "pandas"} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
