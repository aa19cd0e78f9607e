"""Sites whose tables have numbers and a category, in ranges that do not depend on the draw."""

from pathlib import Path

import numpy as np

from tests.support.files import table


def draw_rows(count, seed):
    random = np.random.default_rng(seed)
    age, dose = random.uniform(20, 90, count).round(1), random.uniform(1, 9, count).round(2)
    ward = random.choice(["east", "west"], count)
    log_odds = (age - 55) / 15 + 2 * np.sin(dose) + (ward == "east")
    state = np.where(log_odds + random.logistic(size=count) > 0, "ill", "well")
    return {"age": age, "dose": dose, "ward": ward, "state": state}


def write_rows(name, rows, chosen=slice(None)):
    Path(name).write_text(table(**{key: each[chosen] for key, each in rows.items()}), newline="")
    return name


def secure_sites(sizes=(300, 200, 250), rounds=8, model="linear", **settings):
    nodes = {
        name: {"data": {"train": write_rows(f"{name}.csv", draw_rows(size, seed))}}
        for seed, (name, size) in enumerate(zip("abcde", sizes, strict=False))
    }
    return {
        "topology": {"kind": "complete", "nodes": nodes},
        "problem": {"name": "l2-tuning", "params": {"model": model}},
        "data": {"name": "table", "target": "state", "levels": {"state": ["well", "ill"]}},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
        "secure_aggregation": True,
        "report": False,
        **settings,
    }
