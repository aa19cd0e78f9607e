"""Made-up tables of counts and of times to an event, whose true ratios are known."""

import numpy as np
import pandas as pd

# These are the logarithms of the true ratios: for a year of age, a unit of dose, and ward b.
AGE, DOSE, WARD = 0.04, -0.5, 0.6


def draw_rows(task, rows, seed, shift=0.0, bend=0.0):
    """Return a table whose `events` happened in `time`. `bend` curves the effect of the dose.

    A time to an event has a Weibull hazard, which rises, and about a third of them are censored.
    """
    random = np.random.default_rng(seed)
    age, dose = random.normal((60, 0), (10, 1), (rows, 2)).round(2).T
    ward = random.choice(["a", "b"], rows)
    log_ratios = AGE * (age - 60) + DOSE * dose + WARD * (ward == "b") + shift
    ratios = np.exp(log_ratios + bend * np.cos(2 * dose))
    if task == "counts":
        time = random.uniform(0.5, 3, rows).round(2)
        events = random.poisson(0.8 * ratios * time)
    else:
        until_event = 400 * np.sqrt(random.exponential(size=rows) / ratios)
        followed = random.uniform(50, 900, rows)
        time, events = np.ceil(np.minimum(until_event, followed)), until_event <= followed
    columns = {"age": age, "dose": dose, "ward": ward, "time": time, "events": events.astype(int)}
    return pd.DataFrame(columns)


def write_sites(task, tables, rounds=20, **params):
    """Write a training file for each table, and return a run of these sites a, b and so on."""
    for name, table in zip("abcd", tables, strict=False):
        table.to_csv(f"{name}.csv", index=False)
    nodes = {name: {"data": {"train": f"{name}.csv"}} for name in "abcd"[: len(tables)]}
    return {
        "topology": {"kind": "complete", "nodes": nodes},
        "problem": {"name": "l2-tuning", "params": params},
        "data": {"name": "table", "task": task, "target": "events", "duration": "time"},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
        "report": False,
    }


def event_sites(task, rows=400, rounds=20, **params):
    """Return a short run of two sites that are alike."""
    return write_sites(task, [draw_rows(task, rows, seed) for seed in (0, 1)], rounds, **params)


def compute_concordance(rows, risks):
    """Return Harrell's concordance from all pairs of rows, with ties counted as in lifelines."""
    times, has_event = rows["time"].to_numpy(), rows["events"].to_numpy() > 0
    is_earlier = (times[:, None] < times) | ((times[:, None] == times) & ~has_event)
    agreement = (1 + np.sign(risks[:, None] - risks)) / 2
    return agreement[is_earlier & has_event[:, None]].mean()
