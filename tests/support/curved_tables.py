"""Made-up tables whose target has a curve, a pair and a shift at each site."""

from pathlib import Path

import numpy as np

from tests.support.files import table


def write_site(name, rows, seed, classes=2, shift=0.0, **more):
    """Write NAME.csv, whose score is a² + 2 a b + (kind is x) + `shift`."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows)).round(3)
    kind = random.choice(list("xyz"), rows)
    score = a**2 - 1 + 2 * a * b + (kind == "x") + shift
    if classes:
        y = np.digitize(score + random.logistic(size=rows) / 2, np.arange(classes - 1))
    else:
        y = (score + 0.3 * random.normal(size=rows)).round(4)
    Path(f"{name}.csv").write_text(table(a=a, b=b, kind=kind, y=y, **more), newline="")
    return f"{name}.csv"


def curved_sites(names="ab", rows=500, classes=2, rounds=10, **params):
    """Return a short run, in which each site's scores lie 1 above those of the one before it."""
    nodes = {
        name: {"data": write_site(name, rows, seed, classes, shift=seed - 0.5)}
        for seed, name in enumerate(names)
    }
    task = "classification" if classes else "regression"
    return {
        "topology": {"kind": "complete", "nodes": nodes},
        "problem": {
            "name": "l2-tuning",
            "params": {"model": "auto", "site_effects": True} | params,
        },
        "data": {"name": "table", "task": task, "holdout_fraction": 0.25},
        "algorithm": {"name": "dsgda-local", "rounds": rounds, "local_steps": 4},
        "report": False,
    }
