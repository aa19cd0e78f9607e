"""Writes what a run leaves for its users."""

from collections.abc import Iterator, Sequence

import numpy as np

from dsbo_node import doubts
from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.confusion import count_confusions, format_confusions
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.evaluation.suspects import find_suspects
from dsbo_node.engine.outputs.suspect_tables import suspect_tables
from dsbo_node.engine.saving.tensor_files import write_tensors
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.engine.views.stage import Stage
from dsbo_node.folders import CLASSIFICATION, LOCAL, MOST_SCORED_AGENTS, RESULT, RunFolder
from dsbo_node.history import LAST_FIT_LOSS, Metrics
from dsbo_node.migrations.result import RESULT_FORMAT
from dsbo_node.problems.problem import Named, defines
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.storage import write_atomically, write_json
from dsbo_node.summaries.scores import Scores, add_prefix


def write_results(
    setup: Setup,
    mean: Point,
    metrics: Metrics,
    done: int,
    folder: RunFolder,
    shared: Sequence[RunFolder],
) -> None:
    """`metrics` are those of `mean`, which may be from a round before `done`."""
    header = {**setup.description, "round": done}
    if metrics["round"] != done:
        header["best_round"] = metrics["round"]
    for each in shared:
        write_tensors(
            each.path / RESULT, _export(setup, mean, 0, local=False), header, RESULT_FORMAT
        )
    for held, agent in enumerate(setup.agents):
        if setup.x.has_local or setup.y.has_local:
            write_tensors(
                folder.node(agent.name).private / LOCAL,
                _export(setup, mean, held, True),
                {},
                RESULT_FORMAT,
            )
    if defines(setup.problem, "suspicion"):
        loss = max(metrics.get(name, 0) for name in ("val_loss", LAST_FIT_LOSS, "holdout_loss"))
        for held, found in enumerate(find_suspects(setup, mean, loss)):
            private = folder.node(setup.agents[held].name).private
            for name, text in suspect_tables(setup, held, found).items():
                # With the mark, Excel reads it as UTF-8.
                write_atomically(private / name, text.encode("utf-8-sig"))


def _scored_splits(metrics: Metrics) -> tuple[Split, ...]:
    """The splits that the model with these metrics was not trained on, the most telling first."""
    return ("test", "holdout") if LAST_FIT_LOSS in metrics else ("test", "holdout", "val")


def own_scores(setup: Setup, mean: Point, metrics: Metrics) -> Iterator[Scores]:
    """For each held agent. One that has no other rows is scored on those that it trains on."""
    scorer, splits = Scorer(setup, for_sending=False), _scored_splits(metrics)
    unscored = np.sum([getattr(setup, split).counts for split in splits], axis=0) == 0
    by_split = {split: scorer.score_each_agent(mean, split) for split in splits}
    on_train = scorer.score_each_agent(mean, "train") if unscored.any() else []
    for held in range(len(setup.agents)):
        found: Scores = {}
        for split, by_agent in by_split.items():
            found |= add_prefix(split, by_agent[held].metrics())
        if unscored[held]:
            found |= add_prefix("train", on_train[held].metrics())
        yield {name: value for name, value in found.items() if np.isfinite(value)}


def write_classification(
    stage: Stage,
    mean: Point,
    metrics: Metrics,
    folder: RunFolder,
    shared: Sequence[RunFolder],
) -> None:
    """Write each site's confusion matrix for the leading score, and their sum if that may leave."""
    setup = stage.setup
    split: Split = (
        "test" if setup.extremes.any_has_test else "holdout" if setup.rows.holdout else "val"
    )
    if split not in _scored_splits(metrics):
        return
    if len(setup.agents) <= MOST_SCORED_AGENTS:
        by_agent = count_confusions(setup, mean, split, for_sending=False)
        for agent, counts in zip(setup.agents, by_agent, strict=True):
            if counts.matrix:
                path = folder.node(agent.name).private / CLASSIFICATION
                write_json(path, format_confusions(counts, split))
    if stage.release.shares_exact_scores:
        (own,) = count_confusions(setup, mean, split, for_sending=True)
        pooled = stage.transport.merge(own)
        if pooled.matrix:
            for each in shared:
                write_json(each.path / CLASSIFICATION, format_confusions(pooled, split))


def write_own_scores(
    setup: Setup, mean: Point, metrics: Metrics, folder: RunFolder, warn: Warn
) -> None:
    """What pooled scores hide: how the model does at each site."""
    if len(setup.agents) > MOST_SCORED_AGENTS or not defines(setup.problem, "predict"):
        return
    for agent, own in zip(setup.agents, own_scores(setup, mean, metrics), strict=True):
        path = folder.node(agent.name).scores
        write_json(path, own)
        if doubts.worse_than_chance(own):
            message = (
                f"at {agent.name} the model does worse than chance; check its labels, and {path}"
            )
            warn(RunWarning(WarningKind.WORSE_THAN_CHANCE, message, agent.name))


def _export(setup: Setup, point: Point, held: int, local: bool) -> Named:
    named = {
        f"{prefix}.{name}": value
        for prefix, layout, flat in (("x", setup.x, point.x), ("model", setup.y, point.y))
        for name, value in layout.export(flat[held], local).items()
    }
    for name in setup.x.per_row if local else ():  # without the padding up to the largest agent
        named[f"x.{name}"] = named[f"x.{name}"][: setup.train.counts[held]]
    return named
