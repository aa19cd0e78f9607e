"""How soon automatic settings reach an answer. Every figure is the median over three seeds."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.harness import SEEDS, first_at, flower, mpi, run, show

TARGET = 0.915
STOP_AT_TARGET = {"metric": "test_accuracy", "target": TARGET}


def _ours(config: str, every: int, split: str, seed: int) -> list[dict]:
    return run(
        config, {"seed": seed, "data.partition": split, "eval_every": every, "stop": STOP_AT_TARGET}
    )


def _script(*flags: object) -> Callable[[str, int], list[dict]]:
    return lambda *_: mpi(*flags, "--every", 10)


def time_to_target() -> None:
    """Over gRPC, with the choice of steps included, taking turns with the peers."""
    ours = {
        "dsgda-local": (partial(_ours, "mnist-local.yaml", 1), ""),
        "dsgda-fast": (partial(_ours, "mnist-fast.yaml", 10), ""),
    }
    peers = {
        "iid": {
            "MPI dsgda-gt": (_script("--eta", 0.2, "--rounds", 1600), "at least 25"),
            "MPI d-soba": (
                _script("--method", "d-soba", "--eta", 1, "--rounds", 400),
                "at least 2",
            ),
            "Flower's FedAvg": (lambda *_: flower("--rounds", 8), "at least 2"),
        },
        "by-label": {
            "MPI dsgda-gt": (_script("--eta", 0.1, "--skew", "--rounds", 2200), "at least 10")
        },
    }
    for split, others in peers.items():
        contenders = ours | others
        found: dict[str, list[dict]] = {name: [] for name in contenders}
        for seed in SEEDS:
            for name, (contender, _) in contenders.items():
                found[name].append(first_at(contender(split, seed), TARGET))
        rounds, seconds = (
            {name: median(line[key] for line in lines) for name, lines in found.items()}
            for key in ("round", "seconds")
        )
        for name, (_, goal) in contenders.items():
            ratio = seconds[name] / seconds["dsgda-local"]
            figure = (
                f"{rounds[name]} rounds, {seconds[name]:.2f} s: {ratio:.2f} times dsgda-local's"
            )
            show(f"MNIST {split} to 91.5%: {name}", figure, goal)


def whole_commands() -> None:
    """Both sides run from the command to the target, and ours also writes its reports."""
    flower_rounds = first_at(flower("--rounds", 8), TARGET)["round"]
    settings = {"eval_every": 1, "stop": STOP_AT_TARGET, "report": True}
    pairs = []
    for seed in (*SEEDS, *SEEDS):
        began = time.perf_counter()
        flower("--rounds", flower_rounds)
        between = time.perf_counter()
        run("mnist-local.yaml", settings | {"seed": seed})
        pairs.append((between - began, time.perf_counter() - between))
    theirs, ours = map(median, zip(*pairs, strict=True))
    figure = f"{theirs:.2f} s, {ours:.2f} s: {median(a / b for a, b in pairs):.2f}"
    show("MNIST to 91.5% as a whole command: Flower, dsbo", figure, "at least 2")
