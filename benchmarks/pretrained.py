"""These benchmarks learn from wrongly labelled text, with a frozen network and with adapters."""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits

import dsbo
from benchmarks.harness import SEEDS, show
from benchmarks.real_tables import data_folder
from dsbo_node.config.data import TableData
from dsbo_node.data.pretrained.encoder import PretrainedEncoder
from dsbo_node.data.pretrained.loading import ModelSource
from dsbo_node.data.pretrained.preprocessing import Preprocessor
from dsbo_node.problems.models.lora import build_adapted_model, compute_scores

MINILM = os.environ.get("DSBO_MINILM", "sentence-transformers/all-MiniLM-L6-v2")  # or its folder
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WRONG_BY_SITE, TRUSTED = (0.7, 0.1, 0.1), 0.05
RANK, BATCH, ROUNDS, LOCAL_STEPS = 8, 16, 45, 5
RATES = (1e-3, 3e-3, 1e-2)


def _sentences(split: str) -> tuple[np.ndarray, np.ndarray]:
    lines = (data_folder("sst2") / f"{split}.tsv").read_text().splitlines()
    texts, labels = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
    return np.array(texts, object), np.array(labels, int)


@dataclass(frozen=True)
class NoisySites:
    """SST-2's training rows at three sites, whose wrong labels follow WRONG_BY_SITE."""

    texts: np.ndarray
    truth: np.ndarray
    labels: np.ndarray
    sites: np.ndarray
    trusted: np.ndarray
    seed: int

    @classmethod
    def of(cls, texts: np.ndarray, truth: np.ndarray, seed: int) -> "NoisySites":
        random = np.random.default_rng(seed)
        sites, trusted = random.integers(3, size=len(truth)), random.random(len(truth)) < TRUSTED
        is_wrong = ~trusted & (random.random(len(truth)) < np.array(WRONG_BY_SITE)[sites])
        return cls(texts, truth, truth ^ is_wrong, sites, trusted, seed)

    def run(self, test: tuple[np.ndarray, np.ndarray], overrides: dict) -> dict[str, float]:
        columns = {"sentence": self.texts, "y": self.labels, "trusted": self.trusted}
        columns["id"] = np.arange(len(self.texts))
        nodes = {
            f"site-{site}": {"data": {k: v[self.sites == site] for k, v in columns.items()}}
            for site in range(3)
        }
        settings = {
            "topology": {"kind": "ring", "nodes": nodes},
            "problem": {"name": "label-correction", "params": {"model": f"hf:{MINILM}"}},
            "data": {"name": "table", "text": "sentence", "trusted": "trusted", "id": "id"},
            "algorithm": {"name": "dsgda-local"},
        }
        overrides = {"seed": self.seed, "device": DEVICE, "report": False} | overrides
        with tempfile.TemporaryDirectory() as out:
            result = dsbo.run(settings, backend="sim", overrides=overrides, out=out, quiet=True)
            guessed = np.array(result.predict(list(test[0]))["prediction"]).astype(int)
            ranked = [row for name in nodes for row in result.suspects(name).to_pylist()]
            return {
                "accuracy": (guessed == test[1]).mean(),
                "auc": self.auc_of({int(row["id"]): row["suspicion"] for row in ranked}),
                "bytes": (result.path / "result.safetensors").stat().st_size,
                "seconds": result.summary["seconds"],
            }

    def auc_of(self, suspicion) -> float:
        rows = np.flatnonzero(~self.trusted)
        return roc_auc_score((self.labels != self.truth)[rows], [suspicion[row] for row in rows])


def _show_scores(what: str, found: list[dict], goal: str = "") -> None:
    accuracy, auc = (np.mean([each[name] for each in found]) for name in ("accuracy", "auc"))
    each = ", ".join(f"{each['accuracy']:.2%}" for each in found)
    show(f"{what}: accuracy; suspects' AUC", f"{accuracy:.2%} ({each}); {auc:.3f}", goal)


def text() -> None:
    from benchmarks.value import run_peer

    train, test = _sentences("train"), _sentences("test")
    settings = TableData(name="table", text="text", pooling="mean")
    encoder = PretrainedEncoder(MINILM, settings, DEVICE, embeds=True)
    embedded = [encoder.embed(list(part[0])) for part in (train, test)]
    jobs = [NoisySites.of(*train, seed) for seed in SEEDS]
    # cleanlab's classifier has a fixed penalty, so the embeddings' scale matters to it.
    scalings = {"of unit length": torch.nn.functional.normalize, "as they come": lambda same: same}
    for scaling, scaled in scalings.items():
        found = []
        for job in jobs:
            with tempfile.TemporaryDirectory() as scratch:
                file = Path(scratch, "rows.npz")
                np.savez(file, x=scaled(embedded[0]), y=job.labels, test=scaled(embedded[1]))
                run_peer("cleanlab_on.py", file, file)
                with np.load(file) as said:
                    found.append(
                        {
                            "accuracy": (said["guesses"] == test[1]).mean(),
                            "auc": job.auc_of(said["suspicion"]),
                        }
                    )
        _show_scores(f"pooled cleanlab, embeddings {scaling}", found)
    _show_scores("ours", [job.run(test, {}) for job in jobs], "above cleanlab's")
    _show_scores("x frozen", [job.run(test, {"algorithm.eta_x": 0}) for job in jobs])


class PooledAdamW:
    """This trains the same adapters on pooled rows, under a one-cycle schedule."""

    def __init__(self, texts, labels, *, rate: float, steps: int, batch: int, seed: int) -> None:
        torch.manual_seed(seed)
        self._reader = Preprocessor(ModelSource.resolve(MINILM), reads_text=True)
        self._model = build_adapted_model(MINILM, RANK, True, 1).to(DEVICE)
        trained = [each for each in self._model.parameters() if each.requires_grad]
        optimiser = torch.optim.AdamW(trained, rate)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, rate, total_steps=steps, pct_start=0.1
        )
        passes = steps * batch // len(texts) + 1
        order = np.concatenate([torch.randperm(len(texts)) for _ in range(passes)])
        began = time.perf_counter()
        for rows in order[: steps * batch].reshape(steps, batch):
            targets = torch.tensor(labels[rows], dtype=torch.float32, device=DEVICE)
            binary_cross_entropy_with_logits(self._compute_logits(texts[rows]), targets).backward()
            optimiser.step(), schedule.step(), optimiser.zero_grad()
        self.seconds = time.perf_counter() - began

    @torch.no_grad()
    def predict_logits(self, texts: np.ndarray) -> np.ndarray:
        batches = np.array_split(texts, len(texts) // 64)
        return torch.cat([*map(self._compute_logits, batches)]).cpu().numpy()

    def _compute_logits(self, texts: np.ndarray) -> torch.Tensor:
        return compute_scores(self._model, self._reader.prepare(list(texts)).to(DEVICE))[:, 0]


def _fit_adamw(job: NoisySites, rows: np.ndarray | slice, rate: float) -> PooledAdamW:
    """Give AdamW as many training samples as the three sites draw together."""
    steps, batch = ROUNDS * LOCAL_STEPS, 3 * BATCH
    texts, labels = job.texts[rows], job.labels[rows]
    return PooledAdamW(texts, labels, rate=rate, steps=steps, batch=batch, seed=job.seed)


def choose_adamw_rate(job: NoisySites) -> float:
    """Return the rate that is best on the trusted rows, when it trains on the others."""
    accuracies = {}
    for rate in RATES:
        logits = _fit_adamw(job, ~job.trusted, rate).predict_logits(job.texts[job.trusted])
        accuracies[rate] = ((logits > 0) == job.labels[job.trusted]).mean()
        show(f"pooled AdamW at {rate}: accuracy on validation rows", f"{accuracies[rate]:.2%}")
    return max(accuracies, key=accuracies.get)


def score_adamw(job: NoisySites, test: tuple, rate: float) -> dict[str, float]:
    """Score AdamW after it has trained on all rows, the trusted ones too."""
    fitted = _fit_adamw(job, slice(None), rate)
    return {
        "accuracy": ((fitted.predict_logits(test[0]) > 0) == test[1]).mean(),
        "auc": job.auc_of(fitted.predict_logits(job.texts) * (1 - 2 * job.labels)),
    }


def _with_lora(rounds: int, local_steps: int) -> dict:
    algorithm = {
        "name": "dsgda-local",
        "rounds": rounds,
        "local_steps": local_steps,
        "batch_size": BATCH,
    }
    return {"problem.params.lora": RANK, "algorithm": algorithm}


def score_lora(job: NoisySites, test: tuple) -> dict[str, float]:
    return job.run(test, _with_lora(ROUNDS, LOCAL_STEPS) | {"eval_rows": 128, "eval_every": 15})


def lora() -> None:
    """This takes one seed, since three would take over an hour."""
    job, test = NoisySites.of(*_sentences("train"), 0), _sentences("test")
    found = score_lora(job, test)
    _show_scores("ours with lora", [found], "no worse than the chosen rate's")
    show("its result", f"{found['bytes'] / 1e6:.2f} MB", "2 MB")
    chosen = choose_adamw_rate(job)
    for rate in dict.fromkeys([chosen, *RATES[:2]]):
        what = f"pooled AdamW at {rate}" + ", as chosen" * (rate == chosen)
        _show_scores(what, [score_adamw(job, test, rate)])


def lora_step() -> None:
    """On equal batches. Ours includes the start and the exchanges."""
    torch.set_num_threads(1)
    texts, truth = _sentences("train")
    job, ratios = NoisySites.of(texts[:900], truth[:900], 0), []
    for _ in SEEDS:
        ours = job.run((texts[:2], truth[:2]), _with_lora(2, 6) | {"eval_rows": BATCH})[
            "seconds"
        ] / (3 * 12)
        adamw = PooledAdamW(job.texts, job.labels, rate=1e-3, steps=36, batch=BATCH, seed=0)
        ratios.append(ours / (adamw.seconds / 36))
    show(
        f"a site's step over AdamW's, on {DEVICE}",
        f"{np.median(ratios):.2f} of {np.round(ratios, 2)}",
        "4",
    )


PARTS = {
    "text": text,
    "lora": lora,
    "step": lora_step,
}
