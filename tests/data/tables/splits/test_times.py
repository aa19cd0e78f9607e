"""With `time`, the latest rows are scored."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from dsbo_node.common.errors import DataError, InputError
from tests.data.tables.splits.visits import (
    assign,
    collect,
    make_patients,
    make_settings,
    require_apart,
    write_visits,
)

DAYS = np.random.default_rng(0).permutation(600)


def require_in_order(times_by_split):
    filled = [times for times in times_by_split.values() if len(times)]
    assert all(earlier.max() < later.min() for earlier, later in pairwise(filled))


@pytest.mark.parametrize("nodes", [None, 3])
@pytest.mark.parametrize("cells", [DAYS, np.datetime64("2030-01-01") + DAYS], ids=["day", "date"])
def test_training_validation_held_out_and_test_rows_follow_each_other(cells, nodes):
    write_visits(day=cells)
    found = collect(assign(make_settings(nodes=nodes, time="day", test_fraction=0.2)), DAYS)
    require_in_order(found)
    assert list(map(len, found.values())) == [315, 120, 45, 120]


def test_rows_of_one_time_stay_together_while_enough_others_train():
    write_visits(day=DAYS // 70)
    require_in_order(collect(assign(make_settings(time="day")), DAYS // 70))
    years = 2030 + (DAYS >= 60)
    write_visits(year=years)
    found = collect(assign(make_settings(time="year")), years)
    assert list(map(len, found.values())) == [420, 120, 60, 0]
    assert set(found["holdout"]) == set(found["val"]) == {2031}


def test_privacy_refuses_a_split_that_depends_on_other_rows_times():
    write_visits(day=DAYS)
    with pytest.raises(InputError, match=r"privacy: it does not cover data\.time"):
        assign(make_settings(time="day") | {"privacy": {"epsilon": 4}})


def test_rows_without_a_time_count_as_the_oldest():
    write_visits(day=[day if day % 3 else "" for day in DAYS])
    found = collect(assign(make_settings(time="day")), np.where(DAYS % 3, DAYS, -1))
    require_in_order(found)
    write_visits(day=[""] * 600)
    with pytest.raises(DataError, match="no row has a time"):
        assign(make_settings(time="day"))


def test_a_patient_is_as_late_as_their_last_visit():
    patients = make_patients()
    days = np.random.default_rng(1).permutation(len(patients))
    write_visits(patient=patients, day=days)
    sites = assign(make_settings(group="patient", time="day", test_fraction=0.1))
    require_apart(collect(sites, patients))
    require_in_order(collect(sites, [days[patients == name].max() for name in patients]))


def test_the_latest_trusted_rows_are_held_out():
    write_visits(day=DAYS, checked=DAYS % 2)
    settings = make_settings(problem="label-correction", time="day", trusted="checked")
    found = collect(assign(settings, trusted=True), DAYS)
    assert sorted(found["holdout"]) == list(range(451, 600, 2))


def test_after_an_earlier_run_the_latest_rows_that_it_did_not_fit_are_held_out():
    days = np.arange(600)
    write_visits(day=days)
    header, *lines = Path("a.csv").read_text().splitlines(keepends=True)
    settings = make_settings(time="day")

    def assign_first(count, earlier=()):
        Path("a.csv").write_text("".join([header, *lines[:count]]))
        return assign(settings, earlier=earlier)

    earlier = assign_first(400)
    grown = collect(assign_first(600, earlier), days)
    require_in_order(grown)
    assert list(grown["holdout"]) == list(range(540, 600))
    assert list(collect(assign_first(380, earlier), days[:380])["holdout"]) == list(range(360, 380))
