"""Does tuning pay? Each problem against a frozen x and against pooled tools, on test rows.

dsbo runs `dsgda-local` in the simulator, with defaults only. Figures are means over three seeds.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import real_tables
from benchmarks.harness import LABEL_PEERS, SEEDS
from benchmarks.noisy_labels import NOISES, ROWS, SITES, write
from benchmarks.real_tables import Job, Table, data_folder
from dsbo_node.config.data import BenchmarkImageData
from dsbo_node.data.mnist import image_folder

FROZEN = {"algorithm.eta_x": 0}
MLP = {"problem.params.model": "mlp"}


def _header(title: str, *columns: str) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}", flush=True)


def _row(label: str, by_seed: list) -> None:
    cells = ("" if np.isnan(mean) else f"{mean:.4f}" for mean in np.mean(by_seed, axis=0))
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def run_peer(script: str, *arguments: object) -> str:
    if not (python := LABEL_PEERS / "bin" / "python").exists():
        sys.exit(f"the peers are not in {LABEL_PEERS}; `make bench` puts them there")
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)


def _on_images(folder: Path, seed: int, overrides: dict) -> real_tables.Outcome:
    nodes = {f"site-{n}": {"data": {"train": str(folder / f"site-{n}.npz")}} for n in range(SITES)}
    nodes["site-0"]["data"]["test"] = str(folder / "test.npz")
    data = {"name": "table", "id": "id", "trusted": "trusted", "standardize": False}
    settings = {"topology": {"kind": "ring", "nodes": nodes}, "data": data, "seed": seed}
    return real_tables.run(settings, "label-correction", MLP | {"algorithm.rounds": 40} | overrides)


def images() -> None:
    """The row `none` also gives what clean labels allow under the other noises."""
    source, columns = (
        image_folder(BenchmarkImageData(name="fashion-mnist")),
        ("x frozen", "cleanlab", "Betty", "Ours"),
    )
    _header("Fashion-MNIST", *columns, *(f"AUC: {name}" for name in columns))
    for noise in NOISES:
        found = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as scratch:
                _, labels, truth, _ = write(source, Path(scratch), noise, seed)
                runs = [_on_images(Path(scratch), seed, changes) for changes in (FROZEN, {})]
                options = "--noise", noise, "--seed", seed, "--peers"
                said = run_peer("noisy_labels.py", source, scratch, *options)
            wrong = (labels != truth)[:ROWS]
            rankings = ([run.probability_wrong[row] for row in range(ROWS)] for run in runs)
            frozen, ours = (
                (run.score, roc_auc_score(wrong, ranking) if wrong.any() else np.nan)
                for run, ranking in zip(runs, rankings, strict=True)
            )
            peers = np.array(re.findall(r"accuracy (\S+), suspects' AUC (\S+)", said), dtype=float)
            found.append(np.array([frozen, *peers, ours]).T.flatten())
        _row(noise, found)


def _against_pooled(job: Job, clean: Job) -> list[float]:
    frozen, ours = (job.run("label-correction", changes) for changes in (FROZEN, {}))
    scores = frozen.score, job.score_of(job.pooled()), ours.score, clean.score_of(clean.pooled())
    rankings = frozen.probability_wrong, job.pooled_suspicion(), ours.probability_wrong
    return [*scores, *map(job.auc_of, rankings)]


def _wrong_label_header(title: str) -> None:
    columns = "x frozen", "Pooled", "Ours"
    _header(title, *columns, "Clean labels", *(f"AUC: {name}" for name in columns))


def suspects() -> None:
    """8% of the labels are wrong, and a tenth of the rows are trusted."""
    _wrong_label_header("Wrong labels")
    for name in real_tables.NAMES[:4]:
        clean = [Job.of(real_tables.load(name), seed).trusting(0.1) for seed in SEEDS]
        noisy = [job.corrupted(0.08) for job in clean]
        _row(name, list(map(_against_pooled, noisy, clean)))
        one_reversed = [job.reversed_at(1) for job in noisy]
        _row(f"{name}, one site reversed", list(map(_against_pooled, one_reversed, clean)))


def _count_accused(job: Job) -> list[float]:
    """Count the unchecked rows, those that are called wrong, and the wrong ones among them."""
    ids = np.flatnonzero(job.unchecked)
    probability_wrong = job.run("label-correction").probability_wrong
    accused = np.array([probability_wrong[row] > 0.9 for row in ids])
    is_wrong = (job.labels != job.table.targets)[ids]
    return [len(ids), accused.sum(), (accused & is_wrong).sum(), is_wrong.sum()]


def accusations() -> None:
    """Which rows get a `probability_wrong` over 0.9? A tenth of the rows are trusted."""
    _header("Table", "Untouched: most accused", "8% wrong: accused", "Truly wrong", "Of all wrong")
    for name in real_tables.NAMES:
        clean = [Job.of(real_tables.load(name), seed).trusting(0.1) for seed in SEEDS]
        untouched = max(accused / rows for rows, accused, *_ in map(_count_accused, clean))
        _, accused, found, wrong = np.sum([_count_accused(job.corrupted(0.08)) for job in clean], 0)
        cells = (
            f"{untouched:.2%}",
            accused,
            f"{found / max(accused, 1):.1%}",
            f"{found / wrong:.1%}",
        )
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def text() -> None:
    """1,620 sentences of which 30% are flipped, and 180 trusted ones."""
    with tempfile.TemporaryDirectory() as scratch:
        parts = []
        for split in ("train", "test"):
            out = Path(scratch, f"{split}.npz")
            run_peer("embed_sentences.py", data_folder("sst2") / f"{split}.tsv", out)
            parts.append(dict(np.load(out)))
    train, test = parts
    found = []
    for seed in SEEDS:
        chosen = np.random.default_rng(seed).permutation(len(train["y"]))[:1800]
        x, y = (np.concatenate([train[key][chosen], test[key]]) for key in "xy")
        table = Table(x.astype(str).astype(object), y)
        clean = Job.of(table, seed, np.arange(len(y)) >= len(chosen)).trusting(0.1)
        found.append(_against_pooled(clean.corrupted(0.3), clean))
    _wrong_label_header("Text")
    _row("SST-2", found)


PARTS = {
    "images": images,
    "suspects": suspects,
    "accusations": accusations,
    "text": text,
}
