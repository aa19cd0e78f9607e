"""Intervals and bands, against textbook formulas on the pooled rows and against known effects."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.engine.intervals.sent_rows import choose_sent_rows
from tests.support.known_effects import SLOPES, TRUTH, draw_rows, make_run
from tests.support.outputs import result_bytes
from tests.support.pages import page_of

FEATURES = ["(intercept)", *SLOPES, "ward=north", "ward=south"]
ROUNDS = 5  # The exact fit does not depend on how far the model has come.
EXACT = {"solver": "newton-cholesky", "tol": 1e-10, "fit_intercept": False}


def draw_sites(task="classification", rows=300, **options):
    random = np.random.default_rng(0)
    return [draw_rows(random, rows, task, **options) for _ in range(2)]


def design_of(rows, features=FEATURES):
    columns = [pd.get_dummies(rows, prefix_sep="="), rows.isna().add_suffix(" is missing")]
    return pd.concat(columns, axis=1).assign(**{"(intercept)": 1})[features].to_numpy(float)


def table_of(result, node=None):
    return result.coefficients(node).to_pandas().set_index("feature")


def fit_logistic(design, labels):
    weights = LogisticRegression(C=np.inf, **EXACT).fit(design, labels).coef_[0]
    probabilities = 1 / (1 + np.exp(-design @ weights))
    return weights, probabilities, probabilities * (1 - probabilities)


def compute_errors(design, curvatures, residuals=None, groups=None):
    """Return the inverse Hessian's errors, or with residuals the sandwich's, as in HC3."""
    inverse = np.linalg.inv(design.T * curvatures @ design)
    if residuals is None:
        return np.sqrt(inverse.diagonal())
    leverages = curvatures * (design @ inverse * design).sum(1)
    gradients = pd.DataFrame(design * (residuals / (1 - leverages))[:, None])
    gradients = gradients.groupby(gradients.index if groups is None else groups).sum().to_numpy()
    return np.sqrt((inverse @ gradients.T @ gradients @ inverse).diagonal())


def assert_equals_fit(table, weights, errors, features=FEATURES, rel=0.01):
    found = table.loc[features]
    assert (abs(found["estimate"] - weights) < 0.02 * errors).all()
    assert list(found["std_error"]) == pytest.approx(errors, rel=rel)
    assert list(found["high"] - found["estimate"]) == pytest.approx(1.97 * errors, rel=2 * rel)


@pytest.mark.parametrize("backend", ["sim", "local"])
def test_odds_ratios_are_those_of_a_pooled_logistic_regression(run, backend):
    tables = draw_sites()
    result = run(make_run(tables, rounds=ROUNDS), backend)
    rows, table = pd.concat(tables), table_of(result)
    weights, _, curvatures = fit_logistic(design_of(rows), rows["y"])
    assert_equals_fit(table, weights, compute_errors(design_of(rows), curvatures))
    assert table["odds_ratio_low"]["age"] == pytest.approx(np.exp(table["low"]["age"]))
    assert np.isnan(table["odds_ratio"]["(intercept)"])
    assert table["reference"]["ward=south"] == "ward=east"
    assert list(table.loc["ward=east", ["coefficient", "std_error", "odds_ratio"]]) == [0, 0, 1]
    assert result.summary["intervals"] == {"rows": 600, "is_robust": False}
    if backend == "local":
        assert result_bytes(result.path / "nodes" / "site-1") == result_bytes(result.path)


def test_a_regression_has_the_robust_errors_of_least_squares(run):
    tables = draw_sites("regression")
    rows = pd.concat(tables)
    design, targets = design_of(rows), rows["y"].to_numpy()
    weights = np.linalg.lstsq(design, targets, rcond=None)[0]
    errors = compute_errors(design, np.ones(len(rows)), targets - design @ weights)
    assert_equals_fit(table_of(run(make_run(tables, "regression", rounds=ROUNDS))), weights, errors)


def test_rate_ratios_allow_for_exposure_and_for_counts_that_vary_too_much(run):
    tables = draw_sites("counts")
    rows = pd.concat(tables)
    design, counts, times = design_of(rows), rows["y"].to_numpy(), rows["time"].to_numpy()
    weights = PoissonRegressor(alpha=0, **EXACT).fit(design, counts / times, times).coef_
    expected = times * np.exp(design @ weights)
    table = table_of(run(make_run(tables, "counts", rounds=ROUNDS)))
    assert_equals_fit(table, weights, compute_errors(design, expected, counts - expected), rel=0.02)
    assert table["rate_ratio"]["weak"] == pytest.approx(np.exp(weights[3]), rel=1e-3)


def test_hazard_ratios_are_close_to_those_of_cox(run):
    tables = draw_sites("survival", rows=500)
    rows = pd.concat(tables).sort_values("time", ascending=False)
    design, events = design_of(rows, list(TRUTH)), rows["y"].to_numpy() > 0
    weights = np.zeros(len(TRUTH))
    for _ in range(8):  # These are Newton's steps on the partial likelihood.
        risks = np.exp(design @ weights)[:, None]
        means = (risks * design).cumsum(0) / risks.cumsum(0)
        products = (risks[:, None] * design[:, None] * design[:, :, None]).cumsum(0)
        squares = (products / risks.cumsum(0)[:, None])[events].sum(0)
        inverse = np.linalg.inv(squares - means[events].T @ means[events])
        weights += inverse @ (design - means)[events].sum(0)
    table = table_of(run(make_run(tables, "survival", rounds=ROUNDS)))
    found, errors = table.loc[list(TRUTH)], np.sqrt(inverse.diagonal())
    assert list(found["std_error"]) == pytest.approx(errors, rel=0.03)
    assert (abs(np.log(found["hazard_ratio"]) - weights) < 0.4 * errors).all()
    assert "baseline hazard" in table["note"]["(intercept)"]


def test_grouped_rows_widen_the_coefficients_and_the_auc(run):
    tables = draw_sites(rows=1200, visits=4)
    rows = pd.concat(tables, keys=[0, 1])
    weights, probabilities, curvatures = fit_logistic(design_of(rows), rows["y"])
    groups = (2 * rows["patient"] + rows.index.get_level_values(0)).to_numpy()
    residuals = rows["y"].to_numpy() - probabilities
    errors = compute_errors(design_of(rows), curvatures, residuals, groups)
    assert (errors > 1.5 * compute_errors(design_of(rows), curvatures)).all()

    settings = make_run(tables, rounds=ROUNDS)
    tests = [table.assign(patient=table["patient"] + 1000) for table in tables]
    for node, test in zip(settings["topology"]["nodes"].values(), tests, strict=True):
        node["data"] = {"train": node["data"], "test": test.assign(age=test["age"] + 0.1)}
    result = run(settings)
    assert_equals_fit(table_of(result), weights, errors)

    scores = result.predict(rows.drop(columns="y"))["p_1"].to_numpy()
    is_positive = rows["y"].to_numpy() > 0
    pairs = scores[is_positive][:, None] > scores[~is_positive]
    influences = np.empty(len(rows))
    influences[is_positive] = (pairs.mean(1) - pairs.mean()) / len(pairs)
    influences[~is_positive] = (pairs.mean(0) - pairs.mean()) / pairs.shape[1]
    error = np.linalg.norm(np.bincount(groups, influences))
    assert error > 1.5 * np.linalg.norm(influences)
    assert result.summary["metrics"]["test_auc_se"] == pytest.approx(error, rel=0.05)


def test_site_effects_give_each_site_its_own_intercept(run):
    tables = draw_sites()
    tables[1] = draw_sites(bend=lambda rows: 1.5)[1].assign(weak=lambda rows: rows["weak"] + 1)
    result = run(make_run(tables, params={"site_effects": True}, rounds=ROUNDS))
    rows = pd.concat(tables)
    design = np.column_stack([design_of(rows), np.arange(len(rows)) >= len(tables[0])])
    weights, _, curvatures = fit_logistic(design, rows["y"])
    errors = compute_errors(design, curvatures)
    assert_equals_fit(table_of(result), weights[1:-1], errors[1:-1], FEATURES[1:], rel=0.03)
    own = table_of(result, "site-1")
    assert own["low"].isna().all() and "only the shared model" in own["note"].iloc[0]


def test_three_classes_are_compared_with_the_first(run):
    random = np.random.default_rng(1)
    tables = [t.assign(y=t["y"] + (random.random(len(t)) < 0.4)) for t in draw_sites(rows=400)]
    rows = pd.concat(tables)
    design = design_of(rows)
    fit = LogisticRegression(C=1e8, **EXACT).fit(design, rows["y"])
    shares = fit.predict_proba(design)[:, 1:]
    curvatures = shares[:, :, None] * (np.eye(2) - shares[:, None])
    hessian = np.einsum("rab,ri,rj->aibj", curvatures, design, design).reshape(14, 14)
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())[7:]
    table = table_of(run(make_run(tables, rounds=ROUNDS)))
    of_last = table.filter(regex="_2$").rename(columns=lambda name: name.removesuffix("_2"))
    assert_equals_fit(of_last, fit.coef_[2] - fit.coef_[0], errors)
    assert not table["0"].any()


def test_gaps_get_a_row_and_the_coefficients_still_give_the_predictions(run):
    tables = draw_sites(rows=400)
    for table in tables:
        table.loc[::9, "ward"], table.loc[::7, "age"] = None, None
    result = run(make_run(tables, rounds=ROUNDS))
    rows, table = pd.concat(tables), table_of(result)
    assert list(table.index[-2:]) == ["ward=south", "ward is missing"]
    assert table["std_error"]["ward is missing"] > 0
    rows = rows.dropna(subset="age")
    scores = design_of(rows, list(table.index)) @ table["coefficient"].to_numpy()
    predicted = result.predict(rows)["p_1"].to_numpy()
    np.testing.assert_allclose(1 / (1 + np.exp(-scores)), predicted, atol=1e-5)


def test_only_collinear_and_separating_features_lose_their_intervals(run):
    tables = [table.assign(twice=2 * table["weak"]) for table in draw_sites()]
    for table in tables:
        table.loc[table["ward"] == "south", "y"] = 0
    result = run(make_run(tables, rounds=ROUNDS))
    table = table_of(result)
    assert list(table.index[table["low"].isna()]) == ["weak", "ward=south", "twice"]
    assert "do not determine" in table["note"]["twice"]
    rows = pd.concat(tables).query("ward != 'south'")
    design = design_of(rows, FEATURES[:-1])
    weights, _, curvatures = fit_logistic(design, rows["y"])
    kept = [1, 2, 4, 5]
    errors = compute_errors(design, curvatures)
    assert_equals_fit(table, weights[kept], errors[kept], [FEATURES[at] for at in kept])
    text, north = page_of(result.path).text, table.loc["ward=north"]
    assert "twice not determined" in text and "ward=east reference" in text
    assert f"ward=north {north['odds_ratio']:.1f} ({north['odds_ratio_low']:.1f} to " in text


@pytest.mark.parametrize(
    ("changes", "rows", "reason"),
    [
        ({"intervals": False}, 300, "`intervals: false`"),
        ({"privacy": {"epsilon": 8, "delta": 1e-5}}, 300, "`privacy`"),
        ({"problem.name": "data-cleaning"}, 300, "how much rows count"),
        ({}, 30, "need 70 rows"),
    ],
)
def test_intervals_are_left_out_with_the_reason(run, changes, rows, reason):
    settings = make_run(draw_sites(rows=rows), rounds=2)
    settings["data"]["levels"] = {"y": ["0", "1"], "ward": ["east", "north", "south"]}
    result = run(settings, overrides=changes)
    table = table_of(result)
    assert table[["estimate", "std_error", "low", "high"]].isna().all(axis=None)
    assert reason in table["note"].iloc[0] and reason in result.summary["intervals"]["left_out"]


def test_bands_hold_the_true_curve_and_are_drawn(run):
    tables = draw_sites("regression", rows=600, bend=lambda rows: np.sin(2 * rows["weak"]))
    settings = make_run(tables, "regression", {"model": "additive"}, rounds=12)
    result = run(settings)
    curves = result.curves().to_pandas()
    assert curves[curves["kind"] != "curve"]["low"].isna().all()
    points = curves[curves["term"] == "weak"].dropna(subset="value")
    truth = SLOPES["weak"] * points["value"] + np.sin(2 * points["value"])
    truth -= np.average(truth, weights=points["share"])
    assert np.average(truth.between(points["low"], points["high"]), weights=points["share"]) > 0.85
    assert 0.03 < points["std_error"].median() < 0.12
    chart = page_of(result.path).charts["weak"]
    np.testing.assert_allclose(chart["bands"]["effect"], points[["low", "high"]], rtol=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_no_line_of_a_matrix_and_no_remainder_is_of_a_few_rows(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(15, 300)
    groups = np.sort(random.integers(0, rows, rows)) if seed % 2 else np.arange(rows)
    levels = random.random((4, rows)) < random.choice([0.005, 0.03, 0.3], (4, 1))
    numbers = random.normal(size=(rows, 2)) * (random.random((rows, 2)) < [1, 0.04])
    is_sent = choose_sent_rows(levels, numbers, groups, parameter_count=7).is_sent
    for chosen in (*(levels & is_sent), (numbers[:, 1] != 0) & is_sent, is_sent, ~is_sent):
        assert not 0 < len(set(groups[chosen])) < MIN_ROWS or not is_sent.any()
    assert not 0 < is_sent.sum() < 14
