"""What the runtime itself costs."""

import subprocess
import sys
import time
from statistics import median

import psutil

from benchmarks.harness import mpi, run, show, started, wait_for_round

REPEATS = 5


def round_time() -> None:
    """The two take turns, so that both meet the same noise."""
    pairs = []
    for _ in range(REPEATS):
        theirs = mpi("--rounds", 600)[-1]["seconds"]
        pairs.append((run("paper-mnist.yaml", {"algorithm.rounds": 600})[-1]["seconds"], theirs))
    ours, theirs = (median(times) / 600 * 1000 for times in zip(*pairs, strict=True))
    ratios = sorted(a / b for a, b in pairs)
    show("MNIST round: dsbo, MPI script", f"{ours:.2f} ms, {theirs:.2f} ms")
    show("  ratio", f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", "at most 1.5")


def launch() -> None:
    ours, imports = [], []
    for _ in range(REPEATS):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch, grpc"], check=True)
        imports.append(time.perf_counter() - began)
        began = time.perf_counter()
        with started("paper-mnist.yaml", {"eval_every": 1}) as (process, folder):
            wait_for_round(process, folder, 1, pause=0.02)
            ours.append(time.perf_counter() - began)
    show(
        "Launch to round 1, importing torch and grpc",
        f"{median(ours):.2f} s, {median(imports):.2f} s",
    )
    show("  ratio", f"{median(ours) / median(imports):.2f}", "at most 4")


def memory() -> None:
    with started("paper-mnist.yaml", {"algorithm.rounds": 21_000}) as (process, folder):
        for done in (1000, 10_000, 20_000):
            wait_for_round(process, folder, done, pause=1)
            family = psutil.Process(process.pid).children(recursive=True)
            total = sum(member.memory_full_info().pss for member in family) / 2**30
            show(
                f"PSS of 8 nodes and their host at round {done:,}", f"{total:.3f} GiB", "under 1.2"
            )
