"""This module ranks each site's unchecked rows by how likely their labels are to be wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.agent_data import DataInfo, Rows
from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.classifier_outputs import predict_classes
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.problems.builtin.supervised_problem import LabelReview, SupervisedProblem
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.summaries.scores import ScoreHistogram

_ALL_SPLITS: tuple[Split, ...] = ("train", "val", "holdout", "test")


@dataclass(frozen=True)
class Suspects:
    """This says how suspect each of one agent's labels is. The rows follow the order of `splits`.

    `predicted` is None if the problem has no `predict`. Only built-in problems give a `review`.
    """

    splits: list[Split]
    suspicion: Tensor
    labels: Tensor
    predicted: Tensor | None = None
    review: LabelReview | None = None


def find_suspects(setup: Setup, point: BilevelIterate, val_loss: float) -> Iterator[Suspects]:
    """Yield the suspects of each held agent."""
    splits_by_agent = [_select_splits(setup, info) for info in setup.data_infos]
    pieces_by_agent: list[list[NamedTensors]] = [[] for _ in setup.agents]
    scorer = Scorer(setup, for_sending=False, all_rows=True)
    for split in _ALL_SPLITS:
        if not any(split in splits for splits in splits_by_agent):
            continue
        for block, columns in scorer.apply(partial(_measure_suspicion, setup), point, split):
            for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
                if split in splits_by_agent[held]:
                    piece = {name: values[offset] for name, values in columns.items()}
                    pieces_by_agent[held].append(piece)
    for held, pieces in enumerate(pieces_by_agent):
        columns = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
        yield _review_labels(setup, point.x[held], splits_by_agent[held], columns, val_loss)


def _select_splits(setup: Setup, info: DataInfo) -> list[Split]:
    if not isinstance(setup.problem, SupervisedProblem):
        # A user's `suspicion` is promised training rows, with their per-row variables.
        return ["train"]
    return [split for split in _ALL_SPLITS if split == "train" or split in info.unchecked]


def _measure_suspicion(setup: Setup, x: Any, y: Any, rows: Rows) -> NamedTensors:
    problem, form = setup.problem, setup.call.form
    columns = {"suspicion": problem.suspicion(x, y, form.batch(rows)), "labels": rows[-1]}
    if defines(problem, "predict"):
        columns["outputs"] = problem.predict(x, y, form.features(rows)).reshape(len(rows[0]), -1)
    return columns


def _review_labels(
    setup: Setup, x: Tensor, splits: list[Split], columns: NamedTensors, val_loss: float
) -> Suspects:
    """Add the model's predictions, and let a built-in problem judge all the rows together."""
    suspects = Suspects(splits, columns["suspicion"], columns["labels"])
    if "outputs" not in columns:
        return suspects
    outputs = columns["outputs"]
    predicted = predict_classes(outputs) if setup.input_spec["classifies"] else outputs[:, 0]
    suspects = replace(suspects, predicted=predicted)
    if isinstance(setup.problem, SupervisedProblem):
        review = setup.problem.review(setup.x.views(x), outputs, suspects.labels, val_loss)
        if review:
            return replace(suspects, suspicion=review.suspicion, review=review)
    return suspects


def rank_changed_labels(setup: Setup, point: BilevelIterate) -> ScoreHistogram | None:
    """Count the training rows by their suspicion, and by whether `label_noise` changed them.

    Return None unless the run has such labels and its problem looks for them.
    """
    if not defines(setup.problem, "suspicion") or setup.data_infos[0].true_labels is None:
        return None
    histogram = ScoreHistogramBuilder(setup.min_rows)
    # Only a regression's review uses the validation loss, and `label_noise` needs classes.
    for held, suspects in enumerate(find_suspects(setup, point, val_loss=0.0)):
        true_labels = setup.data_infos[held].true_labels
        assert true_labels is not None
        is_wrong = suspects.labels[: len(true_labels)].cpu() != true_labels
        histogram.add(slice(held, held + 1), suspects.suspicion[: len(true_labels)], is_wrong)
    return histogram.build()
