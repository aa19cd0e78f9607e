"""Stores run directories as one commit writes them, for `test_stored_runs.py`.

    python tests/compatibility/store.py COMMIT [NAME...]

Each NAME is a run file in `inputs/`, and all are run if none is given. The run goes to
`stored/COMMIT/NAME/`, and that commit's predictions to `stored/COMMIT/NAME.csv`. A name that ends
in `-on-nodes` runs on real nodes, and one that starts with `private-` is stopped part-way.
Stored runs depend on the inputs, so add new inputs and never edit one.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
INPUTS, STORED = HERE / "inputs", HERE / "stored"
WORKSPACE = Path("/tmp/dsbo-stored-runs")  # a run records the absolute paths of its files
LEFT_OUT = shutil.ignore_patterns(".lock", "token", "node.log", "report.html", "figures")

RUN_AND_STOP = """
import contextlib, sys, dsbo

def stop_at_round_10(metrics):
    if metrics["round"] >= 10:
        raise InterruptedError

with contextlib.suppress(InterruptedError):
    file, backend, out = sys.argv[1:]
    dsbo.run(file, backend=backend, out=out, callback=stop_at_round_10)
"""


def backend_of(name):
    return "local" if name.endswith("-on-nodes") else "sim"


def model_folder(name):
    """Where the model of the run `name` is. A personal head makes it one node's."""
    return f"{name}/nodes/node-1" if name == "personal-head" else name


def new_rows(name):
    """The input on which the run `name` predicts."""
    run_file = (INPUTS / f"{name}.yaml").read_text()
    return "new.npz" if "synthetic" in run_file else "new.svm" if ".svm" in run_file else "new.csv"


def store(commit, names):
    code, work = WORKSPACE / "code", WORKSPACE / "project"
    code.mkdir()
    shutil.copytree(INPUTS, work)
    archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
    subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    environment = os.environ | {"PYTHONPATH": str(code), "XDG_STATE_HOME": str(WORKSPACE)}

    def python(*arguments):
        subprocess.run([sys.executable, "-P", *arguments], cwd=work, env=environment, check=True)

    def dsbo(*arguments):
        python("-m", "launcher", *arguments)

    for name in names:
        file, backend, target = f"{name}.yaml", backend_of(name), STORED / commit / name
        if name == "comparison":
            dsbo("compare", file, "--out", name)
        elif name.startswith("private-"):
            python("-c", RUN_AND_STOP, file, backend, name)
        else:
            dsbo("run", file, "--backend", backend, "--out", name, "--set", "report=false")
        shutil.copytree(work / name, target, ignore=LEFT_OUT)
        for card in target.glob("nodes/*/node.json"):
            # Neighbours would dial this port, which may be another program's when a test runs.
            card.write_text(json.dumps(json.loads(card.read_text()) | {"address": None}))
        if name != "comparison":
            dsbo("predict", model_folder(name), new_rows(name), "--out", f"{target}.csv")


if __name__ == "__main__":
    commit, *names = sys.argv[1:]
    WORKSPACE.mkdir()
    try:
        store(commit, names or sorted(file.stem for file in INPUTS.glob("*.yaml")))
    finally:
        shutil.rmtree(WORKSPACE)
