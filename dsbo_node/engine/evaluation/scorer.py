"""The scorer applies the problem to whole splits, and sums up how well a model does on them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.agent_data import Rows
from dsbo_node.data.input_spec import get_target_scaling
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.partition import Indices, Split
from dsbo_node.data.row_stores import MultiAgentRowBlock
from dsbo_node.data.sparse_tensors import slice_rows
from dsbo_node.engine.evaluation.classifier_outputs import predict_classes
from dsbo_node.engine.evaluation.concordance import SurvivalHistogramBuilder
from dsbo_node.engine.evaluation.prediction_sums import sum_deviances, sum_predictions
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.oracles.base import require_scalar
from dsbo_node.problems.oracles.per_agent_caller import AgentFunction
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.problems.user_code import user_code
from dsbo_node.summaries.scores import Mean, SplitScores

ROWS_AT_ONCE = 4096
# For a linear model with so few weights, such a block would be mostly overhead.
NARROW_MODEL_SIZE, ROWS_AT_ONCE_IF_NARROW = 256, 32_768
# A user's loss comes only as a mean, so its standard error comes from groups of a block's rows.
MOST_GROUPS = 16
FEWEST_ROWS_IN_GROUP = 4
# The model's outputs come back beside the problem's metrics, under a name that no metric has.
_OUTPUTS = "(outputs)"

HistogramBuilder = ScoreHistogramBuilder | SurvivalHistogramBuilder


@dataclass(frozen=True)
class RowLosses:
    """These are the losses of this process's held-out rows, always in the same order.

    `groups` says how many of them are independent.
    """

    values: Tensor
    groups: int


@dataclass(frozen=True)
class SiteLosses:
    """These are the losses of one agent's rows in a split, always in the same order.

    Rows with equal numbers in `groups` are not independent.
    """

    values: NDArray[np.float64]
    groups: NDArray[np.int64]


@dataclass(frozen=True)
class _CheckedPredictions:
    """These say which of a block's rows were classified correctly, by agent and row."""

    agents: slice
    labels: Tensor
    is_correct: Tensor


class Scorer:
    """A scorer scores models on this process's rows. It sends nothing itself.

    Args:
        setup: The problem and the rows.
        all_rows: Whether to use every row, even if `eval_rows` limits evaluations.
        for_sending: Whether the sums will leave the site, and so must follow the rule for small
            numbers. Otherwise they are exact.
        rows_at_once: The most rows of an agent in one block, if not the usual number.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        for_sending: bool,
        all_rows: bool = False,
        rows_at_once: int | None = None,
    ) -> None:
        self._setup = setup.without_small_splits() if for_sending else setup
        self.min_rows = setup.min_rows if for_sending else NO_MINIMUM
        self._form = setup.call.form
        self._rates = setup.data_infos[0].rates
        self._most_rows = None if all_rows else setup.eval_rows
        is_narrow = setup.run.problem.is_linear and setup.y.size <= NARROW_MODEL_SIZE
        in_a_block = ROWS_AT_ONCE_IF_NARROW if is_narrow else ROWS_AT_ONCE
        self.rows_at_once = rows_at_once or max(64, in_a_block // len(setup.agents))
        batch_size = setup.run.algorithm.batch_size
        if setup.eval_rows and isinstance(batch_size, int):
            # A model whose evaluations are limited may fit no more than a batch in memory.
            self.rows_at_once = batch_size

    def apply(
        self, function: AgentFunction, point: BilevelIterate, split: Split
    ) -> Iterator[tuple[MultiAgentRowBlock, NamedTensors]]:
        """Yield each block of the split's rows, with what `function` gives for it in eval mode."""
        setup = self._setup
        for block in getattr(setup, split).blocks(self.rows_at_once, self._most_rows):
            x = setup.call.x_views(point.x[block.agents], block.rows if split == "train" else None)
            with setup.x.evaluating(), setup.y.evaluating(), user_code():
                results = setup.call(function, x, setup.y.views(point.y[block.agents]), block, 0)
            yield block, results

    def score(self, point: BilevelIterate, split: Split) -> SplitScores:
        """Return the sums of all held agents together. On training rows, there is only a loss."""
        measure = self._measure_lower_loss if split == "train" else partial(self._measure, split)
        total = SplitScores()
        histogram = self._start_histogram()
        for block, results in self.apply(measure, point, split):
            total = total.join(self._sum_block(split, block, results, histogram))
        return _add_histogram(total, histogram)

    def score_each_agent(
        self, point: BilevelIterate, split: Split, with_ranking: bool = True
    ) -> list[SplitScores]:
        """Return each held agent's own sums. Training rows are scored as test rows would be."""
        totals = [SplitScores() for _ in self._setup.agents]
        histograms = [self._start_histogram() if with_ranking else None for _ in totals]
        for block, results in self.apply(partial(self._measure, split), point, split):
            for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
                one = slice(offset, offset + 1)
                # Rows that load lazily are read only if their targets are needed.
                targets = (block.targets[one],) if _OUTPUTS in results else ()
                own_block = MultiAgentRowBlock(
                    slice(held, held + 1), block.rows[one], partial(tuple, targets)
                )
                own_results = {name: values[one] for name, values in results.items()}
                sums = self._sum_block(split, own_block, own_results, histograms[held])
                totals[held] = totals[held].join(sums)
        return list(map(_add_histogram, totals, histograms))

    def score_own_models(self, own: BilevelIterate) -> tuple[SplitScores, Mean | None]:
        """Score each agent's own model on its test rows.

        For a classifier, also return the accuracy in each agent's own mix of classes.
        """
        setup = self._setup
        total = SplitScores()
        checked = []
        for block, results in self.apply(partial(self._measure, "test"), own, "test"):
            total = total.join(self._sum_block("test", block, results, histogram=None))
            labels = block.targets
            has_one_label = setup.input_spec["classifies"] and labels.dim() == 2
            if _OUTPUTS in results and has_one_label and not setup.train.is_lazy:
                predicted = predict_classes(results[_OUTPUTS].reshape(labels.numel(), -1))
                is_correct = predicted.view_as(labels) == labels
                checked.append(_CheckedPredictions(block.agents, labels.long(), is_correct))
        return total, self._weigh_by_training_classes(checked) if checked else None

    def _start_histogram(self) -> HistogramBuilder:
        if self._rates and self._rates.task == "survival":
            return SurvivalHistogramBuilder(self._rates, self.min_rows)
        return ScoreHistogramBuilder(self.min_rows)

    def _weigh_by_training_classes(self, checked: list[_CheckedPredictions]) -> Mean:
        """Return the agents' mean accuracy if each class counts as in its agent's training rows."""
        setup = self._setup
        classes = 1 + max(int(split.tensors[-1].max()) for split in (setup.train, setup.test))
        trained, tested, correct = setup.start.x.new_zeros(3, len(setup.agents), classes)
        for block in setup.train.blocks():
            labels = block.targets.long()
            is_labelled = (labels >= 0).to(trained)
            trained[block.agents].scatter_add_(1, labels.clamp_min(0), is_labelled)
        for each in checked:
            ones = torch.ones_like(each.labels).to(tested)
            tested[each.agents].scatter_add_(1, each.labels, ones)
            correct[each.agents].scatter_add_(1, each.labels, each.is_correct.to(correct))
        weights = trained * (tested > 0)
        accuracies = (weights * correct / tested.clamp_min(1)).sum(1) / weights.sum(1)
        return Mean(total=float(accuracies.nansum()), weight=int(accuracies.isfinite().sum()))

    def compute_held_out_losses(self, point: BilevelIterate) -> RowLosses:
        has_row_losses = isinstance(self._setup.problem, SupervisedProblem)
        pieces = [point.y.new_zeros(0)]
        groups = 0
        for _, results in self.apply(self._measure_row_losses, point, "holdout"):
            agents, rows = results["loss"].shape[:2]
            pieces.append(results["loss"].flatten())
            groups += agents * (rows if has_row_losses else _count_groups(rows))
        return RowLosses(torch.cat(pieces), groups)

    def compute_losses_by_agent(self, point: BilevelIterate, split: Split) -> dict[int, SiteLosses]:
        """Return the losses of each held agent that has rows in the split, by its position."""
        values, groups = defaultdict(list), defaultdict(list)
        for block, results in self.apply(self._measure_row_losses, point, split):
            losses = results["loss"].numpy(force=True).astype(np.float64)
            agents = range(block.agents.start, block.agents.stop)
            for held, own, rows in zip(agents, losses, block.rows.numpy(force=True), strict=True):
                values[held].append(own)
                groups[held].append(self._find_groups(held, split, rows))
        return {
            held: SiteLosses(np.concatenate(values[held]), np.concatenate(groups[held]))
            for held in values
        }

    def _find_groups(self, held: int, split: Split, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Give one number to those of a block's rows that belong together, or share one loss."""
        if not isinstance(self._setup.problem, SupervisedProblem):
            parts = np.array_split(rows, _count_groups(len(rows)))
            return np.concatenate([np.full(len(part), part[0]) for part in parts])
        groups = self._setup.data_infos[held].groups.get(split)
        return rows if groups is None else groups[rows]

    def _measure_row_losses(self, x: Any, y: Any, rows: Rows) -> NamedTensors:
        """Return each row's loss. Under a user's problem, that is the mean loss of its group."""
        problem = self._setup.problem
        if isinstance(problem, SupervisedProblem):
            return {"loss": problem.row_losses(x, y, rows)}
        losses = []
        for numbers in torch.arange(len(rows[0])).tensor_split(_count_groups(len(rows[0]))):
            group = tuple(slice_rows(part, int(numbers[0]), int(numbers[-1]) + 1) for part in rows)
            mean_loss = require_scalar(problem.upper(x, y, self._form.batch(group)), "upper")
            losses.append(mean_loss.expand(len(numbers)))
        return {"loss": torch.cat(losses)}

    def _measure_lower_loss(self, x: Any, y: Any, rows: Rows) -> NamedTensors:
        return {
            "loss": require_scalar(self._setup.problem.lower(x, y, self._form.batch(rows)), "lower")
        }

    def _measure(self, split: Split, x: Any, y: Any, rows: Rows) -> NamedTensors:
        """Return the problem's metrics, the model's outputs, and on validation rows the loss."""
        problem = self._setup.problem
        batch = self._form.batch(rows)
        results = {
            name: require_scalar(torch.as_tensor(value), "metrics")
            for name, value in problem.metrics(x, y, batch).items()
        }
        if split == "val":
            results["loss"] = require_scalar(problem.upper(x, y, batch), "upper")
        if defines(problem, "predict"):
            results[_OUTPUTS] = problem.predict(x, y, self._form.features(rows))
        return results

    def _sum_block(
        self,
        split: Split,
        block: MultiAgentRowBlock,
        results: NamedTensors,
        histogram: HistogramBuilder | None,
    ) -> SplitScores:
        """Sum up one block's results. Its outputs also go into `histogram`, if that is given."""
        means = dict(results)
        outputs = means.pop(_OUTPUTS, None)
        losses = means.pop("loss", None)
        sums = SplitScores()
        if outputs is not None:
            sums = self._sum_outputs(split, block, outputs, histogram)
        rows_of_each_agent = block.rows.shape[1]
        user_metrics = {
            name: Mean(float(values.double().sum()) * rows_of_each_agent, block.rows.numel())
            for name, values in means.items()
        }
        reports_rows = split != "train" or outputs is not None
        return replace(
            sums,
            rows=block.rows.numel() if reports_rows else 0,
            loss=None if losses is None else self._weigh_losses(split, block, losses),
            user_metrics=user_metrics,
        )

    def _sum_outputs(
        self,
        split: Split,
        block: MultiAgentRowBlock,
        outputs: Tensor,
        histogram: HistogramBuilder | None,
    ) -> SplitScores:
        setup = self._setup
        targets = block.targets.flatten(0, 1)
        if outputs.dim() > 1 and outputs.shape[1] == block.rows.shape[1]:
            outputs = outputs.flatten(0, 1)
        else:
            outputs = outputs.reshape(len(targets), -1)
        if self._rates and self._rates.task == "counts":
            return SplitScores(deviance=sum_deviances(outputs, targets, self._rates))
        if self._rates:
            if histogram:
                histogram.add(block.agents, outputs, targets)
            return SplitScores()
        classifies = setup.input_spec["classifies"]
        _, target_scale = get_target_scaling(setup.input_spec)
        sums = sum_predictions(outputs, targets, classifies, target_scale)
        has_auc = split in ("test", "holdout") or (
            split == "val" and not setup.extremes.any_has_test
        )
        if isinstance(histogram, ScoreHistogramBuilder) and classifies and has_auc:
            histogram.add(block.agents, outputs, targets)
            histogram.add_group_numbers(self._find_group_numbers(split, block))
        return sums

    def _find_group_numbers(self, split: Split, block: MultiAgentRowBlock) -> dict[int, Indices]:
        """Return the groups of the block's rows, for each agent at which rows belong together."""
        found = {}
        for held in range(block.agents.start, block.agents.stop):
            if (numbers := self._setup.data_infos[held].groups.get(split)) is not None:
                found[held] = numbers[block.rows[held - block.agents.start].numpy(force=True)]
        return found

    def _weigh_losses(self, split: Split, block: MultiAgentRowBlock, losses: Tensor) -> Mean:
        """Weigh each agent's mean loss on the block, so that agents count as in the objective."""
        setup = self._setup
        scored_rows = getattr(setup, split).count_rows_within_budget(self._most_rows)
        weights = setup.weights[block.agents] * block.rows.shape[1] / scored_rows[block.agents]
        return Mean(total=float(losses.cpu().numpy() @ weights), weight=float(weights.sum()))


def _add_histogram(sums: SplitScores, histogram: HistogramBuilder | None) -> SplitScores:
    if isinstance(histogram, SurvivalHistogramBuilder):
        return replace(sums, survival=histogram.build())
    return replace(sums, ranking=histogram.build()) if histogram else sums


def _count_groups(rows: int) -> int:
    return max(min(MOST_GROUPS, rows // FEWEST_ROWS_IN_GROUP), 1)
