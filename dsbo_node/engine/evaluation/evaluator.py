"""Scores the agents' mean model and their own ones. It never changes the run."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.data.shards import Block
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import MixingMatrix
from dsbo_node.engine.evaluation import batch_norm, scores
from dsbo_node.engine.evaluation.scores import Sums
from dsbo_node.engine.setup import Point, Setup
from dsbo_node.problems.batched_call import Function
from dsbo_node.problems.oracle import scalar
from dsbo_node.problems.problem import Named, defines
from dsbo_node.problems.user_code import user_code

ROWS_AT_ONCE = 4096
SKETCH_SIZE = 512
_SCORES, _SUSPICION = "(scores)", "(suspicion)"  # no metric is named so


class Evaluator:
    """Agents add up sums and never share rows. `matrix` is W with every edge up."""

    def __init__(self, setup: Setup, matrix: MixingMatrix, transport: Transport) -> None:
        self._setup, self._matrix, self._transport = setup, matrix, transport
        self._agents = matrix.agents

    def mean(self, own: Point) -> Point:
        """The agents' mean of the shared variables, beside each agent's local ones."""
        return self._means(own, own.x[:, :0])[0]

    def _means(self, own: Point, more: Tensor) -> tuple[Point, Tensor]:
        """`more` is averaged too, in the same agreement."""
        setup = self._setup
        parts = [own.x[:, : setup.x.shared], own.y[:, : setup.y.shared], more]
        agreed = self._transport.agree(torch.cat(parts, dim=1).div_(self._agents), "sum")
        x, y, more = agreed.split([part.shape[1] for part in parts])
        mean = Point(_with_local(x, own.x), _with_local(y, own.y))
        if setup.batch_norms.layers and not setup.batch_norms.are_pinned:
            self._measure_batch_norms(mean)
        return mean, more

    def pin_batch_norms_if_skewed(self) -> bool:
        """At every start, with the same outcome."""
        norms = self._setup.batch_norms
        if norms.layers and self._measure_batch_norms(self._setup.start) > batch_norm.MOST_SKEW:
            norms.pin()
        return norms.are_pinned

    def _measure_batch_norms(self, at: Point) -> float:
        setup = self._setup
        rows = setup.train.sample(0, batch_norm.ROWS, most_agents=1)
        with setup.x.evaluating(), setup.y.evaluating():
            return setup.batch_norms.measure(
                setup.problem,
                setup.call,
                at.x,
                at.y,
                rows,
                self._transport,
                setup.train.counts.tolist(),
            )

    def apply(
        self, function: Function, point: Point, split: Split
    ) -> Iterator[tuple[Block, Named]]:
        """A problem's function on every row of a split, some at a time, in eval mode."""
        setup = self._setup
        for block in getattr(setup, split).blocks(max(64, ROWS_AT_ONCE // len(setup.agents))):
            x = setup.call.x_views(point.x[block.agents], block.rows if split == "train" else None)
            with setup.x.evaluating(), setup.y.evaluating(), user_code():
                results = setup.call(function, x, setup.y.views(point.y[block.agents]), block, 0)
            yield block, results

    def evaluate(
        self, own: Point, hypergradient: Tensor | None, counters: Sums, seconds: float
    ) -> dict[str, float]:
        """All metrics. `counters` are (sum, divisor) pairs that ride along, as do `seconds`."""
        shared = own.x[:, :0] if hypergradient is None else hypergradient[:, : self._setup.x.shared]
        (mean, mean_estimate), sums = self._means(own, shared), counters
        for part in chain(
            self._sums(mean, "train", "train"),
            self._sums(mean, "val", "val"),
            self._sums(mean, "test", "test"),
            self._sums(own, "test", "local_test"),
        ):
            sums = scores.add(sums, part)
        squares = self._disagreement(own, mean) | self._hypergradient(hypergradient, mean_estimate)
        own_totals: list[Any] = [sums | squares, seconds]
        totals, slowest = self._transport.merge(
            own_totals, lambda a, b: [scores.add(a[0], b[0]), max(a[1], b[1])]
        )
        metrics = {name: scores.finish(name, total) for name, total in totals.items()}
        metrics["seconds"] = slowest
        return {
            name: math.sqrt(max(value, 0)) if name in squares else value
            for name, value in metrics.items()
            if value is not None
        }

    def _sums(self, point: Point, split: Split, prefix: str) -> Iterator[Sums]:
        setup = self._setup
        for block, means in self.apply(partial(self._measure, split), point, split):
            rows, sums = block.rows.shape[1], {}
            if _SCORES in means:
                outputs, targets = means.pop(_SCORES).flatten(0, 1), block.tensors[-1].flatten(0, 1)
                with_auc = prefix == "test" or (prefix == "val" and not setup.rows.has_test)
                sums = scores.tally(outputs, targets, setup.description["classifies"], with_auc)
            if _SUSPICION in means:
                yield {"suspect_auc": self._find_wrong_labels(block, means.pop(_SUSPICION))}
            if "loss" in means:  # agents count as in the objective
                shares = (
                    setup.weights[block.agents] * rows / getattr(setup, split).counts[block.agents]
                )
                sums["loss"] = [
                    float(means.pop("loss").cpu().numpy() @ shares),
                    float(shares.sum()),
                ]
            for name, values in means.items():
                sums[name] = [float(values.double().sum()) * rows, rows * len(block.rows)]
            yield {f"{prefix}_{name}": total for name, total in sums.items()}

    def _find_wrong_labels(self, block: Block, suspicion: Tensor) -> list[float]:
        known = [origin.true_labels for origin in self._setup.origins[block.agents]]
        truth = torch.stack([labels[block.rows[0].cpu()] for labels in known if labels is not None])
        return scores.histograms(suspicion.flatten(), (truth != block.tensors[-1].cpu()).flatten())

    def _measure(self, split: Split, x: Any, y: Any, rows: Rows) -> Named:
        problem = self._setup.problem
        if split == "train":
            found = {"loss": scalar(problem.lower(x, y, rows), "lower")}
            if defines(problem, "suspicion") and self._setup.origins[0].true_labels is not None:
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
        if self._agents == 1:
            return {"disagreement": [0.0, 1], "x_disagreement": [0.0, 1]}
        x, y = self._setup.x.shared, self._setup.y.shared
        parts = [_sketch(own.y[:, :y] - mean.y[:, :y]), _sketch(own.x[:, :x] - mean.x[:, :x])]
        sketches = torch.cat(parts, dim=1).nan_to_num()
        mixed = self._transport.mix("sketch", sketches.clone(), self._matrix, 1.0)()
        products = sketches.double() * (sketches - mixed)
        weight = self._matrix.weights.sum() / 2
        in_y, in_x = products.split([part.shape[1] for part in parts], dim=1)
        return {
            "disagreement": [float(in_y.sum()), float(weight)],
            "x_disagreement": [float(in_x.sum()), float(weight)],
        }

    def _hypergradient(self, estimate: Tensor | None, mean: Tensor) -> Sums:
        """The squared norm of the agents' mean estimate."""
        if estimate is None:
            return {}
        share, shared = estimate / self._agents, self._setup.x.shared
        held = len(estimate) / self._agents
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
