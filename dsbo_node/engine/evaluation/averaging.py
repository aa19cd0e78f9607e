"""This module computes the agents' mean model, and how far their own models lie from it."""

import torch
from torch import Tensor

from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start import batch_norm
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.summaries.evaluation import ConvergenceSums
from dsbo_node.summaries.scores import Mean
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind

SKETCH_SIZE = 512
VALUES_AT_ONCE = 2**20  # An agreement holds several copies of what it adds up.


class ModelAverager:
    """An averager agrees with the other sites on the mean model. `matrix` is W over all links.

    The mean model holds the agents' mean of the shared variables, beside each agent's own local
    ones. Its BatchNorm statistics are measured afresh, unless they are pinned.
    """

    def __init__(self, setup: Setup, matrix: MixingMatrix, transport: Transport) -> None:
        self._setup = setup
        self._matrix = matrix
        self._transport = transport
        self._agents = matrix.agents

    def average(self, own: BilevelIterate) -> BilevelIterate:
        mean, _ = self._average_with(own, own.x[:, :0])
        return mean

    def average_and_measure(
        self, own: BilevelIterate, hypergradient: Tensor | None
    ) -> tuple[BilevelIterate, ConvergenceSums]:
        """Return the mean model, and the held agents' share of the convergence metrics."""
        if hypergradient is None:
            mean = self.average(own)
            hypergradient_norm = None
        else:
            mean, shared_mean = self._average_with(own, hypergradient[:, : self._setup.x.shared])
            hypergradient_norm = self._measure_hypergradient(hypergradient, shared_mean)
        disagreement, x_disagreement = self._measure_disagreement(own, mean)
        return mean, ConvergenceSums(
            disagreement=disagreement,
            x_disagreement=x_disagreement,
            consensus_error=self._measure_consensus_error(own, mean),
            hypergradient_norm=hypergradient_norm,
        )

    def pin_batch_norms_if_skewed(self) -> bool:
        """Pin the statistics if the agents' rows differ much, and say whether they are pinned.

        Call it at every start. It has the same outcome each time.
        """
        norms = self._setup.batch_norms
        is_undecided = norms.layers and not self._setup.norms_are_settled
        if is_undecided and self._measure_batch_norms(self._setup.start) > batch_norm.MOST_SKEW:
            norms.pin()
        return norms.are_pinned

    def _average_with(self, own: BilevelIterate, extra: Tensor) -> tuple[BilevelIterate, Tensor]:
        """Return the mean model and the mean of `extra`, which takes no agreement of its own."""
        setup = self._setup
        parts = [own.x[:, : setup.x.shared], own.y[:, : setup.y.shared], extra]
        sizes = [part.shape[1] for part in parts]
        x, y, extra_mean = self._agree_on_mean(torch.cat(parts, dim=1), sizes).split(sizes)
        mean = BilevelIterate(_append_local(x, own.x), _append_local(y, own.y))
        if setup.batch_norms.layers and not setup.batch_norms.are_pinned:
            self._measure_batch_norms(mean)
        return mean, extra_mean

    def _agree_on_mean(self, values: Tensor, sizes: list[int]) -> Tensor:
        """Return the mean row. A node overwrites its own, so that it holds no further copy."""
        content = TensorDisclosureKind.VARIABLES
        if self._setup.run.secure_aggregation:
            means = self._transport.average("mean model", values, sizes, content=content)
            return means[0] if len(means) == 1 else means[0].clone()
        shares = values.div_(self._agents)
        means = shares[0] if len(shares) == 1 else torch.empty_like(shares[0])
        for first in range(0, len(means), VALUES_AT_ONCE):
            span = slice(first, first + VALUES_AT_ONCE)
            means[span] = self._transport.agree(shares[:, span], "sum", content=content)
        return means

    def _measure_batch_norms(self, point: BilevelIterate) -> float:
        setup = self._setup
        blocks = setup.train.sample(0, batch_norm.ROWS, most_agents=1)
        with setup.x.evaluating(), setup.y.evaluating():
            moments = setup.batch_norms.measure_moments(
                problem=setup.problem,
                call=setup.call,
                x=point.x,
                y=point.y,
                blocks=blocks,
                training_rows=setup.train.counts.tolist(),
            )
        totals = self._transport.agree(
            moments, "sum", content=TensorDisclosureKind.BATCH_NORM_MOMENTS
        )
        return setup.batch_norms.set_statistics(totals)

    def _measure_disagreement(self, own: BilevelIterate, mean: BilevelIterate) -> tuple[Mean, Mean]:
        """Return the mean squared distance between neighbours, in y and in x.

        One mix is enough to find it, since Σ a·(a − mix a) = Σ w ‖a_i − a_j‖². Under
        `secure_aggregation` that mix is the mean, which is known already.
        """
        if self._agents == 1:
            return Mean(0.0, 1), Mean(0.0, 1)
        shared_x, shared_y = self._setup.x.shared, self._setup.y.shared
        if self._setup.run.secure_aggregation:
            weight = len(own.x) * (1 - 1 / self._agents) / 2
            y_gap = torch.dist(own.y[:, :shared_y], mean.y[:, :shared_y]).double()
            x_gap = torch.dist(own.x[:, :shared_x], mean.x[:, :shared_x]).double()
            return Mean(float(y_gap**2), weight), Mean(float(x_gap**2), weight)
        y_sketches = _sketch(own.y[:, :shared_y] - mean.y[:, :shared_y])
        x_sketches = _sketch(own.x[:, :shared_x] - mean.x[:, :shared_x])
        sketches = torch.cat([y_sketches, x_sketches], dim=1).nan_to_num()
        receive = self._transport.mix(
            "sketch",
            sketches.clone(),
            self._matrix,
            gain=1.0,
            content=TensorDisclosureKind.VARIABLES,
        )
        products = sketches.double() * (sketches - receive())
        weight = float(self._matrix.weights.sum() / 2)
        in_y, in_x = products.split([y_sketches.shape[1], x_sketches.shape[1]], dim=1)
        return Mean(float(in_y.sum()), weight), Mean(float(in_x.sum()), weight)

    def _measure_consensus_error(self, own: BilevelIterate, mean: BilevelIterate) -> Mean:
        """Return the square of ‖X − x̄ 1‖ / n, which the paper's Theorem 4.1 bounds."""
        gaps = (own.x - mean.x)[:, : self._setup.x.shared].double()
        return Mean(total=float(gaps.square().sum()), weight=len(gaps) * self._agents)

    def _measure_hypergradient(self, estimates: Tensor, shared_mean: Tensor) -> Mean:
        """Return the squared norm of the agents' mean estimate, with its local entries."""
        held_share = len(estimates) / self._agents
        local = (estimates / self._agents)[:, self._setup.x.shared :]
        square = shared_mean.double().square().sum() * held_share + local.double().square().sum()
        return Mean(total=float(square), weight=held_share)


def _append_local(shared: Tensor, own: Tensor) -> Tensor:
    """Give every agent the shared entries, followed by the local entries of its row of `own`."""
    repeated = shared.expand(len(own), -1)
    if repeated.shape == own.shape:
        return repeated
    return torch.cat([repeated, own[:, len(shared) :]], dim=1)


def _sketch(vectors: Tensor) -> Tensor:
    """Fold long vectors with random signs, which keeps their distances to within about 3%."""
    if vectors.shape[1] <= SKETCH_SIZE:
        return vectors
    random = torch.Generator().manual_seed(0)
    folded = vectors.new_zeros(len(vectors), SKETCH_SIZE)
    for piece in vectors.split(VALUES_AT_ONCE, dim=1):
        bits = torch.randint(2, (piece.shape[1],), dtype=torch.int8, generator=random)
        signed = piece * (2 * bits - 1).to(vectors.device)
        padded = torch.nn.functional.pad(signed, (0, -piece.shape[1] % SKETCH_SIZE))
        folded += padded.view(len(vectors), -1, SKETCH_SIZE).sum(1)
    return folded
