import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import yaml
from safetensors.torch import load_file

from tests.problems.ridge import FIXTURE

ROOT = Path(__file__).parents[1]
PROBLEMS = ROOT / "tests" / "problems"
DSBO = [sys.executable, "-m", "launcher"]
STEPS = {"alpha": 20.0, "eta_x": 0.05, "eta_y": 0.001, "eta_z": 0.025}

needs_mnist = pytest.mark.skipif(
    not Path(os.environ.get("DSBO_DATA_DIR", "unset"), "mnist").is_dir(),
    reason="set DSBO_DATA_DIR to a folder that holds mnist/",
)


def ridge(**algorithm):
    """The fixture's problem and graph, full batch in float64."""
    return {
        "topology": {
            "nodes": list("abcde"),
            "edges": [["abcde"[i] for i in e] for e in FIXTURE["edges"]],
        },
        "problem": {"name": f"{PROBLEMS / 'ridge.py'}:Ridge"},
        "algorithm": {"name": "dsgda-gt", "batch_size": "full", **algorithm},
        "dtype": "float64",
    }


def small(nodes=3, rounds=60, **settings):
    """A quick run with minibatches."""
    return {
        "topology": {"kind": "ring", "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "synthetic", "features": 8, "rows": 50},
        "algorithm": {"name": "dsgda-gt", "rounds": rounds, "batch_size": 8, **STEPS},
        "eval_every": 20,
        "report": False,
        **settings,
    }


def awkward(nodes=3, rounds=20, kind="Mean", **params):
    problem = {"name": f"{PROBLEMS / 'awkward.py'}:{kind}", "params": params}
    return small(nodes, rounds, problem=problem, data=None)


def write(folder, settings, name="run.yaml"):
    (folder / name).write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / name


def cli(*arguments, **options):
    return subprocess.run([*DSBO, *map(str, arguments)], capture_output=True, text=True, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found


def metrics_of(out):
    path = Path(out, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_for_round(out, done):
    wait_until(lambda: any(line["round"] >= done for line in metrics_of(out)))


def summary_of(out):
    return json.loads(Path(out, "summary.json").read_text())


def card(out, name):
    return json.loads(Path(out, "nodes", name, "node.json").read_text())


def pids(out):
    return [json.loads(path.read_text())["pid"] for path in Path(out).glob("nodes/*/node.json")]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def result_bytes(out):
    return Path(out, "result.safetensors").read_bytes()


def final_state(out, done, names=None):
    """The algorithm's tensors with an agent axis, from the nodes' or the simulator's checkpoint."""
    folders = [Path(out, "nodes", name) for name in names] if names else [Path(out)]
    files = [load_file(f / "private" / f"checkpoint-{done}.safetensors") for f in folders]
    return {
        key.removeprefix("state."): torch.cat([file[key] for file in files])
        for key in files[0]
        if key.startswith("state.") and files[0][key].dim()
    }


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def true_hypergradient(x):
    """Of the ridge fixture, by the implicit function theorem in NumPy."""

    def moments(split):
        pairs = [tuple(map(np.array, agent[split])) for agent in FIXTURE["agents"]]
        return (
            np.mean([a.T @ v / len(a) for a, v in rows], axis=0)
            for rows in ([(a, a) for a, _ in pairs], pairs)
        )

    (gram, pull), (val_gram, val_pull) = moments("train"), moments("val")
    hessian = gram + np.diag(np.exp(x))
    y = np.linalg.solve(hessian, pull)
    return 0.01 * x - np.exp(x) * y * np.linalg.solve(hessian, val_gram @ y - val_pull)
