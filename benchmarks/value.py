"""Does tuning pay? Each problem against a frozen x and against pooled tools, on test rows.

dsbo runs `dsgda-local` in the simulator, with defaults only. Figures are means over three seeds.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from benchmarks import real_tables
from benchmarks.harness import LABEL_PEERS, SEEDS
from benchmarks.noisy_labels import NOISES, ROWS, SITES, write
from benchmarks.real_tables import Job, Table, data_folder
from dsbo_node.config.data import BenchmarkImageData
from dsbo_node.config.problem import BUILT_IN_PROBLEMS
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


def every_problem() -> None:
    """On the tables as they are, where the best that tuning can do is often no harm."""
    columns = "x frozen", "Pooled", "Ours", "Its error", "Held out", "Its error"
    _header("Problem and table", *columns)
    for name in real_tables.NAMES:
        jobs = [Job.of(real_tables.load(name), seed) for seed in SEEDS]
        pooled = [job.score_of(job.pooled()) for job in jobs]
        score = "accuracy" if jobs[0].table.classifies else "r2"
        keys = f"test_{score}", f"test_{score}_se", f"holdout_{score}", f"holdout_{score}_se"
        for problem in BUILT_IN_PROBLEMS:
            found = [
                [job.run(problem, FROZEN).score, theirs, *map(job.run(problem).metrics.get, keys)]
                for job, theirs in zip(jobs, pooled, strict=True)
            ]
            _row(f"`{problem}`, {name}", found)
    table, found = real_tables.load("telco"), []
    for seed in SEEDS:
        coins = np.random.default_rng([seed, 1]).integers(2, size=len(table.targets))
        job = Job.of(Table(table.cells, coins), seed)
        metrics = job.run("hyper-representation").metrics
        keys = "test_accuracy", "test_accuracy_se", "holdout_accuracy", "holdout_accuracy_se"
        found.append([np.nan, job.score_of(job.pooled()), *map(metrics.get, keys)])
    _row("`hyper-representation`, coin flips", found)


def _few_useful_features(seed: int, rows: int = 1000) -> list[float]:
    """Made-up data. The single penalty is even chosen on the test rows."""
    random = np.random.default_rng([seed, 1])
    x = random.normal(size=(rows + 4000, 500)).round(3)
    y = (x[:, :20] @ random.normal(size=20) + random.logistic(size=len(x)) > 0).astype(int)
    job = Job.of(Table(x.astype(str).astype(object), y), seed, np.arange(len(x)) >= rows)
    x = StandardScaler().fit(x[:rows]).transform(x)
    models = (LogisticRegression(C=c, max_iter=500) for c in np.logspace(-4, 2, 13))
    best = max(model.fit(x[:rows], y[:rows]).score(x[rows:], y[rows:]) for model in models)
    informed = LogisticRegression().fit(x[:rows, :20], y[:rows]).score(x[rows:, :20], y[rows:])
    return [job.run("l2-tuning", FROZEN).score, best, job.run("l2-tuning").score, informed]


def _two_bad_sites(seed: int) -> list[float]:
    """They mislabel 80% of their rows. By hand, the pooled tool gets all the other rows."""
    job = Job.of(real_tables.load("adult"), seed).trusting(0.1)
    job = job.corrupted(np.where(job.sites < 2, 0.8, 0))
    by_hand = job.pooled(~job.is_test & (job.trusted | (job.sites >= 2)))
    frozen, ours = (job.run("source-weighting", changes).score for changes in (FROZEN, {}))
    return [frozen, job.score_of(job.pooled()), ours, job.score_of(by_hand)]


def _rare_positives(seed: int) -> list[float]:
    job = Job.of(real_tables.load("mammography"), seed)
    frozen, ours = (job.run("l2-tuning", MLP | changes).metrics for changes in (FROZEN, {}))
    chances = job.pooled().predict_proba(job.table.features[job.is_test])[:, 1]
    theirs = average_precision_score(job.labels[job.is_test], chances)
    return [frozen["test_average_precision"], theirs, ours["test_average_precision"], np.nan]


def wins() -> None:
    _header("Where tuning should win", "x frozen", "Pooled", "Ours", "Knowing the answer")
    for label, case in (
        ("`l2-tuning`, 20 useful features of 500", _few_useful_features),
        ("`source-weighting`, adult with two bad sites", _two_bad_sites),
        ("`l2-tuning` of an MLP, mammography: average precision", _rare_positives),
    ):
        _row(label, list(map(case, SEEDS)))


PARTS = {
    "images": images,
    "suspects": suspects,
    "accusations": accusations,
    "text": text,
    "problems": every_problem,
    "wins": wins,
}
