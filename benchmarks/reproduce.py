"""The paper's section 5 and Table 1: `make reproduce`."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import mean, median, stdev

import numpy as np
from matplotlib import rc_context

from benchmarks.harness import CONFIGS, SEEDS, first_at, in_process, show
from dsbo_node.files.durable_storage import read_json
from launcher.compare.trial_planning import plan_comparison
from launcher.report.comparison_file import COMPARISON_FILE
from launcher.report.figures.metric_curves import add_legend, draw_curves
from launcher.report.figures.style import REPORT_STYLE, create_subplots

FIGURES = CONFIGS.parent / "docs" / "figures"
TRIALS = Path("runs", "reproduction")
EXPERIMENTS = ("synthetic", "mnist")
EVALUATIONS = 25
SCORES = {"seconds": ".1f", "train_loss": ".3f", "val_loss": ".3f"} | dict.fromkeys(
    ("test_accuracy", "local_test_accuracy"), ".2%"
)


def _simulate(config: str, settings: dict) -> list[dict]:
    return in_process(CONFIGS / config, settings).metrics


def tune() -> None:
    """With a shard for each core. Finished trials are kept."""
    cores = os.cpu_count() or 1
    for name in EXPERIMENTS:
        file = CONFIGS / "reproduction" / f"{name}.yaml"
        command = [sys.executable, "-m", "launcher", "compare", file, "--out", TRIALS / name]
        shards = [
            subprocess.Popen([*command, "--shard", f"{shard + 1}/{cores}"])
            for shard in range(cores)
        ]
        if max(abs(shard.wait()) for shard in shards):
            sys.exit(f"dsbo compare {file} failed")


def _winners(name: str) -> dict[str, dict[str, dict]]:
    """Each method's best `algorithm` section, by scenario."""
    trials = plan_comparison(CONFIGS / "reproduction" / f"{name}.yaml")[1]
    plans = {trial.name: trial.plan for trial in trials}
    winners: dict[str, dict[str, dict]] = {}
    for row in read_json(TRIALS / name / COMPARISON_FILE)["rows"]:
        if row["edge"] or row["status"] != "finished":
            sys.exit(f"{name}, {row['method']}: widen its grid; {row['edge'] or row['status']}")
        algorithm = plans[row["trial"]].run.algorithm.model_dump(exclude_none=True)
        winners.setdefault(row["scenario"], {})[row["method"]] = algorithm
    for own in winners.values():
        own["d-soba, diffusion, differences"] = own["d-soba, exact diffusion"] | {
            "products": "finite-differences"
        }
    return winners


def _on_nodes(name: str, scenario: str, methods: dict[str, dict]) -> dict[str, list[list[dict]]]:
    """Methods take turns within a seed, so that a slow spell of the machine hits all alike."""
    changes = plan_comparison(CONFIGS / "reproduction" / f"{name}.yaml")[0].scenarios[scenario]
    histories: dict[str, list[list[dict]]] = {label: [] for label in methods}
    for seed in SEEDS:
        for label, algorithm in methods.items():
            every = algorithm["rounds"] // EVALUATIONS
            settings = changes | {"algorithm": algorithm, "seed": seed, "eval_every": every}
            result = in_process(CONFIGS / f"paper-{name}.yaml", settings, "local")
            histories[label].append(result.metrics)
    for label, seeds in histories.items():
        ends = {score: [lines[-1][score] for lines in seeds] for score in SCORES}
        spelt = (f"{s} {mean(ends[s]):{f}} ± {stdev(ends[s]):{f}}" for s, f in SCORES.items())
        show(f"{name}, {scenario}, {label}", ", ".join(spelt))
    return histories


def figures() -> None:
    """Runs each method's best candidate on eight real nodes."""
    for name in EXPERIMENTS:
        histories = {
            scenario: _on_nodes(name, scenario, methods)
            for scenario, methods in _winners(name).items()
        }
        with rc_context(REPORT_STYLE):
            figure, rows = create_subplots(2, 2, 2.6, sharex=True)
            for (scenario, own), top, bottom in zip(histories.items(), *rows, strict=True):
                draw_curves(top, own, "seconds", "train_loss")
                draw_curves(bottom, own, "seconds", "test_accuracy")
                top.set(title=f"{name}, {scenario}", ylabel="training loss")
                bottom.set(xlabel="seconds", ylabel="test accuracy")
            FIGURES.mkdir(exist_ok=True)
            add_legend(figure, own)
            figure.savefig(FIGURES / f"{name}.png", dpi=100)


def speed_up() -> None:
    """With 2 rows a batch noise dominates, which is where the theorem promises a speed-up."""
    for agents in (1, 2, 4, 8, 16):
        base = {
            "topology": {"kind": "complete", "nodes": agents},
            "data": {"name": "mnist", "train_rows": 20_000, "val_rows": 2000},
            "eval_every": 400 // agents,
            "stop": {"metric": "val_accuracy", "target": 0.9},
        }
        best = []
        for step in 0.01 * agents * np.array([1, 2.5]):
            algorithm = {
                "name": "dsgda-gt",
                "rounds": 12_000 // agents,
                "batch_size": 2,
                "eta_x": 1,
                "eta_z": float(step),
            }
            runs = (
                _simulate("paper-mnist.yaml", base | {"algorithm": algorithm, "seed": seed})
                for seed in SEEDS
            )
            best.append(median(first_at(lines, 0.9, "val_accuracy")["round"] for lines in runs))
        show(f"dsgda-gt, {agents} agents: rounds to 90% on validation", f"{min(best)}")


def dimensions() -> None:
    sizes, steps = (50, 100, 200, 400), {"eta_x": 0.01, "eta_y": 1e-4}
    for name in ("dsgda-gt", "d-soba", "ma-dsbo", "dsbo-jhip", "gbdsbo"):
        extra = {"curvature": 1000, "terms": 3} if name == "gbdsbo" else {}
        rounds = 2 if name in ("dsbo-jhip", "gbdsbo") else 200
        costs = []
        for size in sizes:
            algorithm = {"name": name, "rounds": rounds, "batch_size": 64, **steps, **extra}
            settings = {"algorithm": algorithm, "data.features": size, "eval_every": rounds}
            first, last = _simulate("paper-synthetic.yaml", settings)
            costs.append([(last[key] - first[key]) / rounds for key in ("bytes_sent", "seconds")])
        (bytes_power, time_power), (sent, seconds) = (
            np.polyfit(np.log(sizes), np.log(costs), 1)[0],
            costs[-1],
        )
        figure = (
            f"{sent / 1e6:.3g} MB, {seconds * 1000:.3g} ms; d^{bytes_power:.1f}, d^{time_power:.1f}"
        )
        show(f"{name}: a round at d = 400; growth of bytes, time", figure)


def oracles() -> None:
    for kind in ("gradient", "first-order", "second-order"):
        seconds, peak = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.oracles", kind]
        ).split()
        show(
            f"CNN, {kind} oracle: time, extra memory",
            f"{float(seconds) * 1000:.0f} ms, {int(peak) / 1024:.0f} MiB",
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("tune", "figures", "speed_up", "dimensions", "oracles"):
        globals()[part]()
