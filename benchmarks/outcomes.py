"""These benchmarks compare models of survival and of counts with the usual ones on pooled rows."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import PEERS, in_process, show, show_row
from benchmarks.real_tables import SITES, data_folder
from benchmarks.studies import ADDITIVE, LINEAR
from benchmarks.table_splits import SOURCES, TEST_SHARE, choose_seeds

# These are changes to the run file that `dsbo init` writes.
MODELS = {"linear": LINEAR, "additive": ADDITIVE, "auto": {}}
ROTTERDAM_FEATURES = "year age meno size grade nodes pgr er hormon chemo"
ROTTERDAM_OUTCOMES = {"death": "dtime", "recur": "rtime"}


@dataclass(frozen=True)
class DealtTable:
    """A table's rows are dealt to four sites, whose files and run file are in `folder`."""

    train: pd.DataFrame
    test: pd.DataFrame
    folder: Path
    seed: int

    def predict(self, changes: dict) -> tuple[np.ndarray, dict]:
        """Return the test rows' predictions, each by its own site's model, and the metrics."""
        changes = changes | {"seed": self.seed}
        for site in range(SITES):
            changes[f"topology.nodes.site-{site}.data"] = {
                part: str(self.folder / part / f"site-{site}.csv") for part in ("train", "test")
            }
        result = in_process(self.folder / "run.yaml", changes)
        predictions = np.empty(len(self.test))
        for site in range(SITES):
            found = result.predict(self.test[site::SITES], node=f"site-{site}")
            predictions[site::SITES] = found["prediction"].to_numpy()
        return predictions, result.summary["metrics"]


@contextmanager
def deal(rows: pd.DataFrame, seed: int, **data: str) -> Iterator[DealtTable]:
    """Shuffle and deal the rows, and give `dsbo init` the training files and these keys."""
    rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
    cut = round((1 - TEST_SHARE) * len(rows))
    with tempfile.TemporaryDirectory() as scratch:
        dealt = DealtTable(rows[:cut], rows[cut:], Path(scratch), seed)
        for part, own in (("train", dealt.train), ("test", dealt.test)):
            (dealt.folder / part).mkdir()
            for site in range(SITES):
                own[site::SITES].to_csv(dealt.folder / part / f"site-{site}.csv", index=False)
        init = ["init", dealt.folder, "--data", *sorted(dealt.folder.glob("train/*"))]
        init += [f"--set={key}={value}" for key, value in data.items()]
        subprocess.run(
            [sys.executable, "-m", "launcher", *init], check=True, stdout=subprocess.DEVNULL
        )
        yield dealt


def compare_with_cox() -> None:
    """Print each model's concordance on the test rows, as lifelines computes it."""
    table = pd.read_csv(data_folder("tables") / "rotterdam.csv")
    for event, time in ROTTERDAM_OUTCOMES.items():
        roles = {"target": "event", "task": "survival", "duration": "time", "categorical": "[size]"}
        rows = table[ROTTERDAM_FEATURES.split()].assign(time=table[time], event=table[event])
        by_split, metric_errors = [], []
        show_row(f"Concordance: {event}", "Pooled Cox", *MODELS)
        for seed in choose_seeds(range(10)):
            with deal(rows, seed, **roles) as dealt:
                runs = {name: dealt.predict(changes) for name, changes in MODELS.items()}
                scores = _score_with_cox(dealt, {name: risks for name, (risks, _) in runs.items()})
            by_split.append(scores)
            metric_errors += [runs[name][1]["test_concordance"] - scores[name] for name in runs]
            show_row(f"Split {seed}", *scores.values())
        found = pd.DataFrame(by_split)
        show_row("Mean", *found.mean())
        for name, goal in (("linear", "within 0.005"), ("additive", "above 0"), ("auto", "")):
            gaps = found[name] - found["Pooled Cox"]
            figure = f"{gaps.mean():+.4f}, from {gaps.min():+.4f} to {gaps.max():+.4f}"
            show(f"{name} minus Cox", figure, goal)
        show("test_concordance differs from lifelines' by at most", _largest(metric_errors))


def _score_with_cox(dealt: DealtTable, risks: dict[str, np.ndarray]) -> dict[str, float]:
    if not (python := PEERS / "bin" / "python").exists():
        sys.exit(f"lifelines is not in {PEERS}; `make bench` puts it there")
    files = [dealt.folder / f"{name}.csv" for name in ("train", "test", "risks")]
    for file, frame in zip(files, (dealt.train, dealt.test, pd.DataFrame(risks)), strict=True):
        frame.to_csv(file, index=False)
    command = [python, Path(__file__).with_name("cox_model.py"), *files]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))


def compare_with_poisson_regression() -> None:
    """Print each model's mean Poisson deviance on the test rows, as scikit-learn computes it."""
    source = SOURCES["bike"]
    rows = pd.read_csv(data_folder("tables") / "bike.csv").drop(columns=list(source.unused))
    features = rows.columns.drop(source.target)
    by_split, metric_errors = [], []
    show_row("Deviance: bike", "Pooled linear", *MODELS)
    for seed in choose_seeds():
        with deal(rows, seed, target=source.target, task="counts") as dealt:
            runs = {name: dealt.predict(changes) for name, changes in MODELS.items()}
        unpenalised = PoissonRegressor(alpha=0, solver="newton-cholesky")
        pooled = make_pipeline(StandardScaler(), unpenalised)
        pooled.fit(dealt.train[features], dealt.train[source.target])
        predictions = {"Pooled linear": pooled.predict(dealt.test[features])}
        predictions |= {name: counts for name, (counts, _) in runs.items()}
        scores = {
            name: mean_poisson_deviance(dealt.test[source.target], counts)
            for name, counts in predictions.items()
        }
        by_split.append(scores)
        metric_errors += [runs[n][1]["test_poisson_deviance"] / scores[n] - 1 for n in runs]
        show_row(f"Split {seed}", *scores.values())
    found = pd.DataFrame(by_split)
    show_row("Mean", *found.mean())
    gaps = found["linear"] / found["Pooled linear"] - 1
    figure = f"{gaps.mean():+.2%}, from {gaps.min():+.2%} to {gaps.max():+.2%}"
    show("linear over the pooled fit", figure, "within 1%")
    show("test_poisson_deviance differs by a share of at most", _largest(metric_errors))


def _largest(errors: list[float]) -> str:
    return f"{np.abs(errors).max():.2g}"


PARTS = {"survival": compare_with_cox, "counts": compare_with_poisson_regression}
