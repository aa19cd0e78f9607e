"""These functions write the final model's scores at each site, and checks of its predictions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.partition import Split
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.evaluation.model_quality_warnings import is_worse_than_chance
from dsbo_node.engine.evaluation.prediction_checks import (
    check_own_predictions,
    check_pooled_predictions,
)
from dsbo_node.engine.evaluation.row_predictions import RowPredictions
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.hooks.base import SelectedModel
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.files.durable_storage import write_json
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, RunFolder
from dsbo_node.run_directory.metrics_file import LAST_FIT_LOSS, Metrics
from dsbo_node.run_directory.prediction_files import write_prediction_files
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
        warn_if_worse_than_chance(scores, "the model", agent.name, path, warn)


def warn_if_worse_than_chance(
    scores: Scores, model: str, site: str, path: Path, warn: Warn
) -> None:
    """Tell a site if its own scores, which are stored at `path`, suggest reversed labels."""
    if is_worse_than_chance(scores):
        message = f"at {site} {model} does worse than chance; check its labels, and {path}"
        warn(RunWarning(WarningKind.WORSE_THAN_CHANCE, message, site))


def write_prediction_checks(
    active_view: ActiveView, model: SelectedModel, folder: RunFolder, shared: Sequence[RunFolder]
) -> None:
    """Write how the predictions compare with the outcomes, at each site and at all together.

    The second is left out unless exact scores may be shared.
    """
    setup, spec = active_view.setup, active_view.setup.input_spec
    if not defines(setup.problem, "predict"):
        return
    split = _choose_leading_split(setup)
    by_agent = {}
    if split in _list_unfitted_splits(model.metrics):
        by_agent = _predict_rows(setup, model.point, split)
    if len(setup.agents) <= MOST_SCORED_AGENTS:
        for held, agent in enumerate(setup.agents):
            own = check_own_predictions(by_agent[held], spec, split) if held in by_agent else {}
            write_prediction_files(folder.node(agent.name).private, own)
    if active_view.release.shares_exact_scores:
        pooled = check_pooled_predictions(
            [own for own in by_agent.values() if own.rows >= setup.count_rows_needed(split)],
            spec,
            split,
            min_rows=setup.min_rows,
            merge=active_view.transport.merge,
        )
        for each in shared:
            write_prediction_files(each.path, pooled)


def _predict_rows(setup: Setup, point: BilevelIterate, split: Split) -> dict[int, RowPredictions]:
    """Return the predictions of each held agent that has rows, if they can be checked."""

    def predict(x: Any, y: Any, rows: Rows) -> NamedTensors:
        return {"outputs": setup.problem.predict(x, y, setup.call.form.features(rows))}

    parts = defaultdict(list)
    for block, results in Scorer(setup, for_sending=False).apply(predict, point, split):
        agents = range(block.agents.start, block.agents.stop)
        for held, outputs, targets in zip(agents, results["outputs"], block.targets, strict=True):
            part = RowPredictions.from_outputs(outputs, targets, setup.input_spec)
            if part is None:
                return {}
            parts[held].append(part)
    return {held: RowPredictions.concatenate(own) for held, own in parts.items()}


def _choose_leading_split(setup: Setup) -> Split:
    """Return the most telling split that any member has."""
    if setup.extremes.any_has_test:
        return "test"
    return "holdout" if setup.split_totals.holdout else "val"


def _list_unfitted_splits(metrics: Metrics) -> tuple[Split, ...]:
    """Return the splits that the model with these metrics was not trained on."""
    return ("test", "holdout") if LAST_FIT_LOSS in metrics else ("test", "holdout", "val")
