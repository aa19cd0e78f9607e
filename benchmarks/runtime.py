"""What the runtime itself costs."""

import subprocess
import sys
import time
from statistics import median

import psutil

from benchmarks.harness import mpi, run, show, started, wait_for_round

REPEATS = 5


def round_time() -> None:
    """The three take turns, so that all meet the same noise."""
    rounds, trials = 600, []
    for _ in range(REPEATS):
        plain, floor = (
            mpi("--rounds", rounds, script=s) for s in ("mpi_mnist.py", "grpc_floor.py")
        )
        ours = run("paper-mnist.yaml", {"algorithm.rounds": rounds})
        trials.append([lines[-1]["seconds"] / rounds * 1000 for lines in (ours, floor, plain)])
    times = (f"{median(column):.2f} ms" for column in zip(*trials, strict=True))
    show("MNIST round: dsbo, bare gRPC, MPI", ", ".join(times))
    for position, name, goal in ((1, "bare gRPC", "at most 1.15"), (2, "MPI", "")):
        ratios = sorted(trial[0] / trial[position] for trial in trials)
        show(f"  over {name}", f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", goal)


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
