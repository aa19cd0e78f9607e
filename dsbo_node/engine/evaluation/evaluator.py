"""Scores the agents' mean model and their own ones. It never changes the run."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import MixingMatrix
from dsbo_node.engine.evaluation import batch_norm, scores
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.evaluation.scores import Scores, Sums
from dsbo_node.engine.evaluation.suspects import tally_suspects
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.privacy.disclosures import Disclosure, disclosing

SKETCH_SIZE = 512
VALUES_AT_ONCE = 2**20  # an agreement holds several copies of what it adds up
_OF_OWN_MODELS = ("local_test_accuracy", "local_test_r2")


@dataclass(frozen=True)
class Evaluation:
    """All agents get the same numbers, and each its own tensors."""

    metrics: Scores
    mean: Point
    held_out_losses: Tensor
    # The held-out loss minus an earlier model's, and its standard error. Taken row by row, that
    # is far smaller than the error of either loss.
    rise: tuple[float, float]


class Evaluator:
    """Agents add up sums and never share rows. `matrix` is W over all links."""

    def __init__(self, setup: Setup, matrix: MixingMatrix, transport: Transport) -> None:
        self._setup, self._matrix, self._transport = setup, matrix, transport
        self._agents, self._scorer = matrix.agents, Scorer(setup, for_sending=True)

    def mean(self, own: Point) -> Point:
        """The agents' mean of the shared variables, beside each agent's local ones."""
        return self._means(own, own.x[:, :0])[0]

    def _means(self, own: Point, more: Tensor) -> tuple[Point, Tensor]:
        """`more` is averaged too, in the same agreement."""
        setup = self._setup
        parts = [own.x[:, : setup.x.shared], own.y[:, : setup.y.shared], more]
        shares = torch.cat(parts, dim=1).div_(self._agents)
        agreed = shares[0] if len(shares) == 1 else torch.empty_like(shares[0])
        for first in range(0, len(agreed), VALUES_AT_ONCE):
            span = slice(first, first + VALUES_AT_ONCE)
            with disclosing(Disclosure.VARIABLES):
                agreed[span] = self._transport.agree(shares[:, span], "sum")
        x, y, more = agreed.split([part.shape[1] for part in parts])
        mean = Point(_with_local(x, own.x), _with_local(y, own.y))
        if setup.batch_norms.layers and not setup.batch_norms.are_pinned:
            self._measure_batch_norms(mean)
        return mean, more

    def pin_batch_norms_if_skewed(self) -> bool:
        """At every start, with the same outcome."""
        norms = self._setup.batch_norms
        is_open = norms.layers and not self._setup.norms_are_settled
        if is_open and self._measure_batch_norms(self._setup.start) > batch_norm.MOST_SKEW:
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

    def evaluate(
        self,
        own: Point,
        hypergradient: Tensor | None,
        counters: Sums,
        seconds: float,
        earlier_losses: Tensor | None,
    ) -> Evaluation:
        """`counters` are (sum, divisor) pairs that ride along, as do `seconds`."""
        setup, scorer = self._setup, self._scorer
        mean, squares = self._mean_and_spreads(own, hypergradient)
        parts = [scorer.sums(mean, split) for split in ("train", "val", "holdout", "test")]
        parts += [counters, scorer.local_sums(own), tally_suspects(setup, mean)]
        parts.append(self._rows_withheld())
        losses = scorer.held_out_losses(mean)
        if losses.groups:
            # An earlier release also kept the losses of splits that are now withheld.
            if earlier_losses is None or earlier_losses.shape != losses.values.shape:
                earlier_losses = losses.values
            rises = losses.values - earlier_losses
            both = {"holdout:loss": losses.values, "rise:loss": rises}
            parts.append({key: scores.tally_mean(v, losses.groups) for key, v in both.items()})
        own_totals: list[Any] = [reduce(scores.add, parts) | squares, seconds]
        totals, slowest = self._transport.merge(
            own_totals, lambda a, b: [scores.add(a[0], b[0]), max(a[1], b[1])]
        )
        metrics = {
            name: math.sqrt(max(value, 0)) if name in squares else value
            for name, value in scores.finish(totals).items()
            if not name.startswith("local_test_") or name in _OF_OWN_MODELS or name in totals
        }
        rise = metrics.pop("rise_loss", 0.0), metrics.pop("rise_loss_se", math.inf)
        return Evaluation(metrics | {"seconds": slowest}, mean, losses.values, rise)

    def _rows_withheld(self) -> Sums:
        """How many rows lie in splits that are too small for their scores to be sent."""
        setup, found = self._setup, Sums()
        for split in ("val", "holdout", "test"):
            counts = getattr(setup, split).counts
            if withheld := int(counts[counts < setup.min_rows].sum()):
                found[f"{split}:withheld"] = [withheld]
        return found

    def _mean_and_spreads(self, own: Point, hypergradient: Tensor | None) -> tuple[Point, Sums]:
        """All that is known from the variables alone. The spreads are squared."""
        shared = own.x[:, :0] if hypergradient is None else hypergradient[:, : self._setup.x.shared]
        mean, estimate = self._means(own, shared)
        with disclosing(Disclosure.VARIABLES):
            spreads = self._disagreement(own, mean) | self._consensus_error(own, mean)
        return mean, spreads | self._hypergradient(hypergradient, estimate)

    def val_loss(self, own: Point) -> float:
        sums = self._scorer.sums(self.mean(own), "val")
        own_total = {key: sums[key] for key in sums.keys() & {"val_loss"}}
        return scores.finish(self._transport.merge(own_total, scores.add))["val_loss"]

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

    def _consensus_error(self, own: Point, mean: Point) -> Sums:
        """The square of Theorem 4.1's ‖X − x̄ 1‖ / n."""
        gaps = (own.x - mean.x)[:, : self._setup.x.shared].double()
        return {"consensus_error": [float(gaps.square().sum()), len(gaps) * self._agents]}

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
    random, folded = torch.Generator().manual_seed(0), vectors.new_zeros(len(vectors), SKETCH_SIZE)
    for piece in vectors.split(VALUES_AT_ONCE, dim=1):
        bits = torch.randint(2, (piece.shape[1],), dtype=torch.int8, generator=random)
        signed = piece * (2 * bits - 1).to(vectors.device)
        padded = torch.nn.functional.pad(signed, (0, -piece.shape[1] % SKETCH_SIZE))
        folded += padded.view(len(vectors), -1, SKETCH_SIZE).sum(1)
    return folded
