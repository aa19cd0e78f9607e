"""Made-up tables whose true coefficients are known, for each task."""

import numpy as np
import pandas as pd

SLOPES = {"age": 0.04, "dose": -8.0, "weak": 0.1, "noise": 0.0}
WARDS = {"east": 0.0, "north": 0.6, "south": -0.3}  # The first is by far the commonest.
INTERCEPT = -2.5
TRUTH = SLOPES | {f"ward={ward}": effect for ward, effect in WARDS.items() if effect}
DATA_BY_TASK = {
    "classification": {},
    "regression": {"task": "regression"},
    "counts": {"task": "counts", "duration": "time"},
    "survival": {"task": "survival", "duration": "time"},
}


def compute_true_scores(rows):
    slopes = sum(slope * rows[name] for name, slope in SLOPES.items())
    return (INTERCEPT + slopes + rows["ward"].map(WARDS)).to_numpy()


def draw_rows(random, count, task="classification", visits=1, bend=None):
    """Draw rows with correlated columns. A patient's `visits` have nearly one row and one luck.

    A regression's spread is unequal, and counts vary more than Poisson's do. `bend` is a further
    function of the rows that is added to the scores.
    """
    patients = np.arange(count) // visits
    normal = random.normal(size=(count, 4))[patients] + 0.2 * random.normal(size=(count, 4))
    rows = pd.DataFrame(
        {
            "age": 60 + 12 * normal[:, 0],
            "dose": 0.05 * (0.6 * normal[:, 0] + 0.8 * normal[:, 1]),
            "weak": normal[:, 2],
            "noise": 0.5 * normal[:, 1] + normal[:, 3],
            "ward": random.choice(list(WARDS), count, p=[0.55, 0.3, 0.15])[patients],
        }
    )
    scores = compute_true_scores(rows) + (bend(rows) if bend else 0)
    if task == "classification":
        rows["y"] = (scores + random.logistic(size=count)[patients] > 0).astype(int)
    elif task == "regression":
        rows["y"] = scores + random.normal(size=count)[patients] * np.exp(normal[:, 0] / 3)
    elif task == "counts":
        rows["time"] = random.uniform(1, 4, count)
        frailties = random.gamma(2, 1 / 2, count)[patients]
        rows["y"] = random.poisson(rows["time"] * np.exp(scores) * frailties)
    else:
        times = (random.exponential(size=count)[patients] / np.exp(scores)) ** (1 / 1.3)
        ends = random.uniform(0.2, 2.5, count)
        rows["time"], rows["y"] = np.minimum(times, ends), (times <= ends).astype(int)
    return rows.assign(patient=patients) if visits > 1 else rows


def make_run(tables, task="classification", params=None, **algorithm):
    """Return a run with default settings, in which each site holds one of the tables."""
    data = {"name": "table", "target": "y"} | DATA_BY_TASK[task]
    if "patient" in tables[0]:
        data["group"] = "patient"
    nodes = {f"site-{number}": {"data": table} for number, table in enumerate(tables)}
    return {
        "topology": {"kind": "path", "nodes": nodes},
        "problem": {"name": "l2-tuning", "params": params or {}},
        "data": data,
        "algorithm": {"name": "dsgda-local", **algorithm},
    }
