"""The built-in problems on real data, with no step size given."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

import numpy as np
import yaml
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsbo
from benchmarks.harness import CONFIGS, SEEDS, in_process, run, show

SITE_SHARES = np.cumsum([0.55, 0.25, 0.14])


def cleaning() -> None:
    """The scores are those of the model that a run keeps, which may not be its last."""
    variants = {
        "x frozen": {"algorithm.eta_x": 0},
        "label-correction": {},
        "data-cleaning": {
            "problem.name": "data-cleaning",
            "algorithm": {"name": "dsgda-fast", "rounds": 1000},
        },
    }
    for noise, goal in ((0.5, "90%, 0.94"), (0.8, "89%")):
        show(f"Cleaning with {noise:.0%} redrawn", "accuracy, AUC", goal)
        for label, changes in variants.items():
            runs = (changes | {"seed": seed, "data.label_noise": noise} for seed in SEEDS)
            kept = [in_process(CONFIGS / "mnist-cleaning.yaml", each).summary for each in runs]
            accuracy, auc = (
                median(summary["metrics"][key] for summary in kept)
                for key in ("test_accuracy", "suspect_auc")
            )
            show(f"  {label}", f"{accuracy:.2%}, {auc:.3f}")


def representation() -> None:
    last = run("mnist-representation.yaml", {})[-1]
    show("mnist-representation.yaml", f"{last['test_accuracy']:.2%}", "96%")


def _as_sites(folder: Path, train: np.ndarray, test: np.ndarray, task: str) -> dict:
    """Rows (features, then the target) as raw CSV files at four uneven sites."""
    header = ",".join([*(f"f{i}" for i in range(train.shape[1] - 1)), "y"])
    nodes: dict = {name: {"data": {}} for name in "abcd"}
    for split, rows in (("train", train), ("test", test)):
        for name, own in zip(
            nodes, np.split(rows, (SITE_SHARES * len(rows)).astype(int)), strict=True
        ):
            nodes[name]["data"][split] = str(folder / f"{name}-{split}.csv")
            np.savetxt(nodes[name]["data"][split], own, "%.8g", ",", header=header, comments="")
    return {
        "topology": {"kind": "ring", "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "table", "task": task},
        "algorithm": {"name": "dsgda-fast"},
        "eval_every": 1000,
        "report": False,
    }


def tables() -> None:
    """Means over 10 splits that hold out a quarter of the rows."""
    stiff = {"problem.params.log_l2": 8}
    starts = ({}, stiff, stiff | {"algorithm.eta_x": 0})
    show("Tables", "scikit-learn; dsbo; from x = 8; frozen there", "within 0.02, R² 0.03")
    for name in ("breast_cancer", "wine", "digits", "diabetes"):
        regression = name == "diabetes"
        options = {"scaled": False} if regression else {}
        rows = np.column_stack(getattr(datasets, f"load_{name}")(return_X_y=True, **options))
        task, key = ("regression", "test_r2") if regression else ("classification", "test_accuracy")
        scores = []
        for seed in range(10):
            test, train = np.split(np.random.default_rng(seed).permutation(rows), [len(rows) // 4])
            model = (
                RidgeCV(np.logspace(-4, 4, 17))
                if regression
                else LogisticRegressionCV(max_iter=2000)
            )
            pooled = make_pipeline(StandardScaler(), model).fit(train[:, :-1], train[:, -1])
            scores.append([pooled.score(test[:, :-1], test[:, -1])])
            with tempfile.TemporaryDirectory() as scratch:
                settings = _as_sites(Path(scratch), train, test, task) | {"seed": seed}
                for number, start in enumerate(starts):
                    out = Path(scratch, str(number))
                    result = dsbo.run(settings, backend="sim", overrides=start, out=out, quiet=True)
                    scores[-1].append(result.metrics[-1][key])
        show(f"  {name}", "; ".join(f"{mean(column):.3f}" for column in zip(*scores, strict=True)))


_MEASURE = """
import re, sys, time, dsbo, dsbo_node.data.tables.pipeline, launcher.sim.simulator
def peak(): return int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
before, began = peak(), time.perf_counter()
last = dsbo.run(sys.argv[1], backend="sim", out=sys.argv[2], quiet=True).metrics[-1]
print(time.perf_counter() - began - last["seconds"], peak() - before, last["seconds"])
"""


def rows() -> None:
    """Loading is everything but the rounds, so it includes two evaluations."""
    figures = []
    for count in (50_000, 500_000):
        table = np.random.default_rng(0).normal(size=(count, 31)).round(4)
        table[:, -1] = table[:, :3].sum(1) > 0
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "run.yaml")
            file.write_text(
                yaml.safe_dump(_as_sites(Path(scratch), table, table[:100], "classification"))
            )
            commands = (
                [sys.executable, "-c", _MEASURE, file, Path(scratch, str(i))] for i in range(3)
            )
            figures.append(
                np.median(
                    [np.array(subprocess.check_output(c).split(), float) for c in commands], 0
                )
            )
    ratios = ", ".join(f"{ratio:.1f}" for ratio in figures[1] / figures[0])
    show("Ten times the rows: loading time, memory, time per round", ratios, "10, 10, 1")
