"""A run.json gives back the settings that it was written from."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dsbo_node.planning.plan import Plan


def images(**data):
    return {
        "topology": {"kind": "path", "nodes": {"a": {"data": "a"}}},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "images", "size": 2, **data},
        "algorithm": {"name": "dsgda-fast", "rounds": 2},
    }


@pytest.mark.parametrize("key", ["id", "image", "format", "holdout_fraction"])
def test_an_explicit_null_is_stored(key):
    plan = Plan.read(images(**{key: None}))
    stored = json.loads(json.dumps(plan.to_json()))
    assert Plan.from_json(stored).run == plan.run
    assert (key in stored["run"]["data"]) == (key != "holdout_fraction")  # whose default is null


@pytest.mark.parametrize("stores_nulls", [True, False])
def test_a_run_with_an_explicit_null_resumes(run, stores_nulls):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(40, 2, 2))):
        Path(f"a/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(f"a/{number % 2}/{number}.png")
    run(images(id=None), out="out")
    if not stores_nulls:  # as earlier releases did not
        stored = json.loads(Path("out/run.json").read_text())
        stored["run"]["data"].pop("id", None)
        Path("out/run.json").write_text(json.dumps(stored | {"format": 1}))
    resumed = run(images(id=None), out="out", resume=True, overrides={"algorithm.rounds": 3})
    assert resumed.summary["rounds"] == 3
