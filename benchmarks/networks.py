"""Networks under dsgda-local: their accuracy against pooled Adam, and what a large one costs."""

import json
import re
import signal
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

import psutil
import torch
from torch.nn.functional import cross_entropy

import dsbo
from benchmarks import fashion
from benchmarks.harness import SEEDS, show, started, wait_for_round
from benchmarks.problems import Deep

ROUNDS, LOCAL_STEPS, BATCH = 48, 25, 64
RATES = (0.003, 0.01, 0.03)


def _accuracy(kind: str, split: str, seed: int) -> float:
    settings = {
        "topology": {"kind": "ring", "nodes": fashion.SITES},
        "problem": {
            "name": fashion.Decayed,
            "params": {"kind": kind, "split": split, "seed": seed},
        },
        "algorithm": {"name": "dsgda-local", "rounds": ROUNDS, "batch_size": BATCH},
        "weighting": "rows",
        "eval_every": ROUNDS,
        "seed": seed,
        "report": False,
    }
    with tempfile.TemporaryDirectory() as out:
        last = dsbo.run(settings, backend="sim", out=out, quiet=True).metrics[-1]
    assert last["local_steps"] == LOCAL_STEPS
    return last["test_accuracy"]


def against_adam(kind: str) -> None:
    """Adam gets the pooled training rows, as many samples, and the best rate on validation rows."""
    torch.set_num_threads(1)
    steps, batch = ROUNDS * LOCAL_STEPS, BATCH * fashion.SITES
    adam = median(
        max(fashion.pooled_adam(kind, seed, rate, steps, batch) for rate in RATES)[1]
        for seed in SEEDS
    )
    show(f"Fashion-MNIST, {kind}: pooled Adam", f"{adam:.2%}")
    for split, goal in (("dirichlet", 0.5), ("by-label", 2), ("one validates", 2)):
        ours = median(_accuracy(kind, split, seed) for seed in SEEDS)
        show(
            f"  dsgda-local, {split}",
            f"{ours:.2%}: {100 * (ours - adam):+.2f} points",
            f"within {goal}",
        )


def measure_node_costs(width: int, changes: dict) -> tuple[float, int]:
    """Of one of three nodes: a local step's processor seconds, and its peak bytes.

    The step is that of the second round, with its share of the exchange, an evaluation and a
    checkpoint. Processor time, because the three share two cores.
    """
    problem = {
        "name": f"{Path(__file__).with_name('problems.py')}:Deep",
        "params": {"width": width},
    }
    settings = {"topology.nodes": 3, "problem": problem, "data": None}
    settings |= {"algorithm.rounds": 3, "eval_every": 1, "checkpoint_every": 1} | changes
    with started("mnist-local.yaml", settings) as (process, folder):
        used = []
        for done in (1, 2):
            wait_for_round(process, folder, done, pause=0.005)
            node = psutil.Process(json.loads(folder.node("node-1").card.read_text())["pid"])
            used.append(sum(node.cpu_times()[:2]))
        status = Path(f"/proc/{node.pid}/status").read_text()
        process.send_signal(signal.SIGINT)  # with the harness's own signal, it ends at once
        time.sleep(0.1)
    return (used[1] - used[0]) / LOCAL_STEPS, 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def _bare_gradient(width: int) -> tuple[float, int]:
    """Seconds for one gradient of the same network in plain torch, and the model's bytes."""
    torch.set_num_threads(1)
    model, (features, labels) = Deep(width).network(), Deep.rows(128)

    def gradient() -> None:
        model.zero_grad()
        cross_entropy(model(features), labels).backward()

    seconds = median(timeit.repeat(gradient, timer=time.process_time, number=1, repeat=15))
    return seconds, sum(parameter.nbytes for parameter in model.parameters())


def large_model() -> None:
    idle = measure_node_costs(8, {})[1]
    found = []
    for width in (680, 2790):
        (step, peak), (bare, size) = measure_node_costs(width, {}), _bare_gradient(width)
        found.append((step, peak, bare))
        show(
            f"{size / 4e6:.1f} million parameters: a local step, in bare gradients",
            f"{step / bare:.1f}",
            "at most 4" if width > 1000 else "",
        )
        figure = f"{peak / size:.1f}, of which {idle / size:.1f} is Python and torch"
        show("  a node's peak, in copies of the model", figure, "at most 20")
    growth = [large / small for small, large in zip(*found, strict=True)]
    show("  growth: a step, the peak, a bare gradient", ", ".join(f"{each:.1f}" for each in growth))
