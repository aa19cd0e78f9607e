"""How soon automatic settings reach an answer. Every figure is the median over three seeds."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.harness import SEEDS, SIM, first_at, flower, mpi, run, show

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


def _final(config: str, key: str, settings: dict) -> float:
    return median(run(config, settings | {"seed": seed}, *SIM)[-1][key] for seed in SEEDS)


def upper_level() -> None:
    frozen, stiff = {"algorithm.eta_x": 0}, {"problem.params.log_l2": 6}
    for label, settings in (
        ("mnist-local.yaml at its end", {}),
        ("  x frozen", frozen),
        ("  started at x = 6", stiff),
        ("  started at x = 6, x frozen", stiff | frozen),
    ):
        show(label, f"{_final('mnist-local.yaml', 'test_accuracy', settings):.2%}")
    until_target = stiff | {"eval_every": 1, "stop": STOP_AT_TARGET}
    histories = (run("mnist-local.yaml", until_target | {"seed": seed}, *SIM) for seed in SEEDS)
    rounds = median(first_at(history, TARGET)["round"] for history in histories)
    show("  started at x = 6: rounds to 91.5%", f"{rounds}", "at most 40")
    synthetic = {"data": {"name": "synthetic"}}
    tuned, still = (_final("mnist-local.yaml", "val_loss", synthetic | s) for s in ({}, frozen))
    figure = f"{tuned:.3f}, {still:.3f}: {tuned / still:.2f}"
    show("Synthetic validation loss: tuned, frozen", figure, "under 0.5")


def soba() -> None:
    """The baselines must be no weaker here than in a script of their own."""
    algorithm = {"name": "d-soba", "rounds": 600, "batch_size": 64, "eta_x": 10, "eta_y": 1}
    settings = {
        "algorithm": algorithm,
        "eval_every": 10,
        "stop": STOP_AT_TARGET,
    }
    ours = median(
        first_at(run("paper-mnist.yaml", settings | {"seed": s}, *SIM), TARGET)["round"]
        for s in SEEDS
    )
    theirs = first_at(
        mpi("--method", "d-soba", "--eta", 1, "--rounds", 600, "--every", 10), TARGET
    )["round"]
    show(
        "d-soba's rounds to 91.5%: dsbo, MPI script",
        f"{ours}, {theirs}: {ours / theirs:.2f}",
        "at most 1.3",
    )
