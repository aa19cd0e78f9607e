"""Many metrics are the mean of one value for each row, and this module computes those values.

They are in units that do not depend on the model, so two models' values can be subtracted. For a
metric that is a ratio of sums, such as R², a row's value is the metric plus the row's influence on
it. The values' spread then gives the error of the delta method.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dsbo_node.config.task import Task
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.input_spec import get_target_scaling
from dsbo_node.engine.evaluation.classifier_outputs import predict_classes
from dsbo_node.engine.evaluation.prediction_sums import compute_deviances
from dsbo_node.problems.losses import as_logits
from dsbo_node.problems.rate_losses import SurvivalLoss
from dsbo_node.summaries.event_scores import DevianceMoments
from dsbo_node.summaries.scores import ClassCounts, RegressionMoments, SplitScores
from launcher.evaluation.labelled_file import ModelOutputs
from launcher.evaluation.stored_model import StoredModel

RowValues = dict[str, NDArray[np.float64]]

# Two models are judged by this metric, of which less is better.
LOSS_BY_TASK: dict[Task, str] = {
    "classification": "log_loss",
    "regression": "mse",
    "counts": "poisson_deviance",
    "survival": "log_loss",
}


def compute_row_values(model: StoredModel, rows: ModelOutputs, pooled: SplitScores) -> RowValues:
    """Return each row's value of the task's metrics, by name. `pooled` has all sites' sums."""
    outputs, targets, rates = rows.outputs, rows.targets, model.common.rates
    if pooled.classes:
        values = _compare_classes(outputs, targets, pooled.classes)
    elif pooled.regression:
        _, scale = get_target_scaling(model.input_spec)
        values = _compare_quantities(scale * outputs[:, 0], scale * targets, pooled.regression)
    elif pooled.deviance:
        assert rates
        values = _compare_counts(outputs, targets, rates, pooled.deviance)
    else:
        assert rates
        values = {"log_loss": SurvivalLoss(rates=rates).negative_log_likelihoods(outputs, targets)}
    return {name: each.numpy() for name, each in values.items()}


def _compare_classes(outputs: Tensor, labels: Tensor, pooled: ClassCounts) -> dict[str, Tensor]:
    logits = as_logits(outputs)
    is_correct = (predict_classes(outputs) == labels).double()
    class_rows = outputs.new_tensor(pooled.rows)
    recalls = outputs.new_tensor(pooled.correct) / class_rows
    weights = class_rows.sum() / class_rows.count_nonzero() / class_rows
    values = {
        "accuracy": is_correct,
        "balanced_accuracy": recalls.nanmean() + weights[labels] * (is_correct - recalls[labels]),
        "log_loss": functional.cross_entropy(logits, labels, reduction="none"),
    }
    if logits.shape[1] == 2:
        values["brier_score"] = (logits.softmax(1)[:, 1] - labels).square()
    return values


def _compare_quantities(
    predicted: Tensor, observed: Tensor, pooled: RegressionMoments
) -> dict[str, Tensor]:
    errors = predicted - observed
    values = {"mse": errors.square(), "mae": errors.abs()}
    metrics = pooled.metrics()
    if "r2" in metrics:
        deviations = (observed - pooled.t / pooled.count).square()
        variance = metrics["trivial_rmse"] ** 2
        values["r2"] = _split_explained_share(metrics["r2"], values["mse"], deviations, variance)
    return values


def _compare_counts(
    outputs: Tensor, targets: Tensor, rates: EventRates, pooled: DevianceMoments
) -> dict[str, Tensor]:
    deviances = compute_deviances(outputs, targets, rates)
    values = {"poisson_deviance": deviances}
    metrics = pooled.metrics()
    if "deviance_explained" in metrics:
        _, _, events, exposure = pooled.totals
        same_for_all = torch.full_like(outputs, math.log(events / exposure / rates.rates[0]))
        values["deviance_explained"] = _split_explained_share(
            metrics["deviance_explained"],
            deviances,
            trivial_losses=compute_deviances(same_for_all, targets, rates),
            trivial_mean=metrics["trivial_poisson_deviance"],
        )
    return values


def _split_explained_share(
    share: float, losses: Tensor, trivial_losses: Tensor, trivial_mean: float
) -> Tensor:
    """Return the rows' values of a `share` that is one minus the ratio of the two mean losses."""
    return share - (losses - (1 - share) * trivial_losses) / trivial_mean
