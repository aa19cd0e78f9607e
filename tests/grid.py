"""Automatic settings over graphs, scales and splits. `python -m tests.grid` runs every case."""

import itertools
import sys
import tempfile
from statistics import median

import dsbo

CASES = list(
    itertools.product(
        ["dsgda-fast", "dsgda-gt"],
        ["ring", "star", "path", "complete"],
        [2, 8, 32],
        [0.01, 1, 100],
        ["iid", "by-label", "dirichlet"],
    )
)
MOST_DISAGREEMENT = 0.05  # between neighbours' models, as a share of the model's norm
MOST_ACCURACY_GAP = 0.02  # between the mean model and the agents' own


def measure(case, seed):
    """The worst and the final validation loss over the first, the disagreement and the gap."""
    algorithm, kind, nodes, scale, partition = case
    settings = {
        "topology": {"kind": kind, "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "synthetic", "features": 30, "rows": 300},
        "algorithm": {"name": algorithm, "rounds": 600},
        "seed": seed,
        "report": False,
    }
    overrides = {"data.scale": scale, "data.partition": partition}
    with tempfile.TemporaryDirectory() as out:
        result = dsbo.run(settings, backend="sim", overrides=overrides, out=out, quiet=True)
        norm = float(result.model["weight"].norm())
        first, *later = result.metrics
    return (
        max(line["val_loss"] for line in later) / first["val_loss"],
        later[-1]["val_loss"] / first["val_loss"],
        later[-1]["disagreement"] / norm,
        abs(later[-1]["test_accuracy"] - later[-1]["local_test_accuracy"]),
    )


def holds(worst, final, disagreement, gap):
    return worst < 2 and final < 1 and disagreement < MOST_DISAGREEMENT and gap < MOST_ACCURACY_GAP


def main(seeds=(0, 1, 2)):
    medians, missed = [], 0
    for case in CASES:
        runs = [measure(case, seed) for seed in seeds]  # a divergence raises
        medians.append([median(column) for column in zip(*runs, strict=True)])
        if not holds(*medians[-1]):
            missed += 1
            print("missed:", case, *(f"{value:.3g}" for value in medians[-1]), flush=True)
    worst = ", ".join(f"{max(column):.3g}" for column in zip(*medians, strict=True))
    print(f"{len(CASES) - missed} of {len(CASES)} cases hold; worst figures: {worst}")
    return missed


if __name__ == "__main__":
    sys.exit(bool(main()))
