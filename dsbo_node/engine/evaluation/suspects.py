"""This module ranks each site's unchecked rows by how likely their labels are to be wrong."""

from collections import defaultdict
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
from dsbo_node.problems.builtin.label_correction import LabelCorrection
from dsbo_node.problems.builtin.label_noise import LabelReview
from dsbo_node.problems.builtin.model_misfit import TrustedErrors
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.summaries.base import MergeFunction, join_all
from dsbo_node.summaries.scores import ScoreHistogram
from dsbo_node.summaries.trusted_rows import TrustedRowErrors

_ALL_SPLITS: tuple[Split, ...] = ("train", "val", "holdout", "test")
_TRUSTED_SPLITS: tuple[Split, ...] = ("val", "holdout")


@dataclass(frozen=True)
class Suspects:
    """This says how suspect each of one agent's labels is. The rows follow the order of `splits`.

    `predicted` is None if the problem has no `predict`. Only `label-correction` gives a `review`.
    """

    splits: list[Split]
    suspicion: Tensor
    labels: Tensor
    predicted: Tensor | None = None
    review: LabelReview | None = None


def find_suspects(
    setup: Setup, point: BilevelIterate, val_loss: float, merge: MergeFunction | None
) -> Iterator[Suspects]:
    """Yield the suspects of each held agent.

    With `merge`, all members must call this, and pool the model's errors on their trusted rows.
    Without it, each site goes by its own.
    """
    problem = setup.problem
    splits_by_agent = [_select_splits(setup, info) for info in setup.data_infos]
    columns_by_agent = _gather_columns(setup, point, splits_by_agent, for_sending=False)
    if isinstance(problem, LabelCorrection):
        trusted = _measure_trusted_errors(setup, point, val_loss, merge)
    for held, columns in enumerate(columns_by_agent):
        suspects = Suspects(splits_by_agent[held], columns["suspicion"], columns["labels"])
        if "outputs" in columns:
            outputs = columns["outputs"]
            classifies = setup.input_spec["classifies"]
            predicted = predict_classes(outputs) if classifies else outputs[:, 0]
            suspects = replace(suspects, predicted=predicted)
        if isinstance(problem, LabelCorrection):
            x = setup.x.views(point.x[held])
            review = problem.review(x, columns["outputs"], suspects.labels, trusted[held])
            suspects = replace(suspects, suspicion=review.suspicion, review=review)
        yield suspects


def _gather_columns(
    setup: Setup, point: BilevelIterate, splits_by_agent: list[list[Split]], for_sending: bool
) -> list[NamedTensors]:
    """Return each agent's suspicions, labels and outputs on its splits, or nothing without rows."""
    pieces_by_agent: list[defaultdict[str, list[Tensor]]] = [
        defaultdict(list) for _ in setup.agents
    ]
    scorer = Scorer(setup, for_sending=for_sending, all_rows=True)
    for split in _ALL_SPLITS:
        if not any(split in splits for splits in splits_by_agent):
            continue
        for block, columns in scorer.apply(partial(_measure_suspicion, setup), point, split):
            for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
                if split in splits_by_agent[held]:
                    for name, values in columns.items():
                        pieces_by_agent[held][name].append(values[offset])
    return [{name: torch.cat(parts) for name, parts in own.items()} for own in pieces_by_agent]


def _measure_trusted_errors(
    setup: Setup, point: BilevelIterate, val_loss: float, merge: MergeFunction | None
) -> list[TrustedErrors]:
    """Return what each held agent may know of the model's errors on trusted rows."""
    problem = setup.problem
    assert isinstance(problem, LabelCorrection)
    splits_by_agent = [
        [split for split in _TRUSTED_SPLITS if split not in info.unchecked]
        for info in setup.data_infos
    ]

    def sum_by_agent(for_sending: bool) -> list[TrustedRowErrors]:
        return [
            problem.sum_trusted_errors(columns["outputs"], columns["labels"])
            if columns
            else TrustedRowErrors()
            for columns in _gather_columns(setup, point, splits_by_agent, for_sending)
        ]

    pooled = merge(join_all(sum_by_agent(for_sending=True))) if merge else None
    return [TrustedErrors(own, pooled or own, val_loss) for own in sum_by_agent(for_sending=False)]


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


def rank_changed_labels(
    setup: Setup, point: BilevelIterate, merge: MergeFunction
) -> ScoreHistogram | None:
    """Count the training rows by their suspicion, and by whether `label_noise` changed them.

    Return None unless the run has such labels and its problem looks for them.
    """
    if not defines(setup.problem, "suspicion") or setup.data_infos[0].true_labels is None:
        return None
    histogram = ScoreHistogramBuilder(setup.min_rows)
    # Only a regression's review uses the validation loss, and `label_noise` needs classes.
    for held, suspects in enumerate(find_suspects(setup, point, val_loss=0.0, merge=merge)):
        true_labels = setup.data_infos[held].true_labels
        assert true_labels is not None
        is_wrong = suspects.labels[: len(true_labels)].cpu() != true_labels
        histogram.add(slice(held, held + 1), suspects.suspicion[: len(true_labels)], is_wrong)
    return histogram.build()
