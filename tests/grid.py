"""Automatic settings over graphs, scales and splits. `python -m tests.grid [METHOD]` runs them."""

import itertools
import sys
import tempfile

import dsbo

CASES = list(
    itertools.product(
        ["dsgda-fast", "dsgda-gt", "dsgda-local"],
        ["ring", "star", "path", "complete"],
        [2, 8, 32],
        [0.01, 1, 100],
        ["iid", "by-label", "dirichlet"],
    )
)
ROUNDS = {"dsgda-fast": 600, "dsgda-gt": 600, "dsgda-local": 200}
MOST_DISAGREEMENT = 0.05  # between neighbours' models, as a share of the model's norm
MOST_ACCURACY_GAP = 0.02  # between the mean model and the agents' own


def measure(case, seed):
    """The worst and the final validation loss over the first, the disagreement and the gap."""
    algorithm, kind, nodes, scale, partition = case
    settings = {
        "topology": {"kind": kind, "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "synthetic", "features": 30, "rows": 300},
        "algorithm": {"name": algorithm, "rounds": ROUNDS[algorithm]},
        "eval_every": ROUNDS[algorithm] // 12,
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


def main(names, seeds=(0, 1, 2)):
    cases = [case for case in CASES if case[0] in (names or ROUNDS)]
    figures, missed = [], 0
    for case in cases:
        runs = [measure(case, seed) for seed in seeds]  # a divergence raises
        figures.append([max(column) for column in zip(*runs, strict=True)])
        if not holds(*figures[-1]):
            missed += 1
            print("missed:", case, *(f"{value:.3g}" for value in figures[-1]), flush=True)
    worst = ", ".join(f"{max(column):.3g}" for column in zip(*figures, strict=True))
    print(
        f"{len(cases) - missed} of {len(cases)} cases hold with every seed; worst figures: {worst}"
    )
    return missed


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
