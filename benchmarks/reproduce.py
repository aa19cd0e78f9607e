"""The paper's section 5 and Table 1: `make reproduce`. docs/reproduction.md reads the output."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib import rc_context

import dsbo
from benchmarks.harness import CONFIGS, SEEDS, first_at, show
from dsbo_node.folders import RunFolder
from dsbo_node.storage import read_json
from launcher.compare.command import compare
from launcher.compare.design import read_design
from launcher.report import curves, style
from launcher.report.command import COMPARISON
from launcher.running import run_plan

FIGURES = CONFIGS.parent / "docs" / "figures"
TRIALS = Path("runs", "reproduction")


def _simulate(config: str, settings: dict) -> list[dict]:
    with tempfile.TemporaryDirectory() as out:
        overrides = settings | {"report": False}
        return dsbo.run(
            CONFIGS / config, backend="sim", overrides=overrides, out=out, quiet=True
        ).metrics


def tune() -> None:
    for name in ("synthetic", "mnist"):
        compare(CONFIGS / "reproduction" / f"{name}.yaml", TRIALS / name, None)


def figures() -> None:
    """Times each method's best candidate on eight real nodes."""
    for name in ("synthetic", "mnist"):
        design, trials = read_design(CONFIGS / "reproduction" / f"{name}.yaml")
        histories: dict[str, dict] = {scenario: {} for scenario in design.scenarios}
        for row in read_json(TRIALS / name / COMPARISON)["rows"]:
            plan = next(trial.plan for trial in trials if trial.name == row["trial"])
            with tempfile.TemporaryDirectory() as out:
                lines = run_plan(plan, "local", RunFolder(Path(out)), False, quiet=True).metrics
            histories[row["scenario"]][row["method"]] = [lines]
            last = lines[-1]
            figure = (
                f"{last['seconds']:.1f} s, g {last['train_loss']:.3f}, f {last['val_loss']:.3f}, "
            )
            show(
                f"{name} {row['scenario']} {row['method']}", figure + f"{last['test_accuracy']:.2%}"
            )
        with rc_context(style.STYLE):
            figure, rows = style.panels(2, 2, 2.6, sharex=True)
            for (scenario, own), top, bottom in zip(histories.items(), *rows, strict=True):
                curves.draw(top, own, "seconds", "train_loss")
                curves.draw(bottom, own, "seconds", "test_accuracy")
                top.set(title=f"{name}, {scenario}", ylabel="training loss")
                bottom.set(xlabel="seconds", ylabel="test accuracy")
            FIGURES.mkdir(exist_ok=True)
            curves.with_legend(figure, own).savefig(FIGURES / f"{name}.png", dpi=100)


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
