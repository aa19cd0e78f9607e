"""This hook decides on held-out rows how much of `model: auto` its network gives, if any.

It looks at fixed rounds, whatever `eval_every` is. Each site scores its own current model, which is
nearly the mean one after an exchange, so a look costs one merge of a dozen numbers.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dsbo_node.algorithms.dsgda_local import DsgdaLocal
from dsbo_node.algorithms.update_rules.muon import NetworkSteering
from dsbo_node.data.agent_data import Rows
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.hooks.base import Hook, TrainingResult
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.models.additive import AdditiveModel
from dsbo_node.problems.problem import NamedTensors
from dsbo_node.summaries.basis import BlendLosses

SHARES = np.linspace(0, 1, 11)
LOOKS = 10  # in a run
# Few held-out rows say little, so the share has a normal prior.
USUAL_SHARE = 0.5
SHARE_DEVIATION = 0.3
# From this part of the run on, a network is dropped unless it may lower the loss by `SMALLEST_GAIN`
# of its value, at the share with the position `MODEST`.
EARLIEST_DROP = 0.3
SMALLEST_GAIN = 0.003
MODEST = 3


class NetworkBlending(Hook):
    """This hook steers the network. All that it decides is kept in the algorithm's state."""

    def on_round_end(self, runner: AlgorithmRunner) -> None:
        algorithm = runner.algorithm
        assert isinstance(algorithm, DsgdaLocal)
        horizon = runner.progress.horizon
        is_last = runner.done == runner.setup.run.algorithm.rounds
        is_due = is_last or runner.done % math.ceil(horizon / LOOKS) == 0
        if not is_due or not algorithm.trains_network(runner.state):
            return
        total = runner.transport.merge(_sum_blend_losses(runner))
        if not total.trivial:  # No present member has enough held-out rows.
            return
        problem = runner.setup.problem
        assert isinstance(problem, WeightDecayTuning)
        # Twice the mean loss is a regression's mean squared residual, and a mean deviance.
        mean_square = 2 * min(total.by_share) / runner.setup.split_totals.holdout
        dispersion = problem.loss.estimate_dispersion(mean_square)
        losses = np.array(total.by_share) / max(dispersion, 1e-12)
        may_drop = runner.done >= EARLIEST_DROP * horizon
        is_dropped = may_drop and not _may_help(losses)
        steering = NetworkSteering(
            share=0.0 if is_dropped else _choose_share(losses),
            unexplained=float(np.clip(min(total.by_share) / total.trivial, 0.001, 1.0)),
            is_dropped=is_dropped,
        )
        algorithm.steer_network(runner.state, steering)

    def summarize(self, runner: AlgorithmRunner, result: TrainingResult) -> dict[str, Any]:
        return {"network_share": result.metrics.get("network_share", 0.0)}


def _choose_share(losses: NDArray[np.float64]) -> float:
    """Return the likeliest share among those whose summed log loss is no higher than that of 0."""
    prior = ((SHARES - USUAL_SHARE) / SHARE_DEVIATION) ** 2 / 2
    return round(float(SHARES[np.where(losses <= losses[0], losses + prior, np.inf).argmin()]), 1)


def _may_help(losses: NDArray[np.float64]) -> bool:
    """Say whether the gain of a modest share, plus its standard error, is worth more training."""
    # If a summed log loss is a s + b s² in the share s, the variance of a is about 2 b.
    quadratic = max(np.polyfit(SHARES, losses, 2)[0], 0.0)
    error = SHARES[MODEST] * math.sqrt(2 * quadratic)
    return bool(losses[0] - losses[MODEST] + error > SMALLEST_GAIN * losses[0])


def _sum_blend_losses(runner: AlgorithmRunner) -> BlendLosses:
    setup = runner.setup
    problem = setup.problem
    assert isinstance(problem, WeightDecayTuning)
    model = problem.model
    assert isinstance(model, AdditiveModel)
    # Without classes the trivial scores are 0, which stands for the mean or the usual rates.
    by_class = setup.start.y.new_tensor(setup.data_infos[0].row_counts.by_class or (1, 1))
    logits = (by_class + 1).log()
    trivial = logits if len(logits) > 2 else logits[1:] - logits[:1]

    def measure(x: Any, y: Any, rows: Rows) -> NamedTensors:
        additive = model.compute_scores(y, rows[0])
        network = model.compute_network_scores(y, rows[0], None)
        candidates = [torch.lerp(additive, network, share) for share in SHARES.tolist()]
        losses = [problem.validation_losses(x, scores, rows).sum() for scores in candidates]
        losses.append(problem.loss.losses(trivial.expand_as(additive), rows[-1]).sum())
        return {"losses": torch.stack(losses)}

    total = np.zeros(len(SHARES) + 1)
    for _, results in Scorer(setup, for_sending=True).apply(measure, runner.point, "holdout"):
        total += results["losses"].double().sum(0).cpu().numpy()
    return BlendLosses(by_share=tuple(total[:-1].tolist()), trivial=float(total[-1]))
