"""How soon automatic settings reach an answer. Every figure is the median over three seeds."""

from statistics import median

from benchmarks.harness import SEEDS, SIM, first_at, mpi, run, show

TARGET = 0.915


def time_to_target() -> None:
    """Over gRPC, step-size estimation included, taking turns with the baselines."""
    for split, most_rounds, peers in (
        ("iid", 120, {"dsgda-gt": ("--eta", 0.2), "d-soba": ("--method", "d-soba", "--eta", 1)}),
        ("by-label", 180, {"dsgda-gt": ("--eta", 0.1, "--skew")}),
    ):
        found: dict[str, list[dict]] = {name: [] for name in ("dsbo", *peers)}
        for seed in SEEDS:
            stop = {"metric": "test_accuracy", "target": TARGET}
            settings = {"seed": seed, "data.partition": split, "eval_every": 10, "stop": stop}
            found["dsbo"].append(first_at(run("mnist-fast.yaml", settings), TARGET))
            for name, flags in peers.items():
                rounds = 600 if name == "d-soba" else 2600
                found[name].append(first_at(mpi(*flags, "--rounds", rounds, "--every", 10), TARGET))
        rounds, seconds = (
            {name: median(line[key] for line in lines) for name, lines in found.items()}
            for key in ("round", "seconds")
        )
        ours = f"{rounds['dsbo']} rounds, {seconds['dsbo']:.2f} s"
        show(f"MNIST {split} to 91.5%: dsgda-fast", ours, f"{most_rounds} rounds")
        for name in peers:
            ratio = seconds[name] / seconds["dsbo"]
            theirs = f"{rounds[name]} rounds, {seconds[name]:.2f} s: {ratio:.1f} times ours"
            show(f"  MPI {name}", theirs, "at least 5" if name == "dsgda-gt" else "")


def _final(config: str, key: str, settings: dict) -> float:
    return median(run(config, settings | {"seed": seed}, *SIM)[-1][key] for seed in SEEDS)


def upper_level() -> None:
    frozen, stiff = {"algorithm.eta_x": 0}, {"problem.params.log_l2": 6}
    for label, settings, goal in (
        ("mnist-fast.yaml at its end", {}, "92%"),
        ("  started at x = 6", stiff, "91.3%"),
        ("  started at x = 6, x frozen", stiff | frozen, ""),
    ):
        show(label, f"{_final('mnist-fast.yaml', 'test_accuracy', settings):.2%}", goal)
    synthetic = {"data": {"name": "synthetic"}}
    tuned, still = (_final("mnist-fast.yaml", "val_loss", synthetic | s) for s in ({}, frozen))
    figure = f"{tuned:.3f}, {still:.3f}: {tuned / still:.2f}"
    show("Synthetic validation loss: tuned, frozen", figure, "under 0.5")


def soba() -> None:
    """The baselines must be no weaker here than in a script of their own."""
    algorithm = {"name": "d-soba", "rounds": 600, "batch_size": 64, "eta_x": 10, "eta_y": 1}
    settings = {
        "algorithm": algorithm,
        "eval_every": 10,
        "stop": {"metric": "test_accuracy", "target": TARGET},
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
