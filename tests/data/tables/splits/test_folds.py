"""Which rows a fold of a cross-validation tests, and which it learns from."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.fold_cells import hide_cells_that_differences_reveal
from dsbo_node.planning.plan import Plan
from tests.support.folds import get_rows, make_patients, split_folds, split_sites, write_sites

FITTED = ("train", "val", "holdout")


def count_rows_that_sums_single_out(sets):
    """Return the size of the smallest group of rows that the sets' sums could tell from others."""
    memberships = Counter(tuple(row in each for each in sets) for row in set().union(*sets))
    return min(memberships.values())


def test_each_row_is_tested_once_and_the_classes_are_spread_evenly():
    frame = make_patients(400, seed=0).assign(y=["yes"] * 40 + ["no"] * 360)
    sites = [site for (site,) in split_folds(write_sites([frame]), 4)]
    tested = [get_rows(site, "test") for site in sites]
    assert sorted(np.concatenate(tested)) == list(range(400))
    assert all(abs((rows < 40).sum() - 10) <= 2 for rows in tested)
    for site in sites:
        assert sorted(get_rows(site, *FITTED, "test")) == list(range(400))


@pytest.mark.parametrize("role", ["group", "id"])
def test_a_patient_is_never_on_both_sides(role):
    patients = np.random.default_rng(0).integers(0, 90, 400)
    frame = make_patients(400, seed=0).assign(patient=patients)
    for (site,) in split_folds(write_sites([frame], **{role: "patient"}), 3):
        tested = patients[get_rows(site, "test")]
        assert len(tested) > 100
        assert set(tested).isdisjoint(patients[get_rows(site, *FITTED)])


@pytest.mark.parametrize("folds", [3, "sites"])
def test_nor_is_one_who_has_visited_two_sites_of_a_divided_file(folds):
    random = np.random.default_rng(0)
    patients, clinics = random.integers(0, 400, 600), random.choice(list("abc"), 600)
    frame = make_patients(600, seed=0).assign(patient=patients, clinic=clinics)
    settings = write_sites(
        [frame], group="patient", train="a.csv", site="clinic", partition="by-column"
    )
    settings["topology"]["nodes"] = list("abc")
    for left_out, sites in zip("abc", split_folds(settings, folds), strict=True):
        tested = np.concatenate([get_rows(site, "test") for site in sites])
        if folds == "sites":
            tested = np.flatnonzero(clinics == left_out)
        fitted = np.concatenate([get_rows(site, *FITTED) for site in sites])
        assert min(len(tested), len(fitted)) > 150
        assert set(patients[tested]).isdisjoint(patients[fitted])


def test_with_times_a_fold_learns_only_from_the_past():
    days = np.random.default_rng(0).integers(0, 60, 600)
    frame = make_patients(600, seed=0).assign(day=days)
    sites = [site for (site,) in split_folds(write_sites([frame], time="day"), 4)]
    for site in sites:
        train, val, holdout, test = (days[get_rows(site, split)] for split in (*FITTED, "test"))
        assert train.max() <= val.min() <= val.max() <= holdout.min() <= holdout.max() < test.min()
        assert abs(len(test) - 120) < 25
    assert days[get_rows(sites[-1], "test")].max() == 59


def test_where_labels_are_in_doubt_only_trusted_rows_are_tested():
    frame = make_patients(400, seed=0).assign(checked=np.arange(400) < 120)
    settings = write_sites([frame], trusted="checked") | {"problem": {"name": "label-correction"}}
    tested = [get_rows(site, "test") for (site,) in split_folds(settings, 3)]
    assert sorted(np.concatenate(tested)) == list(range(120))


@pytest.mark.parametrize(
    "data", [{}, {"time": "age"}, {"group": "patient"}, {"test_fraction": 0.2}]
)
def test_no_difference_between_folds_is_a_sum_over_a_few_rows(data):
    frames = [make_patients(count, seed=count) for count in (61, 97, 233)]
    frames = [frame.assign(patient=frame.index // 2) for frame in frames]
    settings = write_sites(frames, **data)
    for usual, *folds in zip(
        split_sites(Plan.read(settings)), *split_folds(settings, 7), strict=True
    ):
        splits = [set(part.rows) for site in (usual, *folds) for part in site.parts.values()]
        sent = [rows for rows in splits if len(rows) >= MIN_ROWS]
        assert count_rows_that_sums_single_out(sent) >= MIN_ROWS
        assert min(site.size.train for site in folds) >= MIN_ROWS
        assert any(len(get_rows(site, "test")) for site in folds)


def test_nor_over_a_few_cells_of_a_column_that_is_mostly_empty():
    frame = make_patients(300, seed=0)
    frame["dose"] = frame["dose"].where(frame.index % 6 == 0)
    settings = write_sites([frame])
    measured = []
    for (site,) in [split_sites(Plan.read(settings)), *split_folds(settings, 5)]:
        train = site.parts["train"]
        columns = {"dose": train.table.features["dose"]}
        cells = hide_cells_that_differences_reveal(columns, site, MIN_ROWS)["dose"]
        measured.append(set(train.rows[pd.notna(cells[train.rows])]))
    assert min(map(len, measured)) >= MIN_ROWS
    assert count_rows_that_sums_single_out(measured) >= MIN_ROWS
