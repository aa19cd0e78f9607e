"""Public tables as four sites' files, and the same rows pooled for scikit-learn."""

import csv
import os
import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsbo

SITES = 4
NAMES = ("adult", "telco", "heart", "diamonds", "mammography")


def data_folder(name: str) -> Path:
    if not (folder := Path(os.environ.get("DSBO_DATA_DIR", "."), name)).is_dir():
        sys.exit(f"this needs $DSBO_DATA_DIR/{name}; docs/performance.md lists its files")
    return folder


@dataclass(frozen=True)
class Table:
    """`cells` are text, as a site's file holds them. Classes are numbered from 0."""

    cells: np.ndarray
    targets: np.ndarray
    sites: np.ndarray | None = None

    @property
    def classifies(self) -> bool:
        return self.targets.dtype.kind == "i"

    @cached_property
    def features(self) -> np.ndarray:
        """For scikit-learn: numbers, and a column for each level."""

        def typed(cell: str) -> float | str:
            try:
                return float(cell or "nan")
            except ValueError:
                return cell

        rows = [{f"c{i}": typed(cell) for i, cell in enumerate(row)} for row in self.cells]
        return DictVectorizer(sparse=False).fit_transform(rows)


def _read(name: str, skip: int = 0) -> np.ndarray:
    with (data_folder("tables") / name).open(newline="") as file:
        rows = [row for row in list(csv.reader(file))[skip:] if row]
    return np.array([[cell.strip(" ?") for cell in row] for row in rows], dtype=object)


@cache
def load(name: str) -> Table:
    if name == "adult":
        rows = np.concatenate([_read("adult.data"), _read("adult.test", 1)])
        rows[:, 3] = "degree " + rows[:, 3]  # or 11th would be taken for a mistyped number
        return Table(rows[:, :-1], np.array([int(">" in label) for label in rows[:, -1]]))
    if name == "telco":
        rows = _read("telco.csv", 1)
        return Table(rows[:, 1:-1], (rows[:, -1] == "Yes").astype(int))
    if name == "diamonds":
        rows = _read("diamonds.csv", 1)
        return Table(np.delete(rows, 6, axis=1), rows[:, 6].astype(float))
    if name == "mammography":
        rows = _read("mammography.csv")
        return Table(rows[:, :-1], (rows[:, -1] == "'1'").astype(int))
    hospitals = [
        _read(f"heart/processed.{place}.data")
        for place in ("cleveland", "hungarian", "switzerland", "va")
    ]
    rows, sites = np.concatenate(hospitals), np.repeat(range(SITES), list(map(len, hospitals)))
    return Table(rows[:, :-1], (rows[:, -1].astype(float) > 0).astype(int), sites)


@dataclass(frozen=True)
class Job:
    """A table dealt to the sites. `labels` are what their files say, and test rows' are right."""

    table: Table
    sites: np.ndarray
    is_test: np.ndarray
    labels: np.ndarray
    seed: int
    trusted: np.ndarray | None = None
    random: np.random.Generator = field(default_factory=np.random.default_rng)

    @classmethod
    def of(cls, table: Table, seed: int, is_test: np.ndarray | None = None) -> "Job":
        random, count = np.random.default_rng(seed), len(table.targets)
        sites = random.integers(SITES, size=count) if table.sites is None else table.sites
        is_test = random.random(count) < 0.25 if is_test is None else is_test
        return cls(table, sites, is_test, table.targets, seed, random=random)

    @property
    def unchecked(self) -> np.ndarray:
        return ~self.is_test if self.trusted is None else ~self.is_test & ~self.trusted

    def trusting(self, share: float) -> "Job":
        rows = self.random.permutation(np.flatnonzero(~self.is_test))
        return replace(
            self, trusted=np.isin(range(len(self.labels)), rows[: round(share * len(rows))])
        )

    def corrupted(self, share: float | np.ndarray) -> "Job":
        """A class is flipped. A number moves by 2 to 4 of the targets' deviations, either way."""
        truth, count = self.table.targets, len(self.labels)
        if self.table.classifies:
            wrong = 1 - truth
        else:
            away = self.random.uniform(2, 4, count) * self.random.choice([-1, 1], count)
            wrong = truth + away * truth.std()
        chosen = self.unchecked & (self.random.random(count) < share)
        return replace(self, labels=np.where(chosen, wrong, self.labels))

    def reversed_at(self, site: int) -> "Job":
        mirror = 1 if self.table.classifies else 2 * self.table.targets.mean()
        chosen = self.unchecked & (self.sites == site)
        return replace(self, labels=np.where(chosen, mirror - self.labels, self.labels))

    def write(self, folder: Path) -> dict:
        """The files, and the run settings that read them."""
        names = [f"c{number}" for number in range(self.table.cells.shape[1])]
        columns = {"y": self.labels, "id": np.arange(len(self.labels))}
        columns |= {} if self.trusted is None else {"trusted": self.trusted.astype(int)}
        rows = np.column_stack([self.table.cells, *(c.astype(object) for c in columns.values())])
        nodes: dict = {f"site-{site}": {"data": {}} for site in range(SITES)}
        for site, (name, node) in enumerate(nodes.items()):
            for split, chosen in (("train", ~self.is_test), ("test", self.is_test)):
                node["data"][split] = str(folder / f"{name}-{split}.csv")
                with Path(node["data"][split]).open("w", newline="") as file:
                    own = rows[chosen & (self.sites == site)].tolist()
                    csv.writer(file).writerows([[*names, *columns], *own])
        task = "classification" if self.table.classifies else "regression"
        data = {"name": "table", "task": task, "id": "id"}
        data |= {} if self.trusted is None else {"trusted": "trusted"}
        return {"topology": {"kind": "ring", "nodes": nodes}, "data": data, "seed": self.seed}

    def run(self, problem: str, overrides: dict | None = None) -> "Outcome":
        with tempfile.TemporaryDirectory() as scratch:
            return run(self.write(Path(scratch)), problem, overrides or {})

    def pooled(self, rows: np.ndarray | None = None):
        """The usual tool, fitted on those rows or on all but the test rows."""
        rows = ~self.is_test if rows is None else rows
        return self.pooled_model().fit(self.table.features[rows], self.labels[rows])

    def score_of(self, model) -> float:
        """Accuracy or R² on the test rows."""
        score = accuracy_score if self.table.classifies else r2_score
        return score(self.labels[self.is_test], model.predict(self.table.features[self.is_test]))

    def pooled_suspicion(self) -> np.ndarray:
        """Each row's error under a pooled model that has not seen it."""
        rows, errors = ~self.is_test, np.zeros(len(self.labels))
        method = "predict_proba" if self.table.classifies else "predict"
        found = cross_val_predict(
            self.pooled_model(),
            self.table.features[rows],
            self.labels[rows],
            cv=KFold(5, shuffle=True, random_state=self.seed),
            method=method,
        )
        errors[rows] = abs(self.labels[rows] - (found[:, 1] if self.table.classifies else found))
        return errors

    def auc_of(self, suspicion) -> float:
        """How well the unchecked rows' suspicion, by id, finds their wrong labels."""
        ids = np.flatnonzero(self.unchecked)
        return roc_auc_score((self.labels != self.table.targets)[ids], [suspicion[i] for i in ids])

    def pooled_model(self):
        """The usual tool: a linear model whose one penalty is chosen by cross-validation."""
        model = (
            LogisticRegressionCV(
                Cs=np.logspace(-4, 2, 7),
                cv=3,
                scoring="neg_log_loss",
                max_iter=300,
                l1_ratios=(0,),
                use_legacy_attributes=False,
            )
            if self.table.classifies
            else RidgeCV(np.logspace(-4, 4, 17))
        )
        return make_pipeline(SimpleImputer(), StandardScaler(), model)


@dataclass(frozen=True)
class Outcome:
    summary: dict
    probability_wrong: dict[int, float]  # by id; for `data-cleaning`, the suspicion

    @property
    def metrics(self) -> dict:
        return self.summary["metrics"]

    @property
    def score(self) -> float:
        return self.metrics.get("test_accuracy", self.metrics.get("test_r2"))


def run(settings: dict, problem: str, overrides: dict) -> Outcome:
    """`dsgda-local` in the simulator, with defaults but for `overrides`."""
    usual = {"problem": {"name": problem}, "algorithm": {"name": "dsgda-local"}, "report": False}
    with tempfile.TemporaryDirectory() as out:
        result = dsbo.run(settings | usual, backend="sim", overrides=overrides, out=out, quiet=True)
        ranking = {
            int(row["id"]): float(row.get("probability_wrong", row["suspicion"]))
            for path in Path(out).rglob("suspects.csv")
            for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())
        }
        return Outcome(result.summary, ranking)
