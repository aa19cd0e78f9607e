"""This module counts which classes the final model confuses, and how well it ranks two."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from dsbo_node.data.agent_data import Rows
from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.classifier_outputs import (
    count_classes,
    flatten_labels,
    predict_classes,
)
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.summaries.scores import ConfusionCounts

MOST_CLASSES = 100


def count_confusions(
    setup: Setup, mean: BilevelIterate, split: Split, for_sending: bool
) -> list[ConfusionCounts]:
    """Return each held agent's exact counts, or if they are `for_sending`, one sum of them all.

    The counts are empty unless the model classifies, into at most `MOST_CLASSES` classes.
    """
    empty = [ConfusionCounts()] * (1 if for_sending else len(setup.agents))
    if not (setup.input_spec["classifies"] and defines(setup.problem, "predict")):
        return empty
    scorer = Scorer(setup, for_sending=for_sending)
    totals = list(empty)
    histograms = [ScoreHistogramBuilder(scorer.min_rows) for _ in totals]
    for block, results in scorer.apply(partial(_predict, setup), mean, split):
        for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
            targets = block.targets[offset]
            outputs = results["outputs"][offset]
            if outputs.shape[:1] != targets.shape[:1]:
                outputs = outputs.reshape(len(targets), -1)
            outputs_by_label, labels = flatten_labels(outputs, targets)
            classes = count_classes(outputs_by_label)
            if classes > MOST_CLASSES:
                return empty
            cells = labels * classes + predict_classes(outputs_by_label)
            matrix = tuple(torch.bincount(cells, minlength=classes**2).tolist())
            position = 0 if for_sending else held
            totals[position] = totals[position].join(ConfusionCounts(matrix))
            histograms[position].add(slice(held, held + 1), outputs, targets)
    return [
        replace(total, ranking=histogram.build())
        for total, histogram in zip(totals, histograms, strict=True)
    ]


def _predict(setup: Setup, x: Any, y: Any, rows: Rows) -> NamedTensors:
    return {"outputs": setup.problem.predict(x, y, setup.call.form.features(rows))}


def format_confusions(counts: ConfusionCounts, split: Split) -> dict[str, Any]:
    """Return the content of classification.json, whose ranking leaves out the empty bins."""
    assert counts.matrix
    classes = math.isqrt(len(counts.matrix))
    content = {"split": split, "confusion": np.reshape(counts.matrix, (classes, classes)).tolist()}
    if counts.ranking:
        by_class = np.array([counts.ranking.negative, counts.ranking.positive])
        content["ranking"] = by_class[:, by_class.any(axis=0)].tolist()
    return content
