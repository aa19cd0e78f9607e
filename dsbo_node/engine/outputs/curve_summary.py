"""These functions say in summary.json which terms of an additive model matter most."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.problem import NamedTensors, Problem

MOST_TERMS = 10


def list_important_terms(setup: Setup, mean: BilevelIterate) -> list[dict[str, Any]]:
    """Return the first rows of `Result.importance()`, which follow from the shared model alone."""
    # These import Arrow, which only a run with a table needs.
    from dsbo_node.data.basis.effects import evaluate_terms, rank_terms
    from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

    info = setup.data_infos[0]
    assert info.basis and info.schema
    x, y = setup.x.views(mean.x[0]), setup.y.views(mean.y[0])
    weights = calibrate_weights(setup.problem, x, y["weight"], site_weight=None)
    terms = evaluate_terms(info.basis, TableEncoder.from_json(info.schema), weights)
    return [
        {"term": term.name, "kind": term.kind, "importance": term.deviations[0]}
        for term in rank_terms(terms)[:MOST_TERMS]
    ]


@torch.no_grad()
def calibrate_weights(
    problem: Problem, x: NamedTensors, weight: Tensor, site_weight: Tensor | None
) -> NDArray[np.float64]:
    """Return the weights that give the problem's predictions, as `evaluate_terms` takes them."""
    assert isinstance(problem, WeightDecayTuning)
    parts = [weight] if site_weight is None else [weight + site_weight, site_weight]
    stacked = torch.stack(parts).double().permute(2, 0, 1)
    # Calibration scales and shifts the scores, and only the whole intercept takes the shift.
    shift = problem.calibrate(x, torch.zeros_like(stacked[0, 0]))
    calibrated = problem.calibrate(x, stacked) - shift
    calibrated[0, 0] += shift
    return calibrated.cpu().numpy()
