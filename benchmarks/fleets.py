"""These benchmarks time the simulator, and compare its clock with that of slowed nodes."""

import time
from pathlib import Path

import psutil

from benchmarks.harness import SIM, run, show, started

PROFILES = {
    "latency": {"devices": "laptop", "links": "wan"},
    "uplink": {"devices": "phone", "links": "wifi"},
    "mixed": {
        "devices": [{"preset": "single-board"}, {"preset": "laptop"}],
        "links": [{"preset": "cellular", "loss": 0.1}, {"preset": "lan"}],
    },
}


def _fleet(nodes: int, rounds: int, kind: str = "") -> dict:
    problem = f"{Path(__file__).with_name('problems.py')}:{kind}" if kind else "l2-tuning"
    return {
        "topology": {"kind": "random-regular", "nodes": nodes},
        "problem.name": problem,
        "data.rows": 100,
        "algorithm.rounds": rounds,
        "eval_every": rounds,
    }


def _per_round(settings: dict) -> tuple[float, float]:
    """Seconds, and the peak memory in GiB."""
    peak = 0
    with started("paper-synthetic.yaml", settings, *SIM) as (process, folder):
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
        last = folder.read_metrics()[-1]
    return last["seconds"] / last["round"], peak / 2**30


def scale() -> None:
    looped, mapped, closed = (
        _per_round(_fleet(1000, rounds, kind))[0]
        for kind, rounds in (("Looped", 5), ("ByAutograd", 50), ("", 200))
    )
    show(
        "1,000 agents, a loop over: vmap, closed form",
        f"{looped / mapped:.1f}, {looped / closed:.1f}",
        "at least 10",
    )
    seconds, peak = _per_round(_fleet(10_000, 40))
    show(
        "10,000 agents: cost over 1,000, peak memory",
        f"{seconds / closed:.1f}, {peak:.2f} GiB",
        "12, 4 GiB",
    )


def prediction() -> None:
    for name, profile in PROFILES.items():
        topology = {"kind": "ring", "nodes": 8, **profile}
        settings = {"topology": topology, "algorithm.rounds": 100}
        real = run("mnist-fast.yaml", settings)[-1]["seconds"]
        predicted = run("mnist-fast.yaml", settings, *SIM)[-1]["simulated_seconds"]
        figure = f"{predicted:.1f} s, {real:.1f} s: {predicted / real - 1:+.1%}"
        show(f"Profile '{name}': predicted, real", figure, "within 15%")
