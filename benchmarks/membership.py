"""These benchmarks run sites that die and return, and simulated fleets with absent devices."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import dsbo
from benchmarks.harness import in_process, show, started, wait_for_round
from dsbo_node.run_directory.layout import RESULT, RunFolder

AFTER = 5  # seconds
KILLED = ("node-0", "node-5")
ROUNDS = {"dsgda-local": 600, "dsgda-fast": 3000}


def _on_mnist(method: str) -> dict:
    return {
        "topology": {"kind": "random-regular", "nodes": 8, "degree": 4},
        "data.partition": "dirichlet",
        "algorithm": {"name": method, "rounds": ROUNDS[method]},
        "eval_every": ROUNDS[method] // 20,
        # By the clock, a quick machine might have none yet, and the six would start afresh.
        "checkpoint_every": ROUNDS[method] // 20,
    }


def _finished(process: subprocess.Popen, out: RunFolder) -> tuple[dict, bytes]:
    if process.wait():
        sys.exit("the run failed")
    return json.loads(out.summary.read_text()), (out.path / RESULT).read_bytes()


def _undisturbed(settings: dict) -> tuple[dict, bytes]:
    with started("mnist-local.yaml", settings) as running:
        return _finished(*running)


def _disturbed(settings: dict, returns: bool) -> tuple[dict, bytes, float]:
    """Two nodes die a fifth of the way through. It also gives how long the others stood still."""
    rounds = settings["algorithm"]["rounds"]
    more = {"absence": {"after": f"{AFTER}s"}, "max_restarts": 0}
    with started("mnist-local.yaml", settings | more) as (process, out):
        wait_for_round(process, out, rounds // 5, 0.05)
        for name in KILLED:
            psutil.Process(json.loads(out.node(name).card.read_text())["pid"]).kill()
        began = time.perf_counter()
        while "event=view" not in out.node("node-1").log.read_text() and process.poll() is None:
            time.sleep(0.05)
        pause, nodes = time.perf_counter() - began, []
        if returns:
            wait_for_round(process, out, 2 * rounds // 5, 0.05)  # they take a while to load
            command = [sys.executable, "-m", "launcher", "node", out.settings, "--out", out.path]
            nodes = [
                subprocess.Popen([*command, "--name", name], stdout=subprocess.DEVNULL)
                for name in KILLED
            ]
        try:
            return *_finished(process, out), pause
        finally:
            for node in nodes:
                node.kill()


def sites() -> None:
    for method in ROUNDS:
        settings = _on_mnist(method)
        six = {"topology.views": [{"from": 1, "left": KILLED}]}
        for returns, reference, goal in ((False, six, "0.5"), (True, {}, "0.3")):
            summary, result, pause = _disturbed(settings, returns)
            theirs = _undisturbed(settings | reference)[0]["metrics"]["test_accuracy"]
            ours, what = summary["metrics"]["test_accuracy"], "return" if returns else "stay dead"
            show(f"{method}, two {what}: views", json.dumps(summary["views"]))
            show("  seconds until the rest go on", f"{pause:.1f}", f"{AFTER + 5}")
            show("  accuracy; the other run's", f"{ours:.2%}; {theirs:.2%}", f"{goal} points")
            replayed = _undisturbed(settings | {"topology.views": summary["views"]})[1]
            show("  a replay has the same bytes", str(replayed == result), "True")


def _simulated(data: dict, algorithm: dict, topology: dict, **more: object) -> dsbo.Result:
    settings = {
        "topology": {"kind": "random-regular", "nodes": 1000, "degree": 4} | topology,
        "problem": {"name": "l2-tuning"},
        "data": data,
        "algorithm": {"batch_size": 32} | algorithm,
    }
    return in_process(settings | more, {})


SYNTHETIC = {"name": "synthetic", "features": 100, "rows": 100}
MNIST = {"name": "mnist", "partition": "dirichlet"}


def away() -> None:
    """Each device is away for 30% of a cycle, at its own time. A run lasts several cycles."""
    for data, name, rounds, cycle in (
        (SYNTHETIC, "dsgda-local", 100, "10s"),
        (SYNTHETIC, "dsgda-fast", 500, "30s"),
        (MNIST, "dsgda-local", 100, "20s"),
    ):
        cycling = {"available": {"share": "70%", "cycle": cycle}}
        whole, partial = (
            _simulated(
                data,
                {"name": name, "rounds": rounds},
                {"devices": {"preset": "phone"} | more, "links": "wifi"},
                eval_every=rounds // 5,
            )
            for more in ({}, cycling)
        )
        members = np.mean([line["members"] for line in partial.metrics])
        times = (f"{each.summary['simulated_seconds']:.0f} s" for each in (whole, partial))
        show(f"{name} on {data['name']}: members; time", f"{members:.0f}; {', '.join(times)}")
        ours, theirs = (_own_accuracies(each.path) for each in (partial, whole))
        there = [ours[name] for name in partial.summary["members"]]
        same = [theirs[name] for name in partial.summary["members"]]
        show(
            "  the members' own accuracy; in the full fleet",
            f"{np.mean(there):.2%}; {np.mean(same):.2%}",
            "1 point",
        )
        show(
            "  with the absent ones too",
            f"{np.mean([*ours.values()]):.2%}; {np.mean([*theirs.values()]):.2%}",
        )


def _own_accuracies(folder: Path) -> dict[str, float]:
    import pyarrow.csv

    rows = pyarrow.csv.read_csv(RunFolder(folder).devices).to_pylist()
    return {row["node"]: row["own_accuracy"] for row in rows if row["own_accuracy"] is not None}


PARTS = {
    "sites": sites,
    "away": away,
}
