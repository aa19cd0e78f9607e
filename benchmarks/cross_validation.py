"""This benchmark checks `--cross-validate` against scikit-learn."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsbo
from benchmarks.harness import SCRATCH, show
from benchmarks.real_tables import data_folder

HEART_RUN = Path(__file__).parents[1] / "docs" / "examples" / "heart" / "run.yaml"
FOLDS = 5
HEART_SEEDS = range(10)


def heart() -> None:
    """Measure how far the AUC moves with the seed, and what the folds cost."""
    settings = yaml.safe_load(HEART_RUN.read_text())
    for node in settings["topology"]["nodes"].values():
        node["data"] = str(data_folder("tables/heart") / node["data"])
    results = [_run(settings | {"seed": seed}, FOLDS) for seed in HEART_SEEDS]
    single = [result.summary["metrics"] for result in results]
    pooled = [result.summary["cross_validation"]["metrics"] for result in results]
    show("AUC on one held-out split", _format_range([each["holdout_auc"] for each in single]))
    show(f"AUC in {FOLDS} folds", _format_range([each["test_auc"] for each in pooled]))
    show("  its standard error", _format_range([each["test_auc_se"] for each in pooled]))

    files = [node["data"] for node in settings["topology"]["nodes"].values()]
    hospitals = [pd.read_csv(file, header=None, na_values="?").to_numpy() for file in files]
    rows, sites = np.concatenate(hospitals), np.repeat(range(4), list(map(len, hospitals)))
    model = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), LogisticRegression())

    def score_peer(**how: object) -> np.ndarray:
        return cross_val_score(model, rows[:, :-1], rows[:, -1] > 0, scoring="roc_auc", **how)

    splitters = (StratifiedKFold(FOLDS, shuffle=True, random_state=seed) for seed in HEART_SEEDS)
    peer = [score_peer(cv=splitter).mean() for splitter in splitters]
    show("  scikit-learn's, on the pooled rows", _format_range(peer))

    by_site = _run(settings, "sites").summary["cross_validation"]["folds"]
    for fold, theirs in zip(by_site, score_peer(cv=LeaveOneGroupOut(), groups=sites), strict=True):
        ours = fold["metrics"]["test_auc"]
        show(f"AUC at {fold['site']} when left out", f"{ours:.3f}; scikit-learn {theirs:.3f}")

    for backend in ("sim", "local"):
        seconds = []
        for folds in (None, FOLDS, "sites"):
            began = time.perf_counter()
            _run(settings, folds, backend)
            seconds.append(f"{time.perf_counter() - began:.1f}")
        show(f"seconds with {backend}: one run, {FOLDS} folds, sites", ", ".join(seconds))


def _run(settings: dict, folds: int | str | None, backend: str = "sim") -> dsbo.Result:
    out = tempfile.mkdtemp(dir=SCRATCH.name)
    source = settings | {"report": False}
    return dsbo.run(source, backend=backend, out=out, quiet=True, cross_validate=folds)


def _format_range(values: Sequence[float]) -> str:
    return f"{min(values):.3f} to {max(values):.3f}"


PARTS = {
    "heart": heart,
}
