"""What the runtime itself costs."""

from statistics import median

from benchmarks.harness import mpi, run, show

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
