"""These benchmarks check `--cross-validate` against scikit-learn, and against known answers."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsbo
from benchmarks.harness import SCRATCH, show
from benchmarks.real_tables import data_folder

HEART_RUN = Path(__file__).parents[1] / "docs" / "examples" / "heart" / "run.yaml"
FOLDS = 5
HEART_SEEDS = range(10)
MADE_UP_SETS = range(40)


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


def coverage() -> None:
    """Count how often the 95% interval holds the true AUC of the folds' models."""
    cases = {"coin flips": (0.0, 1), "coin flips, 4 visits": (0.0, 4), "a strong signal": (1.5, 1)}
    for label, (signal, visits) in cases.items():
        aucs, are_covered = [], []
        for seed in MADE_UP_SETS:
            random = np.random.default_rng([seed, visits])
            sites = [_make_visits(random, 200, visits, signal) for _ in range(2)]
            result = _run(_describe_study(sites, group="patient") | {"seed": seed}, FOLDS)
            truth = 0.5
            if signal:
                new = _make_visits(random, 5000, 1, signal)
                models = map(dsbo.Result, (result.path / "folds").iterdir())
                truth = np.mean([roc_auc_score(new["y"], m.predict(new)["p_1"]) for m in models])
            pooled = result.summary["cross_validation"]["metrics"]
            aucs.append(pooled["test_auc"])
            are_covered.append(pooled["test_auc_low"] <= truth <= pooled["test_auc_high"])
        covered = f"{sum(are_covered)} of {len(are_covered)} intervals hold the truth"
        show(label, f"mean AUC {np.mean(aucs):.3f}; {covered}")


def repeated_patients() -> None:
    """Let a network learn coin flips by heart, which only a leak between folds could reward."""
    for data in ({"group": "patient"}, {"id": "patient"}, {"ignore": ["patient"]}):
        accuracies = []
        for seed in range(5):
            random = np.random.default_rng(seed)
            sites = [_make_visits(random, 100, 6, signal=0.0, features=30) for _ in range(2)]
            settings = _describe_study(sites, model="mlp", **data) | {"seed": seed}
            pooled = _run(settings, FOLDS).summary["cross_validation"]["metrics"]
            accuracies.append(pooled["test_accuracy"])
        show(f"accuracy with {data}", f"{np.mean(accuracies):.3f} ({_format_range(accuracies)})")


def _make_visits(
    random: np.random.Generator, patients: int, visits: int, signal: float, features: int = 10
) -> pd.DataFrame:
    """Return visits that differ only a little within a patient, whose label is always the same."""
    traits = random.normal(size=(patients, features))
    labels = random.random(patients) < expit(signal * traits.sum(1) / np.sqrt(features))
    patient = np.repeat(range(patients), visits)
    cells = traits[patient] + random.normal(0, 0.05, (len(patient), features))
    frame = pd.DataFrame(cells).add_prefix("x")
    return frame.assign(patient=patient, y=labels[patient].astype(int))


def _describe_study(sites: Sequence[pd.DataFrame], model: str = "linear", **data: object) -> dict:
    nodes = {f"site-{number}": {"data": frame} for number, frame in enumerate(sites)}
    return {
        "topology": {"kind": "path", "nodes": nodes},
        "problem": {"name": "l2-tuning", "params": {"model": model}},
        "data": {"name": "table", **data},
        "algorithm": {"name": "dsgda-local", "rounds": 20},
    }


def _run(settings: dict, folds: int | str | None, backend: str = "sim") -> dsbo.Result:
    out = tempfile.mkdtemp(dir=SCRATCH.name)
    source = settings | {"report": False}
    return dsbo.run(source, backend=backend, out=out, quiet=True, cross_validate=folds)


def _format_range(values: Sequence[float]) -> str:
    return f"{min(values):.3f} to {max(values):.3f}"


PARTS = {"heart": heart, "coverage": coverage, "patients": repeated_patients}
