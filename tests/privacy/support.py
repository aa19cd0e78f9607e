import json
from pathlib import Path

import numpy as np

from tests.support.builders import PROBLEMS, sites, small

BUDGET = {"epsilon": 4, "delta": 1e-5}


def own(name, **params):
    return {"name": f"{PROBLEMS / 'private.py'}:{name}", "params": params}


def private(nodes=3, rounds=6, method="dsgda-local", **settings):
    usual = {
        "data": {"name": "synthetic", "features": 8, "rows": 512},
        "algorithm": {"name": method, "rounds": rounds, "batch_size": 64},
        "privacy": BUDGET,
    }
    return small(nodes) | usual | settings


def table(seed, rows=1500, flipped=False):
    """The year is far from zero for its spread, and the load is mostly zero."""
    random = np.random.default_rng(seed)
    year, hall = random.normal(2000, 8, rows), random.integers(3, size=rows)
    load = random.exponential(5000, rows) * (random.random(rows) < 0.4)
    is_worn = (2000 - year) / 3 + hall - 1 + load / 5000 + random.logistic(size=rows) > 0
    lines = (
        f"{n},{year[n]:.1f},{load[n]:.0f},{['east', 'middle', 'west'][hall[n]]},"
        f"{'worn' if is_worn[n] != (flipped and n % 5 > 0) else 'fine'},{int(n % 5 == 0)}"
        for n in range(rows)
    )
    return "\n".join(["pump,year,load,hall,state,checked", *lines, ""])


def private_sites(contents, rounds=3, **data):
    algorithm = {"name": "dsgda-local", "rounds": rounds}
    if data.get("task") != "regression":
        data["levels"] = {"state": ["fine", "worn"]} | data.get("levels", {})
    return sites(contents, trusted="checked", **data) | {"algorithm": algorithm, "privacy": BUDGET}


def statement(folder, site):
    return json.loads(Path(folder, "nodes", site, "private", "privacy.json").read_text())


def exact_scores(folder, site):
    return json.loads(Path(folder, "nodes", site, "private", "scores.json").read_text())
