"""Made-up patients with an outcome of each kind, and the settings that train and evaluate."""

from pathlib import Path

import numpy as np

from tests.support.files import table


def draw_patients(count, seed, task="classification", classes=("healthy", "ill")):
    random = np.random.default_rng(seed)
    age, glucose = random.normal((60, 100), (10, 20), (count, 2)).T.round(3)
    sex = random.choice(["female", "male"], count)
    risk = (age - 60) / 20 + (glucose - 100) / 20 + (sex == "male") / 2
    rows = {"age": age, "glucose": glucose, "sex": sex}
    if task == "classification":
        noise = random.gumbel(size=(count, len(classes)))
        return rows | {
            "y": np.array(classes)[(np.outer(risk, range(len(classes))) + noise).argmax(1)]
        }
    if task == "regression":
        return rows | {"y": (5000 + 100 * (risk + random.normal(size=count))).round(2)}
    days = random.uniform(10, 100, count).round(3)
    if task == "counts":
        return rows | {"y": random.poisson(days * np.exp(risk / 2) / 30), "days": days}
    event_times = random.exponential(60 * np.exp(-risk / 2)).round(3)
    return rows | {"y": (event_times < days).astype(int), "days": np.minimum(event_times, days)}


def join_rows(*parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def take_rows(rows, positions):
    return {name: column[positions] for name, column in rows.items()}


def write_rows(path, rows):
    Path(path).write_text(table(**rows), newline="")
    return str(path)


def training_settings(files, rounds=15, params=None, **data):
    return {
        "topology": {"kind": "path", "nodes": {name: {"data": files[name]} for name in files}},
        "problem": {"name": "l2-tuning", "params": params or {}},
        "data": {"name": "table", **data},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
        "report": False,
    }


def sites_with(**rows_by_site):
    """The least that an evaluation needs: a topology whose nodes have a test file."""
    nodes = {
        name: {"data": {"test": write_rows(f"{name}-test.csv", rows)}}
        for name, rows in rows_by_site.items()
    }
    return {"topology": {"kind": "path", "nodes": nodes}}
