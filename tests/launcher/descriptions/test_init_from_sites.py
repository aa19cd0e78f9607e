"""`dsbo init --sites` writes a run file from descriptions alone."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from dsbo_node.common.errors import InputError
from dsbo_node.planning.plan import Plan
from tests.launcher.descriptions.patients import describe_sites, make_patients, rename, save

SHORT = {"algorithm.rounds": 3}


def written(folder="."):
    return yaml.safe_load(Path(folder, "run.yaml").read_text())


def bring_tables_here():
    for table in Path().glob("*/*.csv"):
        shutil.copy(table, ".")


def switch_on(*keys):
    text = Path("run.yaml").read_text()
    Path("run.yaml").write_text(re.sub(rf"# ( *({'|'.join(keys)}):)", r"\1", text))


def test_a_run_is_refused_until_the_commented_lines_are_switched_on(command, run):
    south, west = rename(make_patients(1), glucose="glucose_level"), make_patients(2)
    south["glucose_level"] = [round(value / 18.016, 2) for value in south["glucose_level"]]
    south["sex"] = [level[0].upper() for level in south["sex"]]
    del west["age"]
    sites = describe_sites(command, north=make_patients(0), south=south, west=west)
    said = command("init", "--sites", *sites)

    assert "4 disagreements" in said
    assert "rename: {glucose_level: glucose}" in said and "optional: [age]" in said
    assert "values: {sex: {F: female, M: male}}" in said and "scale: {glucose: 18.0" in said
    assert re.search(r"(?m)^! age +a number +\d+ ± \d+ +\d+ ± \d+ +absent$", said)
    bring_tables_here()
    with pytest.raises(InputError, match="glucose"):
        run("run.yaml", overrides=SHORT)
    switch_on("rename", "scale", "values", "optional")
    assert {"glucose", "sex=male"} <= {*run("run.yaml", overrides=SHORT).features}


def test_each_of_several_fixes_under_one_key_can_be_switched_on_alone(command):
    north, south = (
        make_patients(seed) | {"cost": make_patients(seed + 5)["glucose"]} for seed in (0, 1)
    )
    for name in ("cost", "glucose"):
        south[name] = [value * 1000 for value in south[name]]
    command("init", "--sites", *describe_sites(command, north=north, south=south))
    switch_on("scale", "cost")
    assert Plan.read("run.yaml").run.topology.nodes["south"].data.scale == {"cost": 0.001}


def test_each_site_keeps_its_own_settings_and_ids_get_one_name(command, run):
    south = rename(make_patients(1), patient="patient_id")
    south["age"][:20] = [-1] * 20
    west = make_patients(2)
    del west["patient"]
    sites = describe_sites(command, north=make_patients(0), west=west)
    sites += describe_sites(command, "--set", "missing={age: [-1]}", south=south)
    said = command("init", "--sites", *sites)

    assert "disagreement" not in said and "dsbo certs run.yaml" in said
    assert written()["topology"]["nodes"]["south"]["data"] == {
        "train": "south.csv",
        "missing": {"age": ["-1"]},
        "rename": {"patient_id": "patient"},
    }
    bring_tables_here()
    assert run("run.yaml", overrides=SHORT).summary["status"] == "finished"


def test_the_sites_lists_are_joined_and_a_real_difference_can_be_confirmed(command):
    south = make_patients(1)
    south["glucose"] = [1000 * value for value in south["glucose"]]
    sites = describe_sites(command, "--set", "ignore=age", north=make_patients(0))
    sites += describe_sites(command, "--set", "ignore=sex", south=south)
    said = command("init", "--sites", *sites, "--set", "differs=glucose")
    assert "disagreement" not in said and "age: listed under ignore, at north" in said
    assert (written()["data"]["ignore"], written()["data"]["differs"]) == (
        ["age", "sex"],
        ["glucose"],
    )


def test_targets_of_different_names_are_a_disagreement(command):
    save("south.csv", rename(make_patients(1), outcome="result"))
    command("describe", "south.csv", "--target", "result")
    said = command(
        "init", "--sites", *describe_sites(command, north=make_patients(0)), "south.json"
    )
    assert "1 disagreement:" in said and "rename: {result: outcome}" in said
    assert written()["topology"]["nodes"]["south"]["data"] == {"train": "south.csv"}


def test_addresses_bring_tls_and_sites_of_one_name_are_named_by_their_paths(command):
    for seed, site in enumerate(("north", "south")):
        table = save(f"{site}/table.csv", make_patients(seed))
        options = ["--out", f"{site}/table.json", "--address", f"{site}.example:443"]
        command("describe", table, "--target", "outcome", *options)
    command("init", "study", "--sites", "north/table.json", "south/table.json")
    assert written("study")["tls"] == {"path": "certs"}
    assert written("study")["topology"]["nodes"]["south"] == {
        "data": {"train": "table.csv"},
        "address": "south.example:443",
    }


def test_many_sites_and_columns_fit_the_terminal_and_no_disagreement_is_hidden(command):
    extra = {f"x{number}": make_patients(number, 40)["glucose"] for number in range(300)}
    describe_sites(command, first=make_patients(0, 40) | extra)
    told = json.loads(Path("first.json").read_text())
    for number in range(12):
        columns = [each for each in told["columns"] if number != 7 or each["name"] != "x250"]
        Path(f"{number}.json").write_text(
            json.dumps(told | {"site": f"s{number}", "columns": columns})
        )
    lines = command("init", "--sites", *(f"{number}.json" for number in range(12))).splitlines()

    table = lines[: next(row for row, line in enumerate(lines) if "more columns" in line)]
    assert len(lines) < 400 and max(map(len, table)) <= 100
    headings = [word for line in table if "taken for" in line for word in line.split()[3:]]
    assert headings == [f"s{number}" for number in range(12)]
    assert sum(line.count("absent") for line in table if line.startswith("! x250")) == 1


def test_names_from_a_description_stay_text(command):
    name = "x\nproblem: {name: evil.py:Evil}\x1b[2J #"
    north, south = describe_sites(command, north=make_patients(0), south=make_patients(1))
    told = json.loads(Path(south).read_text())
    told["columns"].append({"name": name, "kind": "categories", "levels": {"\x1b[31m": 200}})
    told["left_out"] = {"1e3": "\x1b]0;title\x07", "null": "a\nb"}
    Path(south).write_text(json.dumps(told))
    said = command("init", "--sites", north, south)

    assert all(line.isprintable() for line in said.split("\n"))
    switch_on("optional")
    run = Plan.read("run.yaml").run
    assert run.problem.name == "l2-tuning"
    assert (run.data.optional, run.data.ignore) == ([name], ["1e3", "null"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("age,outcome\n3,sick\n", "not valid JSON.*--data"),
        ("[" * 100_000, "not valid JSON"),
        ("[1]", "describes no table"),
        ({"format": 2}, "upgrade dsbo"),
        ({"site": "a b"}, "site: 'a b' cannot name a node"),
        ({"file": "../../other.csv"}, "file: expected a file's name"),
        ({"rows": -5}, "rows: expected"),
        ({"columns": []}, "the target 'outcome' is missing"),
        ({"columns": [{"name": "a", "kind": "numbers", "mean": float("nan")}]}, "columns.0.mean"),
        ({"columns": [{"name": "a", "kind": "empty"}] * 2}, "appears twice"),
        ({"columns": [{"name": "a", "kind": "empty"}] * 20_001}, "at most 20000"),
        ({"settings": {"target": "outcome", "test": "other.csv"}}, "settings: test"),
        ({"settings": {"target": "outcome", "max_levels": 7}}, "choose one with --set max_levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_description_is_refused_with_its_cause(command, change, message):
    describe_sites(command, "--set", "max_levels=60", north=make_patients(0, 40))
    if isinstance(change, dict):
        change = json.dumps(json.loads(Path("north.json").read_text()) | {"site": "south"} | change)
    Path("south.json").write_text(change)
    with pytest.raises(InputError, match=message):
        command("init", "--sites", "north.json", "south.json")
    assert not Path("run.yaml").exists()
