"""Which classes the final model confuses, and how well it ranks two."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.engine.evaluation import scores
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.evaluation.scores import Sums
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.problems.problem import Named, defines

MOST_CLASSES = 100


@dataclass(frozen=True)
class Classification:
    """Of one split. Sums are `confusion`, by true and then predicted class, and `ranking`."""

    split: Split
    sums: list[Sums]  # for each held agent, or one for them all

    def document(self, sums: Sums) -> dict[str, Any]:
        """For classification.json."""
        counts = np.array(sums["confusion"], dtype=np.int64)
        found = {"split": self.split, "confusion": counts.reshape(int(len(counts) ** 0.5), -1)}
        if "ranking" in sums:
            by_class = np.array(sums["ranking"], dtype=np.int64).reshape(2, -1)
            found["ranking"] = by_class[:, by_class.any(axis=0)]
        return {key: np.asarray(value).tolist() for key, value in found.items()}


def classify(setup: Setup, mean: Point, split: Split, by_agent: bool) -> Classification:
    totals: list[dict[str, NDArray[np.int64]]] = [{} for _ in setup.agents] if by_agent else [{}]
    if not (setup.description["classifies"] and defines(setup.problem, "predict")):
        return Classification(split, [{} for _ in totals])
    for block, results in Scorer(setup).apply(partial(_predict, setup), mean, split):
        for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
            targets = block.tensors[-1][offset]
            outputs = results["outputs"][offset]
            if outputs.shape[:1] != targets.shape[:1]:
                outputs = outputs.reshape(len(targets), -1)
            outputs, targets = scores.by_label(outputs, targets)
            if (classes := max(outputs.shape[1], 2)) > MOST_CLASSES:
                return Classification(split, [{} for _ in totals])
            pairs = targets * classes + scores.guesses(outputs)
            counts = {"confusion": torch.bincount(pairs, minlength=classes**2).tolist()}
            if classes == 2:
                counts["ranking"] = scores.histograms(scores.margins(outputs), targets > 0)
            own = totals[held if by_agent else 0]
            own |= {kind: own.get(kind, 0) + np.array(each) for kind, each in counts.items()}
    return Classification(split, [{k: v.tolist() for k, v in own.items()} for own in totals])


def _predict(setup: Setup, x: Any, y: Any, rows: Rows) -> Named:
    return {"outputs": setup.problem.predict(x, y, setup.call.form.features(rows))}
