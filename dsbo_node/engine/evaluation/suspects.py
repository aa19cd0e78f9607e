"""Ranks each site's unchecked rows by how likely their labels are wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.engine.evaluation import scores
from dsbo_node.engine.evaluation.ranking import Ranking
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.problems.problem import Named, defines
from dsbo_node.problems.supervised import Review, Supervised


@dataclass(frozen=True)
class Suspects:
    """One agent's rows, in the order of `splits`."""

    splits: list[Split]
    suspicion: Tensor
    labels: Tensor
    predicted: Tensor | None
    review: Review | None = None


def find_suspects(setup: Setup, point: Point, val_loss: float) -> Iterator[Suspects]:
    """For each held agent."""
    # A user's `suspicion` is promised training rows, with their per-row variables.
    others: list[Split] = (
        ["val", "holdout", "test"] if isinstance(setup.problem, Supervised) else []
    )
    splits = [
        cast(list[Split], ["train", *(split for split in others if split in origin.unchecked)])
        for origin in setup.origins
    ]
    pieces: list[list[Named]] = [[] for _ in setup.agents]
    for split in ("train", *(s for s in others if any(s in own for own in splits))):
        for block, columns in Scorer(setup, all_rows=True).apply(
            partial(_judge, setup), point, split
        ):
            for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
                if split in splits[held]:
                    pieces[held].append({name: each[offset] for name, each in columns.items()})
    for held, own in enumerate(pieces):
        joined = {name: torch.cat([piece[name] for piece in own]) for name in own[0]}
        yield _reviewed(setup, point.x[held], splits[held], joined, val_loss)


def _judge(setup: Setup, x: Any, y: Any, rows: Rows) -> Named:
    columns = {
        "suspicion": setup.problem.suspicion(x, y, setup.call.form.batch(rows)),
        "labels": rows[-1],
    }
    if defines(setup.problem, "predict"):
        columns["scores"] = setup.problem.predict(x, y, setup.call.form.features(rows)).reshape(
            len(rows[0]), -1
        )
    return columns


def _reviewed(
    setup: Setup, x: Tensor, splits: list[Split], columns: Named, val_loss: float
) -> Suspects:
    found = Suspects(splits, columns["suspicion"], columns["labels"], None)
    if (outputs := columns.get("scores")) is None:
        return found
    predicted = scores.guesses(outputs) if setup.description["classifies"] else outputs[:, 0]
    if isinstance(setup.problem, Supervised) and (
        review := setup.problem.review(setup.x.views(x), outputs, found.labels, val_loss)
    ):
        found = replace(found, suspicion=review.suspicion, review=review)
    return replace(found, predicted=predicted)


def tally_suspects(setup: Setup, point: Point) -> scores.Sums:
    """How well the ranking finds the labels that `label_noise` changed."""
    if not defines(setup.problem, "suspicion") or setup.origins[0].true_labels is None:
        return {}
    ranking = Ranking(setup.min_rows)
    # Only a regression's review uses the validation loss, and `label_noise` needs classes.
    for held, found in enumerate(find_suspects(setup, point, 0.0)):
        true_labels = setup.origins[held].true_labels
        assert true_labels is not None
        is_wrong = found.labels[: len(true_labels)].cpu() != true_labels
        ranking.add(slice(held, held + 1), found.suspicion[: len(true_labels)], is_wrong)
    return {"suspect:auc": ranking.histograms()}
