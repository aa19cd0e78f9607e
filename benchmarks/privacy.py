"""These benchmarks measure the accuracy that privacy costs, by the sites' exact scores."""

import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import dsbo
from benchmarks import real_tables
from benchmarks.harness import SCRATCH, SEEDS, in_process, show
from benchmarks.real_tables import Job
from dsbo_node.privacy.accounting import LEVELS_DELTA

DELTA = 1e-5
USUAL = {"algorithm": {"name": "dsgda-local"}, "problem": {"name": "l2-tuning"}, "report": False}
MNIST = USUAL | {"topology": {"kind": "ring", "nodes": 8}, "data": {"name": "mnist"}}
FROZEN = {"algorithm.eta_x": 0}
ADDITIVE = {"problem.params.model": "additive"}
PENALTIES = range(-8, 8, 2)


def _run(settings: dict, epsilon: float | None, overrides: dict) -> dsbo.Result:
    budget = {"privacy": epsilon and {"epsilon": epsilon, "delta": DELTA}}
    return in_process(settings | budget, overrides)


def _exact(result: dsbo.Result, name: str = "test_accuracy") -> float:
    sites = [
        json.loads(path.read_text()) for path in result.path.glob("nodes/*/private/scores.json")
    ]
    return np.average([own[name] for own in sites], weights=[own["test_rows"] for own in sites])


def _show(what: str, scores: list[float], goal: str = "") -> None:
    show(what, f"{np.mean(scores):.4f} ({', '.join(f'{each:.4f}' for each in scores)})", goal)


def mnist() -> None:
    bad = {"problem.params.log_l2": 6}
    for what, epsilon, overrides, goal in (
        ("ε = 4", 4, {}, "0.905"),
        ("ε = 1", 1, {}, "0.89"),
        ("ε = 4, from x = 6", 4, bad, "0.895"),
        ("ε = 4, frozen at x = 6", 4, bad | FROZEN, ""),
        ("ε = 4, frozen at x = 0", 4, FROZEN, ""),
        ("without privacy", None, {}, ""),
    ):
        _show(what, [_exact(_run(MNIST | {"seed": s}, epsilon, overrides)) for s in SEEDS], goal)


def search() -> None:
    """The trials compose by the accountant, which gives each far more than an eighth of ε."""
    from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian

    delta = (1 - LEVELS_DELTA) * DELTA
    each = get_epsilon_gaussian(get_sigma_gaussian(4, delta) * len(PENALTIES) ** 0.5, delta)
    chosen, best = [], []
    for seed in SEEDS:
        settings = MNIST | {"seed": seed, "eval_every": 100}
        trials = [_run(settings, each, FROZEN | {"problem.params.log_l2": x}) for x in PENALTIES]
        chosen.append(_exact(max(trials, key=lambda t: t.summary["metrics"]["val_accuracy"])))
        best.append(max(map(_exact, trials)))
    _show(f"the best of 8 penalties by validation, each at ε = {each:.2f}", chosen)
    _show("the best on the test rows", best)


def _table_score(job: Job, problem: str, epsilon: float | None, overrides: dict) -> float:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    settings = USUAL | job.write(folder) | {"problem": {"name": problem}}
    if job.table.classifies:
        settings["data"]["levels"] = {"y": np.unique(job.labels).astype(str).tolist()}
    result = _run(settings, epsilon, overrides)
    if not job.table.classifies:
        return _exact(result, "test_r2")
    sites = range(real_tables.SITES)
    found = [result.predict(folder / f"site-{site}-test.csv")["p_1"].to_numpy() for site in sites]
    truth = [job.labels[job.is_test & (job.sites == site)] for site in sites]
    return roc_auc_score(np.concatenate(truth), np.concatenate(found))


def tables() -> None:
    for name in ("adult", "telco", "diamonds"):
        jobs = [Job.of(real_tables.load(name), seed) for seed in SEEDS]
        for epsilon in (None, 2):
            scores = [_table_score(job, "l2-tuning", epsilon, {}) for job in jobs]
            _show(f"{name}, ε = {epsilon}: AUC or R²", scores, "within 0.02" * (name == "adult"))
        scores = [_table_score(job, "l2-tuning", 2, ADDITIVE) for job in jobs]
        _show(f"{name}, additive, ε = 2: AUC or R²", scores, "0.912" * (name == "adult"))
    adult = real_tables.load("adult")
    jobs = [Job.of(adult, seed).trusting(0.1).reversed_at(0).reversed_at(1) for seed in SEEDS]
    for problem in ("label-correction", "source-weighting"):
        for epsilon, overrides in ((None, {}), (2, {}), (2, FROZEN)):
            scores = [_table_score(job, problem, epsilon, overrides) for job in jobs]
            _show(f"two sites reversed, {problem}, ε = {epsilon}, {overrides}: AUC", scores)


PARTS = {
    "mnist": mnist,
    "search": search,
    "tables": tables,
}
