"""`dsbo init --data` writes a run file that a run accepts, and says what it has decided."""

import re
from pathlib import Path

import pytest
import yaml

from dsbo_node.common.errors import InputError
from tests.launcher.descriptions.patients import make_patients, save
from tests.support.builders import NORTH, SOUTH

SHORT = {"algorithm.rounds": 3}


def written(folder="."):
    return yaml.safe_load(Path(folder, "run.yaml").read_text())


def test_each_file_becomes_a_site_however_it_was_saved(command, run):
    Path("data").mkdir()
    Path("data/pumps.north.csv").write_text(NORTH)
    Path("data/pumps.south.csv").write_text(SOUTH.replace(",", ";"))
    said = command("init", "study", "--data", *sorted(Path("data").iterdir()), "--target", "state")

    worn = (NORTH + SOUTH).count("worn")
    assert re.search(r"seal +a category +lip, mechanical, packed", said)
    assert re.search(r"pump +the id", said)
    assert f"sound ({280 - worn}), worn ({worn})" in said
    assert written("study")["topology"]["nodes"] == {
        "north": {"data": "../data/pumps.north.csv"},
        "south": {"data": "../data/pumps.south.csv"},
    }
    assert run("study/run.yaml", overrides=SHORT).classes == ["sound", "worn"]


def test_the_problems_of_all_files_are_told_and_nothing_is_written(command):
    Path("a.csv").write_text(NORTH)
    with pytest.raises(InputError, match=r"(?s)did you mean 'state'\?.*b\.csv"):
        command("init", "--data", "a.csv", "b.csv", "--target", "stat")
    assert not Path("run.yaml").exists()


def test_a_class_that_is_too_rare_to_be_sent_is_listed(command, run):
    Path("north.csv").write_text(NORTH.replace(",worn", ",broken", 3))
    command("init", "--data", "north.csv", "--target", "state")
    assert run("run.yaml", overrides=SHORT).classes == ["broken", "sound", "worn"]


def test_a_misspelt_class_is_not_listed_as_one(command):
    Path("north.csv").write_text(NORTH.replace(",sound", ",soudn", 2))
    assert "labels: {soudn: sound}" in command("init", "--data", "north.csv", "--target", "state")
    assert "levels" not in written()["data"]


def test_people_keep_their_rows_together_and_free_text_is_left_out_with_its_reason(command, run):
    columns = make_patients(0, 240) | {
        "patient": [f"P{row // 3}" for row in range(240)],
        "visit_id": [f"V{row}" for row in range(240)],
        "notes": [f"seen by doctor {row}" for row in range(240)],
        "paid": [f"${1000 + 7 * row % 90:,}.50" for row in range(240)],
    }
    said = command("init", "--data", save("north.csv", columns), "--target", "paid")

    data = written()["data"]
    assert (data["id"], data["group"], data["ignore"]) == ("visit_id", "patient", ["notes"])
    assert data["task"] == "regression" and "is a quantity" in said
    assert re.search(r"Left out:\n  notes: .*different", said)
    assert run("run.yaml", overrides=SHORT).classes is None


def test_small_tables_show_their_ids_and_amounts_by_few_repeats(command, run):
    tables = [
        save(f"{seed}.csv", make_patients(seed, 40) | {"tag": [f"t{row}" for row in range(40)]})
        for seed in (0, 1)
    ]
    command("init", "--data", *tables, "--target", "age")
    assert (written()["data"]["id"], written()["data"]["task"]) == ("tag", "regression")
    assert run("run.yaml", overrides=SHORT).classes is None


def test_a_small_sites_few_amounts_are_no_classes(command, run):
    large, small = make_patients(0, 400), make_patients(1, 40)
    small["age"] = [35, 50, 65, 80] * 10
    command("init", "--data", save("a.csv", large), save("b.csv", small), "--target", "age")
    assert run("run.yaml", overrides=SHORT).classes is None


@pytest.mark.parametrize(("options", "target"), [(["--target", "1"], 0), ([], 2)])
def test_a_file_without_a_header_has_its_target_last_or_by_number(command, run, options, target):
    rows = [(row % 2, row * 7 % 13 + 0.5, row % 3) for row in range(90)]
    Path("a.csv").write_text("".join(f"{a},{b},{c}\n" for a, b, c in rows))
    command("init", "--data", "a.csv", *options)
    classes = sorted({str(row[target]) for row in rows})
    assert run("run.yaml", overrides=SHORT).classes == classes


def test_libsvm_files_need_no_target(command, run):
    for site, last in (("a", 3), ("b", 9)):
        lines = (f"{row % 2} 1:{row % 7 + 1} {last}:{row % 5 + 1}\n" for row in range(60))
        Path(f"{site}.svm").write_text("".join(lines))
    assert "disagreement" not in command("init", "--data", "a.svm", "b.svm")
    assert run("run.yaml", overrides=SHORT).features == ["x1", "x3", "x9"]


@pytest.mark.parametrize("role", ["text", "image"])
def test_a_column_of_texts_or_images_gets_a_pretrained_network(command, role):
    items = [f"{row}.png" for row in range(60)]
    for item in items:
        Path(item).touch()
    save("a.csv", {"item": items, "y": ["good", "poor"] * 30})
    command("init", "--data", "a.csv", "--set", f"{role}=item")
    assert written()["problem"]["params"]["model"].startswith("hf:")
    assert written()["data"] == {"name": "table", "target": "y", role: "item"}


@pytest.mark.parametrize(
    ("sites", "options", "params"),
    [
        (2, [], {"model": "auto", "site_effects": True}),
        (1, [], {"model": "auto"}),
        (2, ["--set", "sparse=true"], None),
        (2, ["--set", "standardize=false"], None),
    ],
)
def test_a_table_gets_curves_and_site_effects_wherever_they_apply(command, sites, options, params):
    tables = [save(f"{seed}.csv", make_patients(seed)) for seed in range(sites)]
    command("init", "--data", *tables, "--target", "sex", *options)
    assert written()["problem"].get("params") == params


def test_a_table_whose_rows_will_be_sparse_stays_linear(command):
    rows = range(600)
    columns = {f"c{n}": [f"v{(row * 7 + row // 50 * n) % 50}" for row in rows] for n in range(10)}
    command("init", "--data", save("a.csv", columns | {"y": ["no", "yes", "yes"] * 200}))
    assert written()["problem"] == {"name": "l2-tuning"}
