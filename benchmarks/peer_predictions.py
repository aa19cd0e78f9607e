"""This module runs the peers on a split, and caches their predictions but never their times.

The cache is $DSBO_BENCH_CACHE, or else `dsbo/benchmarks` in the user's cache. An entry's name is a
digest of the peer's rows, script and arguments. Delete the folder after upgrading a peer.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from scipy.special import expit

from benchmarks.harness import PEERS
from benchmarks.table_splits import Split

CACHE = Path(os.environ.get("DSBO_BENCH_CACHE") or pooch.os_cache("dsbo") / "benchmarks")
TABLE_PEERS = Path(__file__).with_name("table_peers.py")
XGBOOST = Path(__file__).with_name("xgboost_sites.py")


def predict_pooled(split: Split, model: str) -> np.ndarray:
    """Return the test rows' predictions by a model of all sites' rows."""
    return _predict_cached(TABLE_PEERS, [model], _number_levels(split, slice(None)), split)


def predict_alone(split: Split, model: str) -> np.ndarray:
    """Return the test rows' predictions, each by a model of its own site's rows."""
    predictions = np.empty(len(split.test_sites))
    for site in range(len(split.site_names)):
        arrays = _number_levels(split, split.sites == site)
        predictions[split.test_sites == site] = _predict_cached(TABLE_PEERS, [model], arrays, split)
    return predictions


def predict_federated_xgboost(split: Split) -> np.ndarray:
    return _predict_cached(XGBOOST, [], _encode_one_hot(split), split)


def time_federated_xgboost(split: Split, latency: float) -> tuple[np.ndarray, dict]:
    """Return the predictions of a fresh run, and its "seconds", "bytes" and "trees"."""
    arguments = ["--latency", str(latency)]
    predictions, output = _run_peer(XGBOOST, arguments, _encode_one_hot(split), split)
    return predictions, json.loads(output.splitlines()[-1])


def _number_levels(split: Split, chosen: np.ndarray | slice) -> dict[str, np.ndarray]:
    """Return the chosen rows for `table_peers.py`. A category's gaps are a level of their own."""
    features = split.features.copy()
    categories = features.select_dtypes(exclude="number").columns
    for name in categories:
        features[name], _ = pd.factorize(features[name], use_na_sentinel=False)
    x, y, is_test = features.to_numpy(float)[chosen], split.targets[chosen], split.is_test[chosen]
    is_category = features.columns.isin(categories)
    return {"x": x[~is_test], "y": y[~is_test], "x_test": x[is_test], "is_category": is_category}


def _encode_one_hot(split: Split) -> dict[str, np.ndarray]:
    x = pd.get_dummies(split.features).to_numpy(np.float32)
    return {"x": x[~split.is_test], "y": split.targets[~split.is_test], "x_test": x[split.is_test]}


def _predict_cached(script: Path, arguments: list[str], arrays: dict, split: Split) -> np.ndarray:
    digest = hashlib.sha256(script.read_bytes() + repr((arguments, split.is_regression)).encode())
    for array in arrays.values():
        digest.update(repr(array.shape).encode() + array.tobytes())
    entry = CACHE / f"{digest.hexdigest()}.npy"
    if not entry.exists():
        predictions, _ = _run_peer(script, arguments, arrays, split)
        CACHE.mkdir(parents=True, exist_ok=True)
        # Another benchmark may be reading the cache, so an entry appears only when it is whole.
        draft = entry.with_suffix(f".{os.getpid()}.npy")
        np.save(draft, predictions)
        draft.replace(entry)
    return np.load(entry)


def _run_peer(
    script: Path, arguments: list[str], arrays: dict, split: Split
) -> tuple[np.ndarray, str]:
    """Return the script's predictions, as numbers or probabilities, and what it printed."""
    if not (python := PEERS / "bin" / "python").exists():
        sys.exit(f"the peers are not in {PEERS}; `make bench` puts them there")
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.npz")
        np.savez(rows, **arrays)
        command = [python, script, rows, *arguments]
        if split.is_regression:
            command.append("--regression")
        output = subprocess.check_output(
            command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True
        )
        scores = np.load(rows.with_suffix(".scores.npy")).astype(float)
    return (scores if split.is_regression else expit(scores)), output
