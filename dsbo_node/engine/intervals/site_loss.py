"""This module sums a site's loss and its derivatives, for a model that is linear in its weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.partition import Indices
from dsbo_node.engine.intervals.weight_estimates import Floats
from dsbo_node.problems.losses import Loss
from dsbo_node.summaries.information import InformationSums, LossAndGradient

ROWS_AT_ONCE = 4096
LARGEST_LEVERAGE = 0.75
# A site's own intercept is found by Newton's method, with these limits on the steps.
MOST_INTERCEPT_STEPS = 30
LONGEST_INTERCEPT_STEP = 1.0
SHORTEST_INTERCEPT_STEP = 1e-8


@dataclass(frozen=True)
class SiteRows:
    """These are one site's rows as a linear model sees them. The rows of a group are neighbours.

    Attributes:
        design: The functions whose weights are estimated, by row. The first is always 1.
        offsets: What all other functions add to the scores, in the shape (rows, outputs).
        groups: A number for each row, which the rows of one group have in common.
        weight: How much each of these rows counts.
    """

    design: NDArray[np.floating]
    offsets: Floats
    targets: NDArray[Any]
    groups: Indices
    weight: float


class SiteLoss:
    """This is the summed loss of a site's rows, as a function of one vector of parameters.

    The vector has the design's weights for each output in turn, and then any baseline hazard.

    With `has_own_intercept`, the site adds the intercept that fits its rows best under the given
    parameters, and keeps it to itself. The sums are then those of the profile likelihood.
    """

    def __init__(self, loss: Loss, rows: SiteRows, *, has_own_intercept: bool) -> None:
        self._loss = loss
        self._rows = rows
        self._has_own_intercept = has_own_intercept
        self._own_intercept = np.zeros(loss.outputs)
        self._width = rows.design.shape[1]
        self._size = loss.outputs * self._width + loss.baseline_size
        self._centre = np.zeros(self._width)
        if has_own_intercept:  # A row's leverage is then its distance from its own site's mean.
            self._centre[1:] = rows.design[:, 1:].mean(0, dtype=np.float64)
        starts = np.unique(np.searchsorted(rows.groups, rows.groups[::ROWS_AT_ONCE]))
        self._chunks = [slice(*ends) for ends in pairwise([*starts, len(rows.groups)])]

    def sum_gradient(self, parameters: Floats) -> LossAndGradient:
        outputs = self._loss.outputs
        total, gradient = 0.0, np.zeros(self._size)
        for chunk, scores in zip(self._chunks, self._compute_scores(parameters), strict=True):
            targets = self._rows.targets[None, chunk]
            total += float(self._loss.batched_losses(scores[None, None], targets).sum())
            slopes = self._compute_slopes(chunk, scores)
            in_weights = slopes[:outputs] @ self._get_design(chunk)
            gradient += np.concatenate([in_weights.ravel(), slopes[outputs:].sum(1)])
        return LossAndGradient(self._rows.weight * total, self._rows.weight * gradient)

    def sum_information(
        self, parameters: Floats, multiplicities: Floats, inverse_hessian: Floats | None = None
    ) -> InformationSums:
        """Return the matrices in which each row counts so many times.

        The gradients' products are summed only with the `inverse_hessian` of all sites. It gives
        each row's leverage, by which its residual is enlarged as in MacKinnon and White's HC3.
        """
        weight = self._rows.weight
        hessian, products = np.zeros((2, self._size, self._size))
        for chunk, scores in zip(self._chunks, self._compute_scores(parameters), strict=True):
            design, counts = self._get_design(chunk), multiplicities[chunk]
            leverages = np.zeros(len(design))
            for span, inputs, curvatures in self._iterate_curvatures(chunk, scores, design):
                hessian[span] += (inputs.T * counts) @ curvatures
                if inverse_hessian is not None:
                    leverages += ((inputs @ inverse_hessian[span]) * curvatures).sum(1)
            if inverse_hessian is not None:
                factors = np.sqrt(counts) / (1 - (weight * leverages).clip(0, LARGEST_LEVERAGE))
                by_row = self._backpropagate(self._compute_slopes(chunk, scores) * factors, design)
                _, starts = np.unique(self._rows.groups[chunk], return_index=True)
                by_group = by_row if len(starts) == len(by_row) else np.add.reduceat(by_row, starts)
                products += by_group.T @ by_group
        if self._has_own_intercept:
            hessian, products = self._project_out_intercepts(hessian, products)
        return InformationSums(
            weights=weight * float(multiplicities.sum()),
            hessian=weight * hessian.ravel(),
            gradient_products=None if inverse_hessian is None else weight**2 * products.ravel(),
        )

    def _get_design(self, chunk: slice) -> Floats:
        return self._rows.design[chunk] - self._centre

    def _compute_scores(self, parameters: Floats) -> list[Floats]:
        """Return each chunk's scores, in the shape (outputs + baseline, rows)."""
        outputs = self._loss.outputs
        weights, baseline = np.split(parameters, [outputs * self._width])
        by_chunk = []
        for chunk in self._chunks:
            scores = weights.reshape(outputs, -1) @ self._get_design(chunk).T
            scores += self._rows.offsets[chunk].T + self._own_intercept[:, None]
            by_chunk.append(np.vstack([scores, baseline[:, None].repeat(scores.shape[1], 1)]))
        if self._has_own_intercept:
            self._fit_own_intercept(by_chunk)
        return by_chunk

    def _fit_own_intercept(self, by_chunk: list[Floats]) -> None:
        """Move the site's intercept to its optimum, and the given scores along with it."""
        outputs = self._loss.outputs
        for _ in range(MOST_INTERCEPT_STEPS):
            gradient, hessian = np.zeros(outputs), np.zeros((outputs, outputs))
            for chunk, scores in zip(self._chunks, by_chunk, strict=True):
                gradient += self._compute_slopes(chunk, scores)[:outputs].sum(1)
                for output in range(outputs):
                    hessian[output] += self._compute_curvatures(chunk, scores, output)[
                        :outputs
                    ].sum(1)
            # The ridge stops the search at a site that lacks a class, where it would never end.
            step = -np.linalg.solve(hessian + 1e-6 * np.eye(outputs), gradient)
            length = abs(step).max()
            if length < SHORTEST_INTERCEPT_STEP:
                return
            step *= min(LONGEST_INTERCEPT_STEP / length, 1)
            self._own_intercept += step
            for scores in by_chunk:
                scores[:outputs] += step[:, None]

    def _project_out_intercepts(self, hessian: Floats, products: Floats) -> tuple[Floats, Floats]:
        """Keep only what the rows tell beyond their own intercept, as a Schur complement does."""
        own = np.arange(self._loss.outputs) * self._width
        projection = np.eye(self._size)
        projection[:, own] -= hessian[:, own] @ np.linalg.pinv(hessian[np.ix_(own, own)], 1e-10)
        return projection @ hessian @ projection.T, projection @ products @ projection.T

    def _compute_slopes(self, chunk: slice, scores: Floats) -> Floats:
        slopes: Floats = self._loss.slopes(scores[None, None], self._rows.targets[None, chunk])[
            0, 0
        ]
        return slopes

    def _compute_curvatures(self, chunk: slice, scores: Floats, score: int) -> Floats:
        """Return the derivatives of all slopes in one of the scores."""
        direction = np.zeros_like(scores)
        direction[score] = 1
        points, targets = np.stack([scores, direction])[None], self._rows.targets[None, chunk]
        curvatures: Floats = self._loss.slopes_and_second_derivatives(points, targets)[0, 1]
        return curvatures

    def _iterate_curvatures(
        self, chunk: slice, scores: Floats, design: Floats
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield each score's parameters, their inputs, and the rows' gradients' slopes in it."""
        start = 0
        for score in range(len(scores)):
            inputs = design if score < self._loss.outputs else design[:, :1]
            curvatures = self._compute_curvatures(chunk, scores, score)
            span = slice(start, start + inputs.shape[1])
            yield span, inputs, self._backpropagate(curvatures, design)
            start = span.stop

    def _backpropagate(self, in_scores: Floats, design: Floats) -> Floats:
        """Turn each row's derivatives in the scores into those in the parameters."""
        outputs = self._loss.outputs
        in_weights = in_scores[:outputs].T[:, :, None] * design[:, None]
        return np.hstack([in_weights.reshape(len(design), -1), in_scores[outputs:].T])
