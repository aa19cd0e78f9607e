"""This benchmark checks `dsbo evaluate` against scikit-learn."""

import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn import metrics

import dsbo
from benchmarks.harness import SCRATCH, in_process, show_row

SITES = ("north", "east", "south", "west")
COLUMNS = 20
WEIGHTS = np.linspace(-0.6, 0.6, COLUMNS)


def draw_rows(count: int, *seed: int) -> pd.DataFrame:
    """Draw normal columns, and a label from a logistic model under which a third are positive."""
    random = np.random.default_rng([count, *seed])
    features = random.normal(size=(count, COLUMNS)).round(4)
    rows = pd.DataFrame(features, columns=[f"x{number}" for number in range(COLUMNS)])
    return rows.assign(y=(features @ WEIGHTS + random.logistic(size=count) > 1).astype(int))


def write_sites(parts: list[pd.DataFrame], split: str) -> dict:
    """Write one file for each site, and return the settings that name them."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    nodes = {}
    for name, rows in zip(SITES, parts, strict=True):
        csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), folder / f"{name}.csv")
        nodes[name] = {"data": {split: str(folder / f"{name}.csv")}}
    return {"topology": {"kind": "ring", "nodes": nodes}}


@cache
def train_models() -> list[dsbo.Result]:
    """Train a linear model without two of the columns, and one with all."""
    settings = write_sites([draw_rows(1000, site) for site in range(len(SITES))], "train") | {
        "problem": {"name": "l2-tuning"},
        "data": {"name": "table"},
        "algorithm": {"name": "dsgda-local", "rounds": 30},
    }
    return [in_process(settings, {"data.ignore": ignored}) for ignored in (["x0", "x1"], [])]


def evaluate(parts: list[pd.DataFrame], models: list[dsbo.Result], backend: str) -> dsbo.Evaluation:
    settings = write_sites(parts, "test") | {"report": False}
    out = tempfile.mkdtemp(dir=SCRATCH.name)
    return dsbo.evaluate(settings, models, backend=backend, out=out, quiet=True)


def score_with_scikit_learn(model: dsbo.Result, rows: pd.DataFrame) -> dict[str, float]:
    risks = model.predict(rows)["p_1"].to_numpy()
    return {
        "auc": metrics.roc_auc_score(rows.y, risks),
        "average_precision": metrics.average_precision_score(rows.y, risks),
        "accuracy": metrics.accuracy_score(rows.y, risks > 0.5),
        "f1": metrics.f1_score(rows.y, risks > 0.5),
        "log_loss": metrics.log_loss(rows.y, risks),
    }


def agreement(draws: int = 10) -> None:
    """Print the largest gap to scikit-learn. The first draw of each size runs on real nodes."""
    model = train_models()[1]
    show_row("rows at each site", "AUC", "av. precision", "accuracy", "F1", "log loss")
    for count in (15, 50, 250, 2500):
        gaps = defaultdict(list)
        for draw in range(draws):
            parts = [draw_rows(count, 1 + draw, site) for site in range(len(SITES))]
            found = evaluate(parts, [model], "sim" if draw else "local").models[0]["metrics"]
            for name, value in score_with_scikit_learn(model, pd.concat(parts)).items():
                gaps[name].append(abs(found[f"test_{name}"] - value))
        show_row(f"{count:,}", *(f"{max(each):.1e}" for each in gaps.values()))


PARTS = {
    "agreement": agreement,
}
