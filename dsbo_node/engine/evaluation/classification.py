"""Which classes the final model confuses, and how well it ranks two."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.engine.evaluation import scores
from dsbo_node.engine.evaluation.ranking import Ranking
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


def classify(setup: Setup, mean: Point, split: Split, for_sending: bool) -> Classification:
    """Give one sum over all held agents if it is `for_sending`, and else each one's exact sums."""
    count = 1 if for_sending else len(setup.agents)
    nothing = Classification(split, [{} for _ in range(count)])
    if not (setup.description["classifies"] and defines(setup.problem, "predict")):
        return nothing
    scorer = Scorer(setup, for_sending=for_sending)
    totals, rankings = list(nothing.sums), [Ranking(scorer.min_rows) for _ in range(count)]
    for block, results in scorer.apply(partial(_predict, setup), mean, split):
        for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
            targets = block.tensors[-1][offset]
            outputs = results["outputs"][offset]
            if outputs.shape[:1] != targets.shape[:1]:
                outputs = outputs.reshape(len(targets), -1)
            by_label, labels = scores.by_label(outputs, targets)
            if (classes := max(by_label.shape[1], 2)) > MOST_CLASSES:
                return nothing
            pairs, place = labels * classes + scores.guesses(by_label), 0 if for_sending else held
            confusion = torch.bincount(pairs, minlength=classes**2).tolist()
            totals[place] = scores.add(totals[place], {"confusion": confusion})
            rankings[place].add(slice(held, held + 1), outputs, targets)
    for own, ranking in zip(totals, rankings, strict=True):
        if counts := ranking.histograms():
            own["ranking"] = counts
    return Classification(split, totals)


def _predict(setup: Setup, x: Any, y: Any, rows: Rows) -> Named:
    return {"outputs": setup.problem.predict(x, y, setup.call.form.features(rows))}
