"""These functions write the final model's scores at each site, and its confusion matrices."""

from collections.abc import Iterator, Sequence

import numpy as np

from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.partition import Split
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.evaluation.confusion import count_confusions, format_confusions
from dsbo_node.engine.evaluation.model_quality_warnings import is_worse_than_chance
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.hooks.base import SelectedModel
from dsbo_node.engine.start.setup import Setup
from dsbo_node.files.durable_storage import write_json
from dsbo_node.problems.problem import defines
from dsbo_node.run_directory.layout import CLASSIFICATION, MOST_SCORED_AGENTS, RunFolder
from dsbo_node.run_directory.metrics_file import LAST_FIT_LOSS, Metrics
from dsbo_node.summaries.scores import Scores, add_prefix


def compute_own_scores(setup: Setup, model: SelectedModel) -> Iterator[Scores]:
    """Yield the model's scores on each held agent's rows.

    An agent that has only training rows is scored on those.
    """
    scorer = Scorer(setup, for_sending=False)
    splits = _list_unfitted_splits(model.metrics)
    lacks_rows = np.sum([getattr(setup, split).counts for split in splits], axis=0) == 0
    by_split = {split: scorer.score_each_agent(model.point, split) for split in splits}
    on_train = scorer.score_each_agent(model.point, "train") if lacks_rows.any() else []
    for held in range(len(setup.agents)):
        scores: Scores = {}
        for split, by_agent in by_split.items():
            scores |= add_prefix(split, by_agent[held].metrics())
        if lacks_rows[held]:
            scores |= add_prefix("train", on_train[held].metrics())
        yield {name: value for name, value in scores.items() if np.isfinite(value)}


def write_own_scores(setup: Setup, model: SelectedModel, folder: RunFolder, warn: Warn) -> None:
    """Write how the model does at each site, which pooled scores hide."""
    if len(setup.agents) > MOST_SCORED_AGENTS or not defines(setup.problem, "predict"):
        return
    for agent, scores in zip(setup.agents, compute_own_scores(setup, model), strict=True):
        path = folder.node(agent.name).scores
        write_json(path, scores)
        if is_worse_than_chance(scores):
            message = (
                f"at {agent.name} the model does worse than chance; check its labels, and {path}"
            )
            warn(RunWarning(WarningKind.WORSE_THAN_CHANCE, message, agent.name))


def write_classification(
    active_view: ActiveView, model: SelectedModel, folder: RunFolder, shared: Sequence[RunFolder]
) -> None:
    """Write each site's confusion matrix, and their sum if exact scores may be shared."""
    setup = active_view.setup
    split = _choose_leading_split(setup)
    if split not in _list_unfitted_splits(model.metrics):
        return
    if len(setup.agents) <= MOST_SCORED_AGENTS:
        by_agent = count_confusions(setup, model.point, split, for_sending=False)
        for agent, counts in zip(setup.agents, by_agent, strict=True):
            if counts.matrix:
                path = folder.node(agent.name).private / CLASSIFICATION
                write_json(path, format_confusions(counts, split))
    if active_view.release.shares_exact_scores:
        (own,) = count_confusions(setup, model.point, split, for_sending=True)
        pooled = active_view.transport.merge(own)
        if pooled.matrix:
            for each in shared:
                write_json(each.path / CLASSIFICATION, format_confusions(pooled, split))


def _choose_leading_split(setup: Setup) -> Split:
    """Return the most telling split that any member has."""
    if setup.extremes.any_has_test:
        return "test"
    return "holdout" if setup.split_totals.holdout else "val"


def _list_unfitted_splits(metrics: Metrics) -> tuple[Split, ...]:
    """Return the splits that the model with these metrics was not trained on."""
    return ("test", "holdout") if LAST_FIT_LOSS in metrics else ("test", "holdout", "val")
