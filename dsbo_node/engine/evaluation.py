"""Scores the agents' mean model and their own ones. It never changes the run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.data.shards import Block
from dsbo_node.engine import batch_norm, scores
from dsbo_node.engine.scores import Sums
from dsbo_node.engine.transport import Transport
from dsbo_node.engine.workspace import Workspace
from dsbo_node.graph.graph import Graph
from dsbo_node.problems.calls import Function
from dsbo_node.problems.oracle import scalar
from dsbo_node.problems.problem import Named, defines
from dsbo_node.problems.user_code import user_code

ROWS_AT_ONCE = 4096
SKETCH_SIZE = 512
_SCORES, _SUSPICION = "(scores)", "(suspicion)"  # no metric is named so


@dataclass(frozen=True)
class Point:
    """x and the model, with a leading agent axis."""

    x: Tensor
    y: Tensor


class Evaluator:
    def __init__(self, work: Workspace, graph: Graph, transport: Transport) -> None:
        self._work, self._graph, self._transport = work, graph, transport

    def mean(self, own: Point) -> Point:
        """The agents' mean of the shared variables, beside each agent's local ones."""
        sizes = [self._work.x.shared, self._work.y.shared]
        shared = torch.cat([own.x[:, : sizes[0]], own.y[:, : sizes[1]]], dim=1)
        x, y = self._transport.agree(shared / len(self._graph), "sum").split(sizes)
        work, mean = self._work, Point(_with_local(x, own.x), _with_local(y, own.y))
        if work.batch_norms.layers:
            rows = work.train.sample(0, batch_norm.ROWS, most_agents=1)
            with work.x.evaluating(), work.y.evaluating():
                work.batch_norms.measure(
                    work.problem, work.caller, mean.x, mean.y, rows, self._transport
                )
        return mean

    def apply(
        self, function: Function, point: Point, split: Split
    ) -> Iterator[tuple[Block, Named]]:
        """A problem's function on every row of a split, some at a time, in eval mode."""
        work = self._work
        for block in getattr(work, split).blocks(max(64, ROWS_AT_ONCE // len(work.agents))):
            x = work.caller.x_views(point.x[block.agents], block.rows if split == "train" else None)
            with work.x.evaluating(), work.y.evaluating(), user_code():
                results = work.caller(function, x, work.y.views(point.y[block.agents]), block, 0)
            yield block, results

    def evaluate(
        self, own: Point, hypergradient: Tensor | None, counters: Sums
    ) -> dict[str, float]:
        """All metrics. `counters` are (sum, divisor) pairs that ride along."""
        mean, sums = self.mean(own), counters
        for part in chain(
            self._sums(mean, "train", "train"),
            self._sums(mean, "val", "val"),
            self._sums(mean, "test", "test"),
            self._sums(own, "test", "local_test"),
        ):
            sums = scores.add(sums, part)
        squares = self._disagreement(own, mean) | self._hypergradient(hypergradient)
        totals = self._transport.merge(sums | squares, scores.add)
        metrics = {name: scores.finish(name, total) for name, total in totals.items()}
        return {
            name: math.sqrt(max(value, 0)) if name in squares else value
            for name, value in metrics.items()
            if value is not None
        }

    def _sums(self, point: Point, split: Split, prefix: str) -> Iterator[Sums]:
        work = self._work
        for block, means in self.apply(partial(self._measure, split), point, split):
            rows, sums = block.rows.shape[1], {}
            if _SCORES in means:
                outputs, targets = means.pop(_SCORES).flatten(0, 1), block.tensors[-1].flatten(0, 1)
                with_auc = prefix == "test" or (prefix == "val" and not work.has_test_rows)
                sums = scores.tally(outputs, targets, work.description["classifies"], with_auc)
            if _SUSPICION in means:
                yield {"suspect_auc": self._find_wrong_labels(block, means.pop(_SUSPICION))}
            if "loss" in means:  # agents count as in the objective
                shares = (
                    work.weights[block.agents] * rows / getattr(work, split).counts[block.agents]
                )
                sums["loss"] = [
                    float(means.pop("loss").cpu().numpy() @ shares),
                    float(shares.sum()),
                ]
            for name, values in means.items():
                sums[name] = [float(values.double().sum()) * rows, rows * len(block.rows)]
            yield {f"{prefix}_{name}": total for name, total in sums.items()}

    def _find_wrong_labels(self, block: Block, suspicion: Tensor) -> list[float]:
        known = [origin.true_labels for origin in self._work.origins[block.agents]]
        truth = torch.stack([labels[block.rows[0].cpu()] for labels in known if labels is not None])
        return scores.histograms(suspicion.flatten(), (truth != block.tensors[-1].cpu()).flatten())

    def _measure(self, split: Split, x: Any, y: Any, rows: Rows) -> Named:
        problem = self._work.problem
        if split == "train":
            found = {"loss": scalar(problem.lower(x, y, rows), "lower")}
            if defines(problem, "suspicion") and self._work.origins[0].true_labels is not None:
                found[_SUSPICION] = problem.suspicion(x, y, rows)
            return found
        means = {
            name: scalar(torch.as_tensor(value), "metrics")
            for name, value in problem.metrics(x, y, rows).items()
        }
        if split == "val":
            means["loss"] = scalar(problem.upper(x, y, rows), "upper")
        if defines(problem, "predict"):
            means[_SCORES] = problem.predict(x, y, rows[0]).reshape(len(rows[0]), -1)
        return means

    def _disagreement(self, own: Point, mean: Point) -> Sums:
        """Mean squared distances between neighbours, from Σ a·(a − mix a) = Σ w ‖a_i − a_j‖²."""
        if len(self._graph) == 1:
            return {"disagreement": [0.0, 1], "x_disagreement": [0.0, 1]}
        x, y = self._work.x.shared, self._work.y.shared
        parts = [_sketch(own.y[:, :y] - mean.y[:, :y]), _sketch(own.x[:, :x] - mean.x[:, :x])]
        sketches = torch.cat(parts, dim=1).nan_to_num()
        products = sketches.double() * (
            sketches - self._transport.mix("sketch", sketches, 1.0, None)()
        )
        weight = self._graph.weights[self._transport.meter.arcs.edge].sum() / 2
        in_y, in_x = products.split([part.shape[1] for part in parts], dim=1)
        return {
            "disagreement": [float(in_y.sum()), float(weight)],
            "x_disagreement": [float(in_x.sum()), float(weight)],
        }

    def _hypergradient(self, estimate: Tensor | None) -> Sums:
        """The squared norm of the agents' mean estimate."""
        if estimate is None:
            return {}
        share, shared = estimate / len(self._graph), self._work.x.shared
        mean = self._transport.agree(share[:, :shared], "sum")
        held = len(estimate) / len(self._graph)
        square = mean.double().square().sum() * held + share[:, shared:].double().square().sum()
        return {"hypergradient_norm": [float(square), held]}


def _with_local(shared: Tensor, own: Tensor) -> Tensor:
    everyone = shared.expand(len(own), -1)
    return (
        everyone if everyone.shape == own.shape else torch.cat([everyone, own[:, len(shared) :]], 1)
    )


def _sketch(vectors: Tensor) -> Tensor:
    """Folds long vectors with random signs, which keeps their distances to within about 3%."""
    size = vectors.shape[1]
    if size <= SKETCH_SIZE:
        return vectors
    bits = torch.randint(2, (size,), dtype=torch.int8, generator=torch.Generator().manual_seed(0))
    signed = vectors * (2 * bits - 1).to(vectors.device)
    padded = torch.nn.functional.pad(signed, (0, -size % SKETCH_SIZE))
    return padded.view(len(vectors), -1, SKETCH_SIZE).sum(1)
