"""This module divides public tables into sites and test rows, for the `models-*` benchmarks."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.agreement import ADULT, HEART
from benchmarks.harness import SEEDS
from benchmarks.real_tables import SITES, data_folder

TEST_SHARE = 0.2


@dataclass(frozen=True)
class Source:
    """A source says how a published table is used.

    Attributes:
        target: The column to predict.
        positive: The target's values that count as class 1. A regression has none.
        unused: The columns that are left out.
        header: The columns' names, if the file has none.
    """

    target: str
    positive: tuple = ()
    unused: tuple[str, ...] = ()
    header: str = ""


SOURCES = {
    "adult": Source("income", positive=(">50K", ">50K."), header=ADULT),
    "telco": Source("Churn", positive=("Yes",), unused=("customerID",)),
    "credit": Source("default_payment_next_month", positive=(1,), unused=("ID",)),
    "magic": Source("class", positive=("h",)),
    "phoneme": Source("oral", positive=(1,), header="h1 h2 h3 h4 h5 oral"),
    "mammography": Source("calcified", positive=("'1'",), header="a b c d e f calcified"),
    "diamonds": Source("price"),
    "california": Source("median_house_value"),
    "bike": Source("cnt", unused=("instant", "dteday", "casual", "registered")),
    "heart": Source("disease", positive=(1, 2, 3, 4), header=HEART),
    "stroke": Source("outcome", positive=("poor",)),
    "exam": Source("normexam", unused=("rownames", "student")),
}
# Each of these has the column that names a row's site, and how many of the largest sites are used.
NATURAL_SITES = {
    "heart": ("hospital", 4),
    "stroke": ("COUNTRY", 8),
    "exam": ("school", 12),
    "california": ("ocean_proximity", 4),
}
DEALT_TABLES = [name for name in SOURCES if name not in ("heart", "stroke", "exam")]


@dataclass(frozen=True)
class Split:
    """A split has a table's shuffled rows, each with its site's number.

    Attributes:
        features: The columns that a model may use.
        targets: The numbers to predict, or the classes 0 and 1.
        sites: Each row's position in `site_names`.
    """

    features: pd.DataFrame
    targets: np.ndarray
    is_regression: bool
    sites: np.ndarray
    site_names: list[str]
    is_test: np.ndarray
    seed: int

    @property
    def test_sites(self) -> np.ndarray:
        return self.sites[self.is_test]

    def compute_losses(self, predictions: np.ndarray) -> np.ndarray:
        """Return each test row's squared error, or its log loss from the probability of class 1."""
        targets = self.targets[self.is_test]
        if self.is_regression:
            return (predictions - targets) ** 2
        return -np.log(np.where(targets == 1, predictions, 1 - predictions).clip(1e-15))

    def compute_score(self, predictions: np.ndarray) -> float:
        """Return the test rows' R² or AUC."""
        score = r2_score if self.is_regression else roc_auc_score
        return score(self.targets[self.is_test], predictions)

    def compute_accuracy(self, predictions: np.ndarray) -> float:
        return np.mean((predictions > 0.5) == self.targets[self.is_test])


def choose_tables(names: Iterable[str]) -> list[str]:
    """Return those of the names that $TABLES lists, or all of them if it is not set."""
    chosen = os.environ.get("TABLES", "").split() or SOURCES
    if unknown := set(chosen) - SOURCES.keys():
        sys.exit(f"no table {', '.join(unknown)}; choose from {', '.join(SOURCES)}")
    return [name for name in names if name in chosen]


def choose_seeds(default: Iterable[int] = SEEDS) -> list[int]:
    """Return the splits' seeds, which $SEEDS may list."""
    return [int(seed) for seed in os.environ.get("SEEDS", "").split() or default]


def deal_at_random(name: str, seed: int) -> Split:
    """Deal the rows to four sites in turn, which is also how `xgboost_sites.py` divides them."""
    rows = _shuffle(_read_table(name), seed)
    positions = np.arange(len(rows))
    return _make_split(
        name,
        rows,
        sites=positions % SITES,
        site_names=[str(site) for site in range(SITES)],
        is_test=positions >= (1 - TEST_SHARE) * len(rows),
        seed=seed,
    )


def divide_by_site(name: str, seed: int) -> Split:
    """Divide the rows by the column that names their site, and leave that column out."""
    column, count = NATURAL_SITES[name]
    rows = _read_table(name)
    largest = rows[column].value_counts().index[:count]
    rows = _shuffle(rows[rows[column].isin(largest)], seed)
    by_site = rows.groupby(column)[column]
    return _make_split(
        name,
        rows.drop(columns=column),
        sites=largest.get_indexer(rows[column]),
        site_names=[str(site) for site in largest],
        is_test=(by_site.cumcount() >= (1 - TEST_SHARE) * by_site.transform("size")).to_numpy(),
        seed=seed,
    )


def _shuffle(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    return rows.iloc[np.random.default_rng(seed).permutation(len(rows))].reset_index(drop=True)


def _make_split(name: str, rows: pd.DataFrame, **division) -> Split:
    source = SOURCES[name]
    if source.positive:
        targets = rows[source.target].isin(source.positive).to_numpy(int)
    else:
        targets = rows[source.target].to_numpy(float)
    return Split(
        features=rows.drop(columns=[source.target, *source.unused]),
        targets=targets,
        is_regression=not source.positive,
        **division,
    )


@cache
def _read_table(name: str) -> pd.DataFrame:
    def read(file: str, skiprows: int = 0) -> pd.DataFrame:
        return pd.read_csv(
            data_folder("tables") / file,
            names=SOURCES[name].header.split() or None,
            skiprows=skiprows,
            skipinitialspace=True,
            na_values="?",
        )

    if name == "adult":
        return pd.concat([read("adult.data"), read("adult.test", skiprows=1)])
    if name == "heart":
        places = ("cleveland", "hungarian", "switzerland", "va")
        return pd.concat(read(f"heart/processed.{p}.data").assign(hospital=p) for p in places)
    return read(f"{name}.csv")
