"""These benchmarks check that intervals cover the truth, and match those of statsmodels."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import dsbo
from benchmarks.harness import PEERS, in_process, show, show_row
from benchmarks.real_tables import data_folder
from benchmarks.table_splits import choose_seeds
from tests.support.known_effects import SLOPES, TRUTH, WARDS, draw_rows, make_run

DATA_SETS = 200
SITE_ROWS = (500, 300, 200)
TEST_ROWS = 100  # Each site has so many more.
POPULATION = 100_000  # A model's true AUC is taken on so many new rows.
GOAL = "92 to 98%"
# Each case has a task, the visits of each patient, and the problem's `params`.
CASES = {
    "classes": ("classification", 1, {}),
    "grouped classes": ("classification", 4, {}),
    "site effects": ("classification", 1, {"site_effects": True}),
    "regression": ("regression", 1, {}),
    "counts": ("counts", 1, {}),
    "survival": ("survival", 1, {}),
}


@contextmanager
def _train(settings: dict, seed: int) -> Iterator[dsbo.Result]:
    """Run the simulator without its warnings, and remove the result afterwards."""
    with redirect_stderr(StringIO()):
        result = in_process(settings, {"seed": seed})
    yield result
    shutil.rmtree(result.path)


def measure_coverage() -> None:
    """Print how often the intervals of default runs hold the true coefficients and AUC."""
    show_row("Coverage", "all", "lowest", "highest", "held-out AUC", "test AUC")
    for name, (task, visits, params) in CASES.items():
        population = draw_rows(np.random.default_rng(2**32), POPULATION, task)
        hits = defaultdict(list)
        for seed in choose_seeds(range(DATA_SETS)):
            random = np.random.default_rng(seed)
            tables = [draw_rows(random, rows, task, visits) for rows in SITE_ROWS]
            settings = make_run(tables, task, params)
            for node in settings["topology"]["nodes"].values():
                test = draw_rows(random, TEST_ROWS, task, visits)
                if visits > 1:
                    test["patient"] += POPULATION  # These are other patients.
                node["data"] = {"train": node["data"], "test": test}
            with _train(settings, seed) as result:
                for key, is_hit in _check_intervals(result, population):
                    hits[key].append(is_hit)
        shares = {key: np.mean(each) for key, each in hits.items()}
        by_feature = [shares[feature] for feature in TRUTH]
        figures = [np.mean(by_feature), min(by_feature), max(by_feature)]
        figures += [shares[split] for split in ("holdout", "test") if split in shares]
        show_row(name, *(f"{figure:.1%}" for figure in figures))
    show("", "", GOAL)


def _check_intervals(result: dsbo.Result, population: pd.DataFrame) -> Iterator[tuple[str, bool]]:
    """Say of each coefficient and each AUC whether its interval is there and holds the truth."""
    table = result.coefficients().to_pandas().set_index("feature")
    for feature, truth in TRUTH.items():
        yield feature, table["low"][feature] <= truth <= table["high"][feature]
    metrics = result.summary["metrics"]
    if "test_auc" in metrics:
        features = pd.get_dummies(population, prefix_sep="=")[table.index[1:]].to_numpy(float)
        truth = roc_auc_score(population["y"], features @ table["coefficient"][1:].to_numpy())
        for split in ("holdout", "test"):
            yield split, metrics[f"{split}_auc_low"] <= truth <= metrics[f"{split}_auc_high"]


def measure_band_coverage() -> None:
    """Print the share of rows at which an additive model's band holds the true curve."""
    bends = {"age": lambda age: ((age - 60) / 20) ** 2, "weak": lambda weak: np.sin(2 * weak)}

    def find_truth(term: str, points: pd.DataFrame) -> pd.Series:
        if term == "ward":
            return points["label"].map(WARDS)
        return SLOPES[term] * points["value"] + bends.get(term, np.zeros_like)(points["value"])

    show_row("Coverage of bands", *SLOPES, "ward", "model inside")
    for task in ("classification", "regression"):
        shares = defaultdict(list)
        for seed in choose_seeds(range(DATA_SETS)):
            random = np.random.default_rng(seed)
            tables = [
                draw_rows(random, rows, task, bend=lambda t: sum(f(t[c]) for c, f in bends.items()))
                for rows in SITE_ROWS
            ]
            with _train(make_run(tables, task, {"model": "additive"}), seed) as result:
                curves = result.curves().to_pandas().query("kind == 'curve' and share > 0")
            for term in (*SLOPES, "ward"):
                points = curves[(curves["term"] == term) & (curves["label"] != "(missing)")]
                truth = find_truth(term, points)
                truth -= np.average(truth, weights=points["share"])
                is_inside = truth.between(points["low"], points["high"])
                shares[term].append(np.average(is_inside, weights=points["share"]))
            is_inside = curves["effect"].between(curves["low"], curves["high"])
            shares["model"].append(np.average(is_inside, weights=curves["share"]))
        show_row(task, *(f"{np.mean(each):.1%}" for each in shares.values()))


def compare_with_statsmodels() -> None:
    """Print the stroke table's standard errors over those of statsmodels on the pooled rows."""
    table = pd.read_csv(data_folder("tables") / "stroke.csv")
    table["y"] = (table.pop("outcome") == "poor").astype(int)
    by_country = [rows.drop(columns="COUNTRY") for _, rows in table.groupby("COUNTRY")]
    dealt = [table.drop(columns="COUNTRY")[site::4] for site in range(4)]
    weak = {"problem.params.log_l2": -12}
    show_row("Stroke", "rows", "intervals", "lowest ratio", "median", "highest", "estimates off")
    for label, tables, changes in (
        ("8 countries, weak", by_country, weak),
        ("8 countries, default", by_country, {}),
        ("4 dealt sites, weak", dealt, weak),
    ):
        found = in_process(make_run(tables), changes).coefficients().to_pandas()
        found = found.set_index("feature")
        found = found[found["reference"] != found.index]
        pooled = _fit_with_statsmodels(pd.concat(tables), list(found.index[1:]))
        ratios = found["std_error"] / pooled["std_error"]
        distances = (found["estimate"] - pooled["estimate"]).abs() / pooled["std_error"]
        counts = f"{sum(map(len, tables)):,}", f"{ratios.count()} of {len(ratios)}"
        show_row(label, *counts, ratios.min(), ratios.median(), ratios.max(), distances.max())
        for feature, ratio in ratios[~ratios.between(0.9, 1.1)].items():
            show(f"  {feature}", f"{ratio:.3f}", "within 10%")


def _fit_with_statsmodels(rows: pd.DataFrame, features: list[str]) -> pd.DataFrame:
    if not (python := PEERS / "bin" / "python").exists():
        sys.exit(f"statsmodels is not in {PEERS}; `make bench` puts it there")
    gaps = rows.isna().add_suffix(" is missing")
    design = pd.concat([pd.get_dummies(rows, prefix_sep="="), gaps], axis=1)
    design = design.assign(**{"(intercept)": 1})[["y", "(intercept)", *features]].astype(float)
    with tempfile.TemporaryDirectory() as scratch:
        design.to_csv(file := Path(scratch, "design.csv"), index=False)
        command = [python, Path(__file__).with_name("logistic_model.py"), file]
        output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return pd.DataFrame(json.loads(output))


PARTS = {
    "coverage": measure_coverage,
    "bands": measure_band_coverage,
    "stroke": compare_with_statsmodels,
}
