"""Files as they are published, sparse rows, and files past the limits."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import yaml
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from benchmarks import real_tables
from benchmarks.harness import SEEDS, show, started
from benchmarks.reading import reading
from benchmarks.real_tables import Job, data_folder
from dsbo_node.data.agent_data import Agent
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.splits.assignment import SplitAssigner
from dsbo_node.planning.plan import Plan
from tests.support import oversized

HEART_EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "heart" / "run.yaml"
RING = {"kind": "ring", "nodes": 4}
METHOD = {"problem": {"name": "l2-tuning"}, "algorithm": {"name": "dsgda-local"}}
GIB = 2**30


def _as_published(name: str) -> dict:
    """Run settings that read the files without any edit."""
    folder, split = data_folder("tables").absolute(), {"test_fraction": 0.25}
    if name == "heart":
        settings = yaml.safe_load(HEART_EXAMPLE.read_text())
        for node in settings["topology"]["nodes"].values():
            node["data"] = str(folder / "heart" / node["data"])
        return settings | {"data": settings["data"] | split}
    keys = {
        "adult": {
            "train": str(folder / "adult.data"),
            "test": {"file": str(folder / "adult.test"), "skip_rows": 1},
            "format": "csv",
            "columns": [*(f"x{number}" for number in range(1, 15)), "y"],
            "categorical": ["x4"],
            "labels": {"<=50K.": "<=50K", ">50K.": ">50K"},
        },
        "telco": {"target": "Churn", "id": "customerID", **split},
        "diamonds": {"target": "price", "task": "regression", **split},
        "mammography": {"columns": [*"abcdef", "y"], **split},
    }[name]
    return METHOD | {
        "topology": RING,
        "data": {"name": "table", "train": str(folder / f"{name}.csv")} | keys,
    }


def _test_rows(settings: dict) -> np.ndarray:
    """Which rows the run tests on, over its files in their order."""
    run = Plan.read(settings).run
    tables = TableLoader(run.data, run.topology, protects_each_row=False).read()
    agents = [Agent(index, 4, name) for index, name in enumerate(run.topology.nodes)]
    masks = {table.path: np.zeros(len(table.row_numbers), bool) for table in tables.values()}
    assigner = SplitAssigner(
        tables=tables,
        run=run,
        settings=run.data,
        agents=agents,
        everyone=list(run.topology.nodes),
        protects_each_row=False,
        warn=print,
    )
    for site in assigner.assign(some_are_trusted=None, min_rows=1, earlier={}):
        masks[site.parts["test"].table.path][site.parts["test"].rows] = True
    return np.concatenate(list(masks.values()))


def tables() -> None:
    for name in real_tables.NAMES:
        table, scores = real_tables.load(name), []
        for seed in SEEDS:
            settings = _as_published(name) | {"seed": seed}
            job = Job.of(table, seed, _test_rows(settings))
            pooled, rows = job.pooled(), table.features[job.is_test]
            if table.classifies:
                theirs = roc_auc_score(table.targets[job.is_test], pooled.decision_function(rows))
            else:
                theirs = job.score_of(pooled)
            metrics = real_tables.run(settings, "l2-tuning", {}).metrics
            scores.append([theirs, metrics["test_auc" if table.classifies else "test_r2"]])
        theirs, ours = np.mean(scores, 0)
        worst = min(b - a for a, b in scores)
        figure = f"{theirs:.4f}; {ours:.4f}; {worst:+.4f}"
        show(f"{name}: AUC or R² of pooled; of ours; worst seed's gap", figure, "within 0.01")


def words() -> None:
    texts, labels = {}, {}
    for split in ("train", "test"):
        lines = (data_folder("sst2") / f"{split}.tsv").read_text().splitlines()
        texts[split], found = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
        labels[split] = np.array(found, int)
    counter = CountVectorizer(ngram_range=(1, 2)).fit(texts["train"])
    counts = {split: counter.transform(own).sorted_indices() for split, own in texts.items()}
    show("SST-2: features", f"{counts['train'].shape[1]:,}")
    weighing = TfidfTransformer().fit(counts["train"]).transform
    for what, prepared in (("counts", lambda same: same), ("tf-idf", weighing)):
        with warnings.catch_warnings(action="ignore"):
            pooled = LogisticRegressionCV(max_iter=1000).fit(
                prepared(counts["train"]), labels["train"]
            )
        accuracy = (pooled.predict(prepared(counts["test"])) == labels["test"]).mean()
        show(f"pooled LogisticRegressionCV on {what}", f"{accuracy:.2%}")
    with tempfile.TemporaryDirectory() as scratch:
        data = {"name": "table", **{split: f"{scratch}/{split}.svm" for split in counts}}
        for split in counts:
            dump_svmlight_file(counts[split], labels[split], data[split])
        for what, overrides in (("ours", {}), ("x frozen", {"algorithm.eta_x": 0})):
            runs = ({"topology": RING, "data": data, "seed": seed} for seed in SEEDS)
            scores = [real_tables.run(each, "l2-tuning", overrides).score for each in runs]
            each = ", ".join(f"{score:.2%}" for score in scores)
            show(what, f"{np.mean(scores):.2%} ({each})", "within 1 point" * (not overrides))


def _write_topics(path: Path, words_in_a_row: int) -> int:
    """11,000 texts on 20 topics, which use 130,000 words. Gives the number of stored values."""
    random, rows, features = np.random.default_rng(0), 11_000, 130_000
    topics = random.integers(20, size=rows)
    by_topic = np.stack([random.permutation(features) for _ in range(20)])
    ranks = (features ** random.random((rows, words_in_a_row))).astype(int) - 1
    drawn = np.where(
        random.random(ranks.shape) < 0.1, by_topic[topics[:, None], ranks], ranks
    ).ravel()
    drawn[random.choice(len(drawn), features, replace=False)] = np.arange(features)
    places = np.repeat(np.arange(rows), words_in_a_row), drawn
    counts = sparse.csr_matrix((np.ones(len(drawn)), places), (rows, features))
    counts.sum_duplicates()
    dump_svmlight_file(counts, topics, str(path), zero_based=False)
    return counts.nnz


def watched(file: Path, settings: dict) -> tuple[float, int, dict]:
    """The whole command's seconds, the peak memory of its largest process, and the last metrics."""
    began, peak = time.perf_counter(), 0
    with started(file, settings) as (process, folder):
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for member in psutil.Process(process.pid).children(recursive=True):
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(f"dsbo run {file} failed")
        return time.perf_counter() - began, peak, folder.read_metrics()[-1]


def wide() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        file, rows = Path(scratch, "run.yaml"), Path(scratch, "topics.svm")
        file.write_text(
            yaml.safe_dump(
                METHOD | {"topology": RING, "data": {"name": "table", "train": str(rows)}}
            )
        )
        stored = _write_topics(rows, 160)
        seconds, peak, metrics = watched(file, {"report": True})
        show(f"{stored:,} values, 100 rounds: a node's peak memory", f"{peak / GIB:.2f} GiB", "1")
        show("seconds; held-out accuracy", f"{seconds:.0f}; {metrics['holdout_accuracy']:.1%}")
        short = {"algorithm.rounds": 5, "algorithm.local_steps": 8}
        small = stored, *watched(file, short)[:2]
        large = _write_topics(rows, 2300), *watched(file, short)[:2]
        ratios = "; ".join(f"{b / a:.1f}" for a, b in zip(small, large, strict=True))
        show("5 rounds: times the values; the seconds; the memory", ratios, "10; 10; 10")


def limits() -> None:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (2 * GIB, 2 * GIB))

    for name in [*oversized.TABLES, *oversized.GRAPHS]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            settings, message = oversized.settings_for(name)
            Path("run.yaml").write_text(yaml.safe_dump(settings))
            figures = []
            for backend in ("local", "sim"):
                command = [
                    sys.executable,
                    "-m",
                    "launcher",
                    "run",
                    "run.yaml",
                    "--backend",
                    backend,
                ]
                began = time.perf_counter()
                ended = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
                is_refused = ended.returncode == 2 and message in ended.stderr
                figures.append(
                    f"{time.perf_counter() - began:.1f} s"
                    if is_refused
                    else f"FAILED: {ended.stderr[-300:]}"
                )
            show(
                f"{name}: refused under a 2 GiB cap, on nodes; simulated", "; ".join(figures), "5 s"
            )


PARTS = {"tables": tables, "words": words, "wide": wide, "limits": limits, "reading": reading}
