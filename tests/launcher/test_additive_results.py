"""Predictions, curves and exports of additive models, against the functions that made the rows."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax

import dsbo
from dsbo_node.common.errors import InputError
from dsbo_node.data.basis.expansion import BasisExpansion
from launcher.cli.results import export, predict
from tests.support.outputs import schema_of

NAMES = ("north", "south")
FIRST_DAY = pd.Timestamp("2020-01-01")
WARD_EFFECTS = {"east": 3.0, "mid": 0.0, "west": -3.0}
SOUTH_SHIFT = 8.0
TINY = 1e-8  # An export must not round away the mean of a column of such numbers.
# These are how the south's file differs from the run's columns.
SOUTH_KEYS = {
    "rename": {"dose_g": "dose"},
    "scale": {"dose": 1000},
    "values": {"ward": {"E": "east", "M": "mid", "W": "west"}, "level": {"high": 2}},
    "missing": {"age": [55.5]},
}


def age_effect(age):
    return 6 * np.sin(age / 10)


def pair_effect(dose, level):
    return (dose - 500) / 100 * level


def make_rows(site, count=900):
    random = np.random.default_rng(NAMES.index(site))
    rows = pd.DataFrame(
        {
            "age": random.integers(20, 81, count).astype(float),
            "dose": random.uniform(200, 800, count).round(),
            "level": random.integers(-2, 3, count).astype(float),
            "ward": random.choice(list(WARD_EFFECTS), count),
            "day": FIRST_DAY + pd.to_timedelta(random.integers(0, 700, count), "D"),
            "noise": random.normal(0.5, size=count) * TINY,
        }
    )
    rows.loc[::8, "age"] = np.nan
    rows["y"] = (
        100
        + age_effect(rows["age"]).fillna(-4)
        + pair_effect(rows["dose"], rows["level"])
        + rows["ward"].map(WARD_EFFECTS)
        + (rows["day"] - FIRST_DAY).dt.days / 100
        + SOUTH_SHIFT * (site == "south")
        + random.normal(size=count) / 2
    )
    return rows


def as_south_writes(rows):
    return rows.assign(
        dose=rows["dose"] / 1000,
        ward=rows["ward"].replace({"east": "E", "mid": "M", "west": "W"}),
        level=rows["level"].astype(str).replace("2.0", "high"),
    ).rename(columns={"dose": "dose_g"})


def train(folder, params, rounds, classes=0, problem="l2-tuning", **settings):
    nodes = {}
    for name in NAMES:
        rows = make_rows(name)
        if params.get("model") == "auto":  # Only a network can learn this of three columns.
            rows["y"] += (
                3 * (rows["noise"] / TINY - 0.5) * rows["level"] * rows["ward"].map(WARD_EFFECTS)
            )
        if classes:
            edges = {2: [0, 110, 200], 3: [0, 104, 112, 200]}[classes]
            rows["y"] = pd.cut(rows["y"], edges, labels=list("abc"[:classes]))
        keys = SOUTH_KEYS if name == "south" else {}
        (as_south_writes(rows) if keys else rows).to_csv(folder / f"{name}.csv", index=False)
        nodes[name] = {"data": {"train": str(folder / f"{name}.csv"), **keys}}
    source = {
        "topology": {"kind": "path", "nodes": nodes},
        "problem": {"name": problem, "params": {"site_effects": True} | params},
        "data": {"name": "table", "task": "classification" if classes else "regression"},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
        "report": False,
    }
    return dsbo.run(source | settings, backend="sim", out=folder / "run", quiet=True)


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    return train(tmp_path_factory.mktemp("regression"), {"model": "additive"}, rounds=20)


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    """A model of three classes, whose scores have a temperature and a shift."""
    params = {"model": "additive", "class_weights": "balanced"}
    folder = tmp_path_factory.mktemp("corrected")
    return train(folder, params, rounds=3, classes=3, problem="label-correction")


@pytest.fixture(scope="module")
def blended(tmp_path_factory):
    return train(tmp_path_factory.mktemp("blended"), {"model": "auto"}, rounds=8, classes=2)


def test_planted_curves_and_a_pair_come_back_in_their_units(regression):
    curves = regression.curves().to_pandas()

    def find_error(term, planted):
        points = curves[curves["term"] == term]
        errors = points["effect"] - planted(points).fillna(0)
        errors -= np.average(errors, weights=points["share"])
        return np.sqrt(np.average(errors**2, weights=points["share"]))

    def count_days(points):
        return (pd.to_datetime(points["label"], "coerce") - FIRST_DAY).dt.days

    assert find_error("age", lambda points: age_effect(points["value"]).fillna(-4)) < 0.4
    assert find_error("ward", lambda points: points["label"].map(WARD_EFFECTS)) < 0.2
    assert find_error("day", lambda points: count_days(points) / 100) < 0.4
    assert find_error("dose × level", lambda p: pair_effect(p["value"], p["second_value"])) < 0.6
    ages = curves[curves["term"] == "age"]
    assert set(ages["value"].dropna()) <= {tenths / 10 for tenths in range(200, 801)}
    assert ages.iloc[-1]["label"] == "(missing)"
    assert ages.iloc[-1]["share"] == pytest.approx(1 / 8, abs=0.03)


def test_importance_is_the_spread_of_each_planted_term(regression):
    rows = make_rows("north")
    planted = {
        "age": age_effect(rows["age"]).fillna(-4).std(),
        "dose × level": pair_effect(rows["dose"], rows["level"]).std(),
        "ward": rows["ward"].map(WARD_EFFECTS).std(),
        "day": (rows["day"] - FIRST_DAY).dt.days.std() / 100,
    }
    table = regression.importance().to_pylist()
    found = {row["term"]: row["importance"] for row in table}
    assert dict(list(found.items())[:4]) == pytest.approx(planted, rel=0.15)
    assert found["noise"] < 0.2
    assert regression.summary["most_important"] == table[:10]
    assert "explained_by_curves" not in regression.summary


def test_a_sites_curves_say_how_it_differs(regression):
    shared, north, south = (regression.curves(node).to_pandas() for node in (None, *NAMES))
    assert "site_difference" not in shared
    np.testing.assert_allclose(
        south["effect"] - south["site_difference"], shared["effect"], 0, 1e-4
    )
    assert south["effect"][0] - north["effect"][0] == pytest.approx(SOUTH_SHIFT, rel=0.15)
    assert regression.importance("south").to_pandas()["site_difference"].max() < 0.5


def sample_rows_on_points(curves, count=12):
    """Return rows whose cells are points of every term, and a function that finds those points."""
    random = np.random.default_rng(0)
    cells = curves["label"].fillna(curves["value"].astype(str))
    second_cells = curves["second_label"].fillna(curves["second_value"].astype(str))
    rows = {}
    for column in ("age", "dose", "level", "ward", "day", "noise"):
        common = set(cells[curves["term"] == column])
        for _, points in curves[curves["kind"] == "pair"].groupby("term"):
            for side, own in (("column", cells), ("second_column", second_cells)):
                if points[side].iloc[0] == column:
                    common &= set(own[points.index])
        rows[column] = ["(missing)", *random.choice(sorted(common), count - 1)]
    rows = pd.DataFrame(rows)
    days = pd.to_datetime(rows["day"], "coerce", format="ISO8601")
    named = rows.assign(
        **{"day.month": days.dt.strftime("%b"), "day.weekday": days.dt.strftime("%a")}
    ).fillna("(missing)")

    def is_at(row):
        first = curves["column"].isna() | (curves["column"].map(named.iloc[row]) == cells)
        second = curves["second_column"].map(named.iloc[row]) == second_cells
        return first & (curves["second_column"].isna() | second)

    return rows.replace("(missing)", ""), is_at


@pytest.mark.parametrize("node", [None, "north"])
@pytest.mark.parametrize("model", ["regression", "corrected"])
def test_curves_and_surfaces_add_up_to_the_predictions(model, node, request):
    result = request.getfixturevalue(model)
    curves = result.curves(node).to_pandas()
    assert (curves["kind"] == "pair").any()
    rows, is_at = sample_rows_on_points(curves)
    for row, predicted in enumerate(result.predict(rows, node).to_pylist()):
        points = curves[is_at(row)]
        assert set(points["term"]) == set(curves["term"])
        if result.classes:
            expected = softmax(points.groupby("class")["effect"].sum())
            assert [predicted[f"p_{name}"] for name in "abc"] == pytest.approx(expected, abs=1e-4)
        else:
            assert predicted["prediction"] == pytest.approx(points["effect"].sum(), abs=1e-3)


def test_a_site_predicts_with_its_own_effects_and_columns(regression, capsys):
    rows = make_rows("south")
    own = regression.predict(as_south_writes(rows), node="south")["prediction"].to_numpy()
    assert "shared model" not in capsys.readouterr().err
    shared = regression.predict(rows)["prediction"].to_numpy()
    assert capsys.readouterr().err.count("for a site's own effects, add --node north") == 1
    assert np.abs(own - rows["y"]).mean() < 1
    assert (rows["y"] - shared).mean() == pytest.approx(SOUTH_SHIFT / 2, abs=1)

    file = regression.path.parent / "south.csv"
    predict(regression.path, file, Path("by-option.csv"), node="south")
    predict(regression.path / "nodes" / "south", file, Path("by-folder.csv"))
    for out in ("by-option.csv", "by-folder.csv"):
        np.testing.assert_allclose(pd.read_csv(out)["prediction"], own, rtol=1e-6)


def test_a_site_that_has_only_its_nodes_folder(regression):
    """The directory is what `dsbo node` leaves at a site that is not the first member."""
    folder = Path("site/nodes/south")
    shutil.copytree(regression.path / "nodes" / "south", folder)
    for name in ("run.json", "result.safetensors", "summary.json", "metrics.jsonl"):
        shutil.copy(regression.path / name, folder)
    rows = make_rows("south")[:5]
    expected = regression.predict(as_south_writes(rows), "south")
    for path, node in [("site", "south"), (folder, "south"), (folder, None)]:
        assert dsbo.Result(path).predict(as_south_writes(rows), node) == expected
    site = dsbo.Result("site")
    assert site.predict(rows) == regression.predict(rows)
    assert site.summary == regression.summary
    with pytest.raises(InputError, match="no files of 'north'; a site's own files stay on its"):
        site.predict(rows, "north")
    with pytest.raises(InputError, match="did you mean 'south'"):
        site.curves("suoth")

    shutil.rmtree(folder / "private")
    with pytest.raises(InputError, match="effects of 'south' are not on this machine"):
        dsbo.Result("site").predict(rows, "south")


def test_a_long_file_is_expanded_in_parts(regression, monkeypatch):
    sizes = []
    expand = BasisExpansion.expand
    monkeypatch.setattr(
        BasisExpansion, "expand", lambda self, rows: sizes.append(len(rows)) or expand(self, rows)
    )
    regression.predict(make_rows("north", 10_000), "north")
    assert sum(sizes) == 10_000
    assert max(sizes) < 5000


def encode(result, rows):
    """Return the features of rows that have no wild cell, from the stored preprocessing."""
    fields = {field["name"]: field for field in schema_of(result)["schema"]["fields"]}
    days = rows["day"].dt
    cycles = {"day.month": days.strftime("%b"), "day.weekday": days.strftime("%a")}
    rows = rows.assign(day=(rows["day"] - pd.Timestamp(0)).dt.total_seconds(), **cycles)
    features = []
    for name in result.features:
        column, is_level, level = name.partition("=")
        if is_level:
            features.append(rows[column] == level)
        elif field := fields.get(name):
            features.append((rows[name].fillna(field["fill"]) - field["shift"]) / field["scale"])
        else:
            features.append(rows[name.removesuffix(" is missing")].isna())
    return torch.tensor(np.array(features, "float32").T)


@pytest.mark.parametrize("model", ["blended", "corrected"])
def test_the_module_gives_the_scores_of_predict(model, request):
    result, rows = request.getfixturevalue(model), make_rows("north")[:20]
    scores = result.module("north")(encode(result, rows)).detach().numpy()
    expected = result.predict(rows, "north").to_pandas()["p_b"]
    found = softmax(scores, 1)[:, 1] if scores.shape[1] > 1 else expit(scores[:, 0])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_summary_says_how_much_of_a_blend_the_curves_explain(blended):
    scores = []
    for share in (blended.summary["network_share"], 0):
        of_sites = []
        for name in NAMES:
            module = blended.module(name).requires_grad_(False)
            module.network.share.fill_(share)
            of_sites.append(module(encode(blended, make_rows(name))))
        scores.append(torch.cat(of_sites))
    unexplained = float((scores[0] - scores[1]).square().mean() / scores[0].var())
    assert unexplained > 1e-3
    # The summary's number is of the held-out rows alone.
    assert 1 - blended.summary["explained_by_curves"] == pytest.approx(unexplained, rel=0.3)


def test_a_linear_model_with_site_effects_has_coefficients(tmp_path, regression):
    result, rows = train(tmp_path, {}, rounds=3), make_rows("north")[1:8]
    intercepts = []
    for node in (None, "north"):
        weights = result.coefficients(node).to_pandas().set_index("feature")["coefficient"]
        days = rows["day"].dt
        expected = (
            weights["(intercept)"]
            + sum(weights[name] * rows[name] for name in ("age", "dose", "level", "noise"))
            + weights["day"] * (rows["day"] - pd.Timestamp(0)).dt.days
            + ("ward=" + rows["ward"]).map(weights)
            + days.strftime("day.month=%b").map(weights)
            + days.strftime("day.weekday=%a").map(weights)
        )
        np.testing.assert_allclose(result.predict(rows, node)["prediction"], expected, atol=1e-3)
        intercepts.append(weights["(intercept)"])
    assert intercepts[0] != intercepts[1]
    with pytest.raises(InputError, match=r"see result.coefficients\(\)"):
        result.curves()
    with pytest.raises(InputError, match=r"see result.curves\(\)"):
        regression.coefficients()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "node"), [("blended", "south"), ("corrected", None)])
def test_onnxruntime_gives_what_predict_does(model, node, request):
    result, rows = request.getfixturevalue(model), make_rows("south", 60)
    rows.loc[1:5, "age"] = [-999, 1e9, 5, 130, 55.5]
    rows.loc[6:8, "dose"] = [np.nan, -1e7, 1500]
    rows.loc[9:11, "ward"] = ["new", "", " e "]
    rows.loc[12, "day"], rows.loc[13, "level"] = None, np.nan
    rows = as_south_writes(rows) if node == "south" else rows
    expected = result.predict(rows, node).to_pandas()

    export(result.path, Path("model.onnx"), node)
    session = onnxruntime.InferenceSession("model.onnx")
    rows["day"] = (rows["day"] - pd.Timestamp(0)).dt.total_seconds()
    inputs = {
        each.name: rows[each.name].fillna("").to_numpy(object)
        if "string" in each.type
        else rows[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    columns = [f"p_{name}" for name in result.classes or ()] or ["prediction"]
    np.testing.assert_allclose(session.run(None, inputs)[0], expected[columns], 1e-5, 1e-5)
