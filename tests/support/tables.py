"""Made-up tables whose truth is known, as two sites' files."""

import csv
from pathlib import Path

import numpy as np

from tests.support.files import table

NAMES = ("north", "south")


def rows_of(count, seed=0, features=4, classes=2, signal=2.0):
    """Features and right labels. Without classes, the labels are numbers."""
    x = np.random.default_rng(seed).normal(size=(count, features))
    truth = signal * np.random.default_rng(99).normal(size=(features, max(classes, 1)))
    random = np.random.default_rng([seed, 1])
    if not classes:
        return x, (x @ truth)[:, 0] + 0.3 * random.normal(size=count)
    return x, (x @ truth + random.gumbel(size=(count, classes))).argmax(1)


def write_table(path, x, y, **more):
    columns = {f"x{i}": column.round(5) for i, column in enumerate(x.T)} | {"y": y} | more
    Path(path).write_text(table(**columns), newline="")
    return str(path)


def two_sites(x, y, problem="l2-tuning", rounds=30, test=None, data=None, **more):
    """North gets the first half of the rows, and the test rows. Row n has the id n."""
    nodes = {}
    for name, own in zip(NAMES, np.array_split(np.arange(len(y)), 2), strict=True):
        columns = {key: values[own] for key, values in more.items()}
        train = write_table(f"{name}.csv", x[own], y[own], id=own, **columns)
        nodes[name] = {"data": {"train": train}}
    if test:
        nodes["north"]["data"]["test"] = write_table("test.csv", *test)
    task = "regression" if y.dtype.kind == "f" else "classification"
    roles = {key: key for key in more}
    return {
        "topology": {"kind": "path", "nodes": nodes},
        "problem": {"name": problem},
        "data": {"name": "table", "id": "id", "task": task, **roles, **(data or {})},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
    }


def private_table(result, site, name="suspects.csv"):
    text = (result.path / "nodes" / site / "private" / name).read_text("utf-8-sig")
    return list(csv.DictReader(text.splitlines()))


def suspects_of(result):
    return {int(row["id"]): row for site in NAMES for row in private_table(result, site)}


def auc_of(result, is_wrong, column="probability_wrong"):
    from sklearn.metrics import roc_auc_score  # which the environments of `make versions` lack

    rows = suspects_of(result)
    return roc_auc_score(is_wrong[list(rows)], [float(row[column]) for row in rows.values()])
