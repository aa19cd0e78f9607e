"""How the target and the duration of counts and of survival are read, and what is refused."""

import numpy as np
import pytest

from dsbo import InputError
from tests.support.builders import PROBLEMS
from tests.support.event_tables import draw_rows, write_sites
from tests.support.files import pasted, refusal
from tests.support.outputs import result_bytes, schema_of


def two_sites(task, rows=100, **columns):
    """Return a run of one round. `columns` replaces some at both sites, as in `assign`."""
    return write_sites(task, [draw_rows(task, rows, s).assign(**columns) for s in (0, 1)], rounds=1)


@pytest.mark.parametrize(
    ("task", "column", "cell", "message"),
    [
        ("counts", "events", -1, "'-1' is negative, and so is no count"),
        ("counts", "events", 1.5, "'1.5' has a fraction.*data.duration"),
        ("counts", "events", "", "'' is no target"),
        ("counts", "time", 0, "the exposure is 0, but the row counts events"),
        ("counts", "time", -2, "'-2' is negative, and so is no duration"),
        ("survival", "events", 2, "'2' does not say whether the event happened"),
        ("survival", "events", "dead", "'dead' does not say whether the event happened.*labels"),
        ("survival", "time", -2, "'-2' is negative, and so is no duration"),
        ("survival", "time", "", "'' is no duration"),
        ("survival", "time", "2020-03-01", "'2020-03-01' is not a number.*length of time"),
    ],
)
def test_a_bad_cell_is_named(run, task, column, cell, message):
    rows = draw_rows(task, 100, seed=0).astype(object)
    rows.loc[3, "events"] = 1
    rows.loc[3, column] = cell
    with pytest.raises(InputError, match=f"a.csv, row 5, column '{column}': {message}"):
        run(write_sites(task, [rows]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.target": ["time", "events"]}, "data.target: expected one column.*data.duration"),
        ({"data.duration": None}, "data.duration: missing"),
        ({"data.duration": "tim"}, "no column 'tim'.*did you mean 'time'"),
        ({"data.duration": "events"}, "both data.duration and under data.target"),
        ({"data.time": "time"}, "both data.duration and under data.time"),
        ({"data.task": "regression"}, "only survival and counts have one"),
        ({"problem.params.class_weights": "balanced"}, "task: survival has none"),
        ({"problem.name": "label-correction"}, "label-correction has no model of .*l2-tuning"),
        ({"problem.name": "data-cleaning"}, "data-cleaning has no model of counts or survival"),
        ({"problem.name": f"{PROBLEMS / 'modules.py'}:Decayed"}, "Decayed has no model of counts"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(run, changes, message):
    with pytest.raises(InputError, match=message):
        run(two_sites("survival"), overrides=changes)


@pytest.mark.parametrize(
    ("task", "column", "message"),
    [
        ("counts", "events", "'events' is 0 in every training row"),
        ("survival", "events", "'events' is 0 in every training row"),
        ("survival", "time", "followed for a time of 0"),
    ],
)
def test_a_column_of_zeros_is_refused(run, task, column, message):
    assert message in refusal(run, two_sites(task, **{column: 0}))


@pytest.mark.parametrize(
    ("censored", "event", "labels"),
    [
        ("No", "yes", {}),
        (False, True, {}),
        (0.0, 1.0, {}),
        ("alive", "dead", {"dead": 1, "alive": 0}),
        (1, 2, {2: 1, 1: 0}),
    ],
)
def test_every_spelling_of_an_event_gives_one_model(run, censored, event, labels):
    plain = run(two_sites("survival"))
    settings = two_sites("survival", events=lambda rows: np.where(rows["events"], event, censored))
    spelt = run(settings, overrides={"data.labels": labels})
    assert result_bytes(spelt.path) == result_bytes(plain.path)


@pytest.mark.parametrize("task", ["counts", "survival"])
def test_a_site_may_have_no_events_and_a_row_no_time(run, task):
    eventless = draw_rows(task, 100, seed=1).assign(events=0)
    eventless.loc[:3, "time"] = 0
    result = run(write_sites(task, [draw_rows(task, 100, seed=0), eventless], site_effects=True))
    at_a, at_b = (result.predict("a.csv", node)["prediction"].to_numpy() for node in "ab")
    assert at_b.mean() < at_a.mean() / 2


@pytest.mark.parametrize(("unit", "days"), [("weeks", 7), ("months", 30.4375), ("years", 365.25)])
def test_a_duration_in_another_unit_is_refused_with_the_factor_that_mends_it(run, unit, days):
    """The column's name gives no hint, and a laboratory's factor is near to that of months."""
    north, south = (draw_rows("survival", 400, seed) for seed in (0, 1))
    settings = write_sites("survival", [north, south.assign(time=south["time"] / days)], rounds=1)
    message = refusal(run, settings)
    assert f"like {unit} beside days" in message
    mended = schema_of(run(pasted(settings, message)))
    assert "time" not in mended["features"]
    assert mended["schema"]["duration"]["shift"] == pytest.approx(north["time"].mean(), rel=0.1)
