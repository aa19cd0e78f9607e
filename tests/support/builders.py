"""Run settings that tests start from."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.processes import free_ports
from tests.support.user_code.ridge import FIXTURE

ROOT = Path(__file__).parents[2]


PROBLEMS = ROOT / "tests" / "support" / "user_code"


STEPS = {"alpha": 20.0, "eta_x": 0.05, "eta_y": 0.001, "eta_z": 0.025}


needs_mnist = pytest.mark.skipif(
    not Path(os.environ.get("DSBO_DATA_DIR", "unset"), "mnist").is_dir(),
    reason="set DSBO_DATA_DIR to a folder that holds mnist/",
)


SITES = ROOT / "docs" / "examples" / "sites"


NORTH, SOUTH = ((SITES / f"{name}.csv").read_text() for name in ("north", "south"))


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


def quick_ridge(**algorithm):
    """For long runs, with one evaluation at the end."""
    problem = {"name": f"{PROBLEMS / 'ridge.py'}:QuickRidge"}
    return ridge(**algorithm) | {"problem": problem, "eval_every": algorithm["rounds"]}


def among_five(*edge_lists, **more):
    """A topology for `ridge`, from such as "ab bc"."""
    lists = [[list(edge) for edge in edges.split()] for edges in edge_lists]
    edges = {"sequence": lists} if len(lists) > 1 else {"edges": lists[0]}
    return {"nodes": list("abcde"), **edges, **more}


# Its in- and out-degrees differ.
LOPSIDED = among_five("ab bc cd de ea ac ad db", directed=True)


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


MASKED = {"algorithm": {"name": "dsgda-local", "rounds": 10}, "secure_aggregation": True}


FAST = {"name": "dsgda-fast", "rounds": 40, "batch_size": 16}


def network(kind="Decayed", **params):
    problem = {"name": f"{PROBLEMS / 'modules.py'}:{kind}", "params": params}
    return small(problem=problem, algorithm=FAST)


def sites(contents, suffix=".csv", rounds=10, **data):
    nodes = {}
    for name, content in zip("abcd", contents, strict=False):
        if content is not None:
            Path(name + suffix).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        nodes[name] = {"data": name + suffix}
    return {
        "topology": {"kind": "path", "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "table", "target": "state", "id": "pump", **data},
        "algorithm": {"name": "dsgda-fast", "rounds": rounds},
    }


def clinics(folder, model, rounds=20, ward="north", rows=500):
    """Two sites whose cost has a curve, a pair and a level's effect, and a steeper slope at b."""
    for site, slope in (("a", 0), ("b", 20)):
        random = np.random.default_rng(slope)
        age, weight = random.normal((50, 70), 10, (rows, 2)).T
        dose, is_in_ward = random.uniform(0, 100, rows), random.random(rows) < 0.3
        cost = 300 * np.cos(np.pi * dose / 50) + 2 * (age - 50) * (weight - 70) + 200 * is_in_ward
        cost += slope * (weight - 70) + random.normal(2000, 50, rows)
        columns = (age, weight, dose, np.where(is_in_ward, ward, "other"), cost)
        with (folder / f"{site}.csv").open("w", newline="") as file:
            header = ["age", "weight", "dose", "ward", "cost"]
            csv.writer(file).writerows([header, *zip(*columns, strict=True)])
    return {
        "topology": {"kind": "path", "nodes": {s: {"data": f"{folder / s}.csv"} for s in "ab"}},
        "problem": {"name": "l2-tuning", "params": {"model": model, "site_effects": True}},
        "data": {"name": "table", "target": "cost", "task": "regression"},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
        "report": False,
    }


def addressed(names):
    ports = free_ports(len(names))
    return {
        "kind": "path",
        "nodes": {n: {"address": f"127.0.0.1:{p}"} for n, p in zip(names, ports, strict=True)},
    }


def write(folder, settings, name="run.yaml"):
    (folder / name).write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / name


def through_hubs(names, hubs=("hub",)):
    """A topology whose sites only dial out."""
    ports = free_ports(len(hubs))
    nodes = {name: {"inbound": False} for name in names}
    for hub, port in zip(hubs, ports, strict=True):
        nodes[hub] = {"role": "hub", "address": f"127.0.0.1:{port}"}
    return {"nodes": nodes}
