"""Applies the problem to whole splits, and sums up how well it does on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.data.shards import Block
from dsbo_node.data.small_numbers import NO_MINIMUM
from dsbo_node.data.sparse import row_range
from dsbo_node.engine.evaluation import scores
from dsbo_node.engine.evaluation.ranking import Ranking
from dsbo_node.engine.evaluation.scores import Sums
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.problems.batched_call import Function
from dsbo_node.problems.oracle import scalar
from dsbo_node.problems.problem import Named, defines
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.user_code import user_code

ROWS_AT_ONCE = 4096
# A user's loss comes only as a mean, so its standard error comes from groups of a block's rows.
MOST_GROUPS, FEWEST_ROWS = 16, 4
_SCORES = "(scores)"  # no metric is named so


@dataclass(frozen=True)
class RowLosses:
    """One for each held-out row of this process, always in the same order."""

    values: Tensor
    groups: int  # how many of them are independent


class Scorer:
    """It uses only this process's rows, and never the transport.

    Its sums are exact, unless they are `for_sending`, and so follow the rule for small numbers.
    """

    def __init__(self, setup: Setup, all_rows: bool = False, for_sending: bool = False) -> None:
        self._setup = setup.without_small_splits() if for_sending else setup
        self._form, self.min_rows = setup.call.form, setup.min_rows if for_sending else NO_MINIMUM
        self._budget = None if all_rows else setup.eval_rows
        self._rows_at_once = max(64, ROWS_AT_ONCE // len(setup.agents))
        if setup.eval_rows and isinstance(size := setup.run.algorithm.batch_size, int):
            self._rows_at_once = size  # a model that needs a budget may fit no more in memory

    def apply(
        self, function: Function, point: Point, split: Split
    ) -> Iterator[tuple[Block, Named]]:
        """A problem's function on the rows of a split, some at a time, in eval mode."""
        setup = self._setup
        for block in getattr(setup, split).blocks(self._rows_at_once, self._budget):
            at_x = point.x[block.agents]
            x = setup.call.x_views(at_x, block.rows if split == "train" else None)
            with setup.x.evaluating(), setup.y.evaluating(), user_code():
                results = setup.call(function, x, setup.y.views(point.y[block.agents]), block, 0)
            yield block, results

    def sums(self, point: Point, split: Split) -> Sums:
        sums, ranking = Sums(), Ranking(self.min_rows)
        for block, results in self.apply(partial(self._measure, split), point, split):
            sums = scores.add(sums, self._tally(split, block, results, ranking))
        return sums | _ranked(split, ranking)

    def sums_by_agent(self, point: Point, split: Split) -> list[Sums]:
        found: list[Sums] = [{} for _ in self._setup.agents]
        rankings = [Ranking(self.min_rows) for _ in found]
        measure = partial(self._measure, "test" if split == "train" else split)
        for block, results in self.apply(measure, point, split):
            for held in range(block.agents.start, block.agents.stop):
                one = slice(held - block.agents.start, held - block.agents.start + 1)
                targets = (block.tensors[-1][one],) if _SCORES in results else ()
                own = Block(slice(held, held + 1), block.rows[one], partial(tuple, targets))
                of_agent = {name: values[one] for name, values in results.items()}
                sums = self._tally(split, own, of_agent, rankings[held])
                found[held] = scores.add(found[held], sums)
        return [own | _ranked(split, each) for own, each in zip(found, rankings, strict=True)]

    def local_sums(self, own: Point) -> Sums:
        """Each agent's own model on its test rows: as they are, and in its own mix of classes."""
        setup, sums, hits = self._setup, Sums(), []
        for block, results in self.apply(partial(self._measure, "test"), own, "test"):
            sums = scores.add(sums, self._tally("test", block, results, prefix="local_test"))
            labels = block.tensors[-1]
            has_classes = setup.description["classifies"] and labels.dim() == 2
            if _SCORES in results and has_classes and not setup.train.is_lazy:
                guessed = scores.guesses(results[_SCORES].reshape(labels.numel(), -1))
                hits.append((block.agents, labels.long(), guessed.view_as(labels) == labels))
        return sums | ({"own_test_accuracy": self._in_own_mix(hits)} if hits else {})

    def _in_own_mix(self, hits: list[tuple[slice, Tensor, Tensor]]) -> list[float]:
        """Each class counts as much as it does among the agent's training rows."""
        setup = self._setup
        classes = 1 + max(int(split.tensors[-1].max()) for split in (setup.train, setup.test))
        trained, tested, right = setup.start.x.new_zeros(3, len(setup.agents), classes)
        for block in setup.train.blocks():
            labels = block.tensors[-1].long()
            counted = (labels >= 0).to(trained)
            trained[block.agents].scatter_add_(1, labels.clamp_min(0), counted)
        for agents, labels, is_right in hits:
            tested[agents].scatter_add_(1, labels, torch.ones_like(labels).to(tested))
            right[agents].scatter_add_(1, labels, is_right.to(right))
        shares = trained * (tested > 0)
        accuracy = (shares * right / tested.clamp_min(1)).sum(1) / shares.sum(1)
        return [float(accuracy.nansum()), int(accuracy.isfinite().sum())]

    def held_out_losses(self, point: Point) -> RowLosses:
        problem = self._setup.problem

        def losses(x: Any, y: Any, rows: Rows) -> Named:
            if isinstance(problem, Supervised):
                return {"loss": problem.row_losses(x, y, rows)}
            spans = torch.arange(len(rows[0])).tensor_split(_groups(len(rows[0])))
            groups = (tuple(row_range(t, int(s[0]), int(s[-1]) + 1) for t in rows) for s in spans)
            means = [
                scalar(problem.upper(x, y, self._form.batch(g)), "upper").expand(len(g[0]))
                for g in groups
            ]
            return {"loss": torch.cat(means)}

        found = [results["loss"] for _, results in self.apply(losses, point, "holdout")]
        count = int if isinstance(problem, Supervised) else _groups
        return RowLosses(
            torch.cat([point.y.new_zeros(0), *(each.flatten() for each in found)]),
            sum(len(each) * count(each.shape[1]) for each in found),
        )

    def _measure(self, split: Split, x: Any, y: Any, rows: Rows) -> Named:
        problem, batch = self._setup.problem, self._form.batch(rows)
        if split == "train":
            return {"loss": scalar(problem.lower(x, y, batch), "lower")}
        means = {
            name: scalar(torch.as_tensor(value), "metrics")
            for name, value in problem.metrics(x, y, batch).items()
        }
        if split == "val":
            means["loss"] = scalar(problem.upper(x, y, batch), "upper")
        if defines(problem, "predict"):
            means[_SCORES] = problem.predict(x, y, self._form.features(rows))
        return means

    def _tally(
        self,
        split: Split,
        block: Block,
        results: Named,
        ranking: Ranking | None = None,
        prefix: str = "",
    ) -> Sums:
        """The rows' scores also go into `ranking`, if the split has an AUC."""
        setup, means, prefix = self._setup, dict(results), prefix or split
        rows, sums = block.rows.shape[1], Sums()
        if split != "train" or _SCORES in means:
            sums[f"{prefix}:rows"] = [block.rows.numel()]
        if _SCORES in means:
            targets = block.tensors[-1].flatten(0, 1)
            outputs = means.pop(_SCORES)
            is_by_row = outputs.dim() > 1 and outputs.shape[1] == rows
            outputs = outputs.flatten(0, 1) if is_by_row else outputs.reshape(len(targets), -1)
            tallies = scores.tally(outputs, targets, setup.description["classifies"])
            has_auc = split in ("test", "holdout") or (split == "val" and not setup.rows.has_test)
            if ranking and has_auc and setup.description["classifies"]:
                ranking.add(block.agents, outputs, targets)
            sums |= {f"{prefix}:{kind}": total for kind, total in tallies.items()}
        if "loss" in means:  # agents count as in the objective
            counts = getattr(setup, split).counts_within(self._budget)
            shares = setup.weights[block.agents] * rows / counts[block.agents]
            total = float(means.pop("loss").cpu().numpy() @ shares)
            sums[f"{prefix}_loss"] = [total, float(shares.sum())]
        for name, values in means.items():
            sums[f"{prefix}_{name}"] = [float(values.double().sum()) * rows, block.rows.numel()]
        return sums


def _ranked(split: Split, ranking: Ranking) -> Sums:
    return {f"{split}:ranking": counts} if (counts := ranking.histograms()) else {}


def _groups(rows: int) -> int:
    return max(min(MOST_GROUPS, rows // FEWEST_ROWS), 1)
