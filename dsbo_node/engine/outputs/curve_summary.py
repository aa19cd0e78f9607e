"""These functions say in summary.json which terms of a model matter most, and what they explain."""

from typing import Any

import torch

from dsbo_node.data.agent_data import Rows
from dsbo_node.data.partition import Split
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.calibration import Calibration
from dsbo_node.problems.problem import NamedTensors
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.basis import BlendedScoreSums

MOST_TERMS = 10


def list_important_terms(setup: Setup, mean: BilevelIterate) -> list[dict[str, Any]]:
    """Return the first rows of `Result.importance()`, which follow from the shared model alone."""
    # These import Arrow, which only a run with a table needs.
    from dsbo_node.data.basis.effects import evaluate_terms, rank_terms
    from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

    info = setup.data_infos[0]
    assert info.basis and info.schema
    x, y = setup.x.views(mean.x[0]), setup.y.views(mean.y[0])
    calibration = Calibration.of(setup.run.problem, setup.input_spec, x)
    weights = calibration.fold_into(y["weight"].T.double().numpy(force=True))
    terms = evaluate_terms(info.basis, TableEncoder.from_json(info.schema), weights[:, None])
    return [
        {"term": term.name, "kind": term.kind, "importance": term.deviations[0]}
        for term in rank_terms(terms)[:MOST_TERMS]
    ]


def describe_blend(setup: Setup, mean: BilevelIterate, merge: MergeFunction) -> dict[str, float]:
    """Return the R² of the additive scores for the blended ones, together with all members.

    Only `auto` has that entry, and only if some member has enough rows to send their sums.
    """
    if not setup.run.problem.may_have_network:
        return {}
    basis = setup.data_infos[0].basis
    if not basis or not basis.has_network:
        return {"explained_by_curves": 1.0}
    total = merge(_sum_blended_scores(setup, mean, "holdout"))
    if not total.rows:
        total = merge(_sum_blended_scores(setup, mean, "val"))
    if not total.rows:
        return {}
    spread = total.squares - sum(each**2 for each in total.totals) / total.rows
    return {"explained_by_curves": max(1 - total.residual_squares / max(spread, 1e-12), 0.0)}


def _sum_blended_scores(setup: Setup, mean: BilevelIterate, split: Split) -> BlendedScoreSums:
    problem = setup.problem
    assert isinstance(problem, WeightDecayTuning)
    model = problem.model

    def measure(x: Any, y: Any, rows: Rows) -> NamedTensors:
        scores = torch.stack([model.predict(y, rows[0]), model.compute_scores(y, rows[0])], dim=1)
        scores = scores[:, :, : problem.loss.outputs]  # A baseline hazard is the same in all rows.
        if scores.shape[2] > 1:  # What all classes get alike changes no prediction.
            scores = scores - scores.mean(2, keepdim=True)
        return {"scores": scores}

    total = BlendedScoreSums(0, (0.0,) * problem.loss.outputs, squares=0.0, residual_squares=0.0)
    for _, results in Scorer(setup, for_sending=True).apply(measure, mean, split):
        blended, additive = results["scores"].flatten(0, 1).double().unbind(1)
        of_block = BlendedScoreSums(
            rows=len(blended),
            totals=tuple(blended.sum(0).tolist()),
            squares=float(blended.square().sum()),
            residual_squares=float((blended - additive).square().sum()),
        )
        total = total.join(of_block)
    return total
