"""The rows of one person stay in one split."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from dsbo_node.common.errors import DataError
from dsbo_node.data.tables.splits.groups import find_groups
from dsbo_node.migrations.run_record import upgrade_run_record
from dsbo_node.planning.plan import Plan
from tests.data.tables.splits.visits import (
    assign,
    collect,
    make_patients,
    make_settings,
    require_apart,
    write_visits,
)
from tests.support.files import refusal
from tests.support.tables import write_table

PATIENTS = make_patients(200)


@pytest.mark.parametrize("key", ["group", "id"])
@pytest.mark.parametrize(
    "division",
    [
        {},
        {"problem": "label-correction"},
        {"nodes": 3},
        {"nodes": 3, "partition": "by-label"},
        {"nodes": 3, "partition": "dirichlet"},
        {"nodes": 3, "partition": "by-column", "site": "home"},
        {"nodes": 3, "partition": "by-column", "site": "ward"},
    ],
    ids=lambda division: "-".join(map(str, division.values())),
)
def test_a_patient_is_in_one_split_and_the_shares_are_kept(key, division):
    homes = [int(name[1:]) % 3 for name in PATIENTS]
    write_visits(patient=PATIENTS, home=homes, ward=np.arange(len(PATIENTS)) % 3)
    sites = assign(make_settings(**{key: "patient"}, test_fraction=0.2, **division), min_rows=1)
    found = collect(sites, PATIENTS)
    require_apart(found)
    shares = [len(cells) / len(PATIENTS) for cells in found.values()]
    assert shares == pytest.approx([0.525, 0.2, 0.075, 0.2], abs=0.03)


def test_coin_flips_of_patients_are_not_predicted(run):
    random = np.random.default_rng(0)
    patients = np.arange(200).repeat(4)
    x, y = random.normal(size=(200, 150))[patients], random.integers(2, size=200)[patients]
    settings = make_settings(write_table("a.csv", x, y, patient=patients), id="patient")
    settings["data"]["holdout_fraction"] = 0.3
    settings["problem"]["params"] = {"log_l2": -9}
    settings |= {"algorithm": {"name": "dsgda-local", "rounds": 5, "eta_x": 0}, "guard": False}
    leaking = run(settings, overrides={"data.group_by_id": False})
    assert leaking.summary["metrics"]["holdout_accuracy"] > 0.85
    assert run(settings).summary["metrics"]["holdout_accuracy"] < 0.7


def test_groups_and_ids_join_rows_through_each_other():
    random = np.random.default_rng(0)
    homes, patients = random.integers(500, size=400), random.integers(500, size=400)
    write_visits(home=homes, patient=patients)
    graph = nx.Graph(zip(homes, -1 - patients, strict=True))
    component = {node: min(each) for each in nx.connected_components(graph) for node in each}
    components = [component[home] for home in homes]
    settings = make_settings(group="home", id="patient")
    sites = assign(settings)
    require_apart(collect(sites, components))
    groups = find_groups(sites[0].parts["train"].table, Plan.read(settings).run.data)
    assert list(groups) == [components.index(each) for each in components]


def test_rows_without_an_id_are_each_their_own():
    write_visits(patient=["" if row % 2 else f"p{row}" for row in range(200)])
    with_ids = collect(assign(make_settings(id="patient"), protects_each_row=True), range(200))
    without = collect(assign(make_settings(ignore="patient")), range(200))
    assert all(np.array_equal(with_ids[split], without[split]) for split in without)


@pytest.mark.parametrize("seed", range(5))
def test_small_splits_grow_by_whole_patients(seed):
    few, many = make_patients(20, 4, seed), make_patients(45, 20, seed)
    for patients in (few, many):
        write_visits(patient=patients)
        found = collect(assign(make_settings(id="patient") | {"seed": seed}), patients)
        require_apart(found)
        assert len(found["val"]) >= 10
    assert min(len(set(found["val"])), len(set(found["holdout"]))) >= 10


def test_few_groups_go_to_training_and_validation_first():
    for count, filled in ((2, ["train", "val"]), (3, ["train", "val", "holdout"])):
        schools = np.arange(300) % count
        write_visits(school=schools)
        found = collect(assign(make_settings(group="school")), schools)
        require_apart(found)
        assert [split for split, cells in found.items() if len(cells)] == filled
    write_visits(school=["one"] * 300)
    with pytest.raises(DataError, match=r"one 'school' .* 1 group of rows.*group_by_id: false"):
        assign(make_settings(id="school"))


def test_a_group_with_most_of_the_rows_trains():
    patients = [f"p{row}" if row < 80 else "unknown" for row in range(200)]
    write_visits(patient=patients)
    for seed in range(5):
        sites = assign(make_settings(id="patient") | {"seed": seed})
        assert "unknown" in collect(sites, patients)["train"]


def test_only_wholly_trusted_patients_validate():
    patients = np.arange(400) // 4
    is_checked = (patients < 40) | (np.arange(400) == 399)
    write_visits(patient=patients, checked=is_checked.astype(int))
    settings = make_settings(problem="label-correction", id="patient", trusted="checked")
    warnings = []
    found = collect(assign(settings, trusted=True, warn=warnings.append), patients)
    require_apart(found)
    assert {*found["val"], *found["holdout"]} == set(range(40))
    assert "1 of the 161 trusted rows belong with unchecked ones" in str(warnings[0])

    write_visits(patient=patients, checked=np.arange(400) % 2)
    with pytest.raises(DataError, match="200 of the 200 trusted rows"):
        assign(settings, trusted=True)

    write_visits(patient=patients, checked=[0] * 400)
    found = collect(assign(settings, trusted=False), patients)
    require_apart(found)
    assert len(found["val"]) == 80


@pytest.mark.parametrize("key", ["group", "id"])
@pytest.mark.parametrize("split", ["val", "test"])
def test_a_patient_in_two_files_is_refused(key, split):
    files = {
        "train": write_visits(patient=PATIENTS),
        split: write_visits("b.csv", seed=1, patient=["q1", "", "p7", "q2"]),
    }
    with pytest.raises(DataError, match=r"both have rows whose 'patient' is 'p7'.*move all rows"):
        assign(make_settings(files, **{key: "patient"}))


def test_a_whole_number_is_one_id_with_or_without_a_decimal():
    files = {
        "train": write_visits(patient=range(100, 200)),
        "test": write_visits("b.csv", seed=1, patient=["900.0", "", "150.0"]),
    }
    with pytest.raises(DataError, match="both have rows whose 'patient' is '150'"):
        assign(make_settings(files, id="patient"))


def test_a_validation_file_needs_the_group_column():
    files = {"train": write_visits(patient=PATIENTS), "val": write_visits("b.csv", 1, z=range(9))}
    with pytest.raises(DataError, match=r"b\.csv has no column 'patient'"):
        assign(make_settings(files, group="patient"))


def test_ids_that_count_each_files_rows_are_no_people():
    files = {
        "train": write_visits(number=range(1, 101)),
        "test": write_visits("b.csv", seed=1, number=range(1, 31)),
    }
    assert len(assign(make_settings(files, id="number"))[0].parts["test"].rows) == 30
    with pytest.raises(DataError, match="both have rows"):
        assign(make_settings(files, group="number"))


@pytest.mark.parametrize("key", ["group", "id"])
def test_a_private_site_refuses_repeats_and_tells_others_nothing_of_them(run, key):
    write_visits(patient=[*(f"p{row}" for row in range(99)), "p3"])
    settings = make_settings(**{key: "patient"}, levels={"y": [0, 1]})
    message = refusal(run, settings | {"privacy": {"epsilon": 4, "ranges": {"x": [-2, 2]}}})
    assert "column 'patient': row 101 repeats the value of row 5" in message
    assert not any(path.stat().st_size for path in Path().rglob("ledger.jsonl"))
    with pytest.raises(DataError) as caught:
        assign(settings, protects_each_row=True)
    assert caught.value.public_message == DataError("any other cause").public_message


@pytest.mark.parametrize("key", ["group", "id"])
def test_new_visits_follow_their_patients_earlier_split(key):
    write_visits(patient=PATIENTS)
    settings = make_settings(**{key: "patient"}, test_fraction=0.2)
    earlier = assign(settings)
    before = collect(earlier, PATIENTS)
    later = make_patients(260, seed=1)  # Every row is new, and so are 60 of the patients.
    write_visits(seed=1, patient=later)
    after = collect(assign(settings | {"seed": 1}, earlier=earlier), later)
    require_apart(after)
    assert all(set(before[split]) < set(after[split]) for split in before)


def test_a_patient_who_was_partly_fitted_is_not_scored():
    patients = make_patients(300, most_visits=2)
    write_visits(patient=patients)
    earlier = assign(make_settings(ignore="patient"))
    before = collect(earlier, patients)
    after = collect(assign(make_settings(group="patient"), earlier=earlier), patients)
    require_apart(after)
    never_fitted = set(before["holdout"]) - {*before["train"], *before["val"]}
    assert never_fitted
    assert set(after["holdout"]) == never_fitted


def test_a_stored_run_with_repeated_ids_keeps_its_splits():
    write_visits(patient=PATIENTS)
    stored = {"format": 1, "run": make_settings(id="patient") | {"guard": True}}
    rows = range(len(PATIENTS))
    upgraded = collect(assign(upgrade_run_record(stored)["run"]), rows)
    by_row = collect(assign(make_settings(ignore="patient")), rows)
    assert all(np.array_equal(upgraded[split], by_row[split]) for split in by_row)
