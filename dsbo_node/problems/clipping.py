"""Sums of rows' gradients in which each row counts for at most a bound.

A bound is one number for all rows, or an array with one for each.
"""

from collections.abc import Sequence

import numpy as np

from dsbo_node.problems.problem import Array
from dsbo_node.problems.row_gradients import Factors

Bound = float | Array


def row_norms(layers: Sequence[Factors]) -> Array:
    """(points, rows)."""
    squares = sum(_squares(layer.slopes) * _input_squares(layer) for layer in layers)
    return np.asarray(np.sqrt(squares))


def clipped_sum(rows: Array, bound: Bound) -> Array:
    """Of vectors that are formed whole. One that is not finite counts for nothing."""
    norms = np.sqrt(_squares(rows))
    is_finite = np.isfinite(norms)
    total: Array = _shrinking(norms, bound)[is_finite] @ rows[is_finite]
    return total


def add_clipped(layers: Sequence[Factors], bound: Bound, out: Array, gap_share: float) -> None:
    """Adds the sum at the last point to `out[-1]`.

    With two points, `out[0]` gets the sum of each row's gap between its two clipped gradients,
    which is clipped again, to `gap_share` times the bound. It is the gap that the clipped problem
    really has.
    """
    inputs = [_input_squares(layer) for layer in layers]
    norms = np.sqrt(
        sum(_squares(layer.slopes) * own for layer, own in zip(layers, inputs, strict=True))
    )
    is_finite = np.isfinite(norms.sum(0))
    if not is_finite.all():
        if is_finite.any():
            finite_bounds = np.broadcast_to(bound, is_finite.shape)[is_finite].astype(out.dtype)
            finite_layers = [_among(layer, is_finite) for layer in layers]
            add_clipped(finite_layers, finite_bounds, out, gap_share)
        return
    shrinking = _shrinking(norms, bound)[:, :, None]
    clipped = [layer.slopes * shrinking for layer in layers]
    if len(norms) == 1:
        for layer, slopes in zip(layers, clipped, strict=True):
            _add_products(layer, slopes, layer.inputs, out[-1:])
        return

    # The gap is Δslopes ⊗ inputs₀ + slopes₁ ⊗ Δinputs, and its norm at most the sum of theirs.
    # Taken so, it is exact although the two gradients agree in most of their digits.
    moves = [_gap_of_inputs(layer) for layer in layers]
    squares = 0
    for slopes, own, moved in zip(clipped, inputs, moves, strict=True):
        slopes[0] -= slopes[1]
        norm = np.sqrt(_squares(slopes[0]) * own[0])
        if moved is not None:
            norm += np.sqrt(_squares(slopes[1]) * _squares(moved))
        squares += norm * norm
    shrinking = _shrinking(np.sqrt(squares), gap_share * bound)[:, None]
    for layer, slopes, moved in zip(layers, clipped, moves, strict=True):
        slopes[0] *= shrinking
        _add_products(layer, slopes, layer.inputs, out)
        if moved is not None:
            out[0, layer.weight] += ((slopes[1] * shrinking).T @ moved).reshape(-1)


def _add_products(layer: Factors, slopes: Array, inputs: Array | None, out: Array) -> None:
    if inputs is not None:
        out[:, layer.weight] += (slopes.mT @ inputs).reshape(len(out), -1)
    if layer.bias:
        out[:, layer.bias] += slopes.sum(1)


def _gap_of_inputs(layer: Factors) -> Array | None:
    return (
        None
        if layer.inputs is None or len(layer.inputs) == 1
        else layer.inputs[0] - layer.inputs[1]
    )


def _input_squares(layer: Factors) -> Array:
    if layer.inputs is None:
        return np.ones((1, 1), layer.slopes.dtype)
    return _squares(layer.inputs) + bool(layer.bias)


def _among(layer: Factors, rows: Array) -> Factors:
    inputs = None if layer.inputs is None else layer.inputs[:, rows]
    return Factors(layer.slopes[:, rows], inputs, layer.weight, layer.bias)


def _squares(vectors: Array) -> Array:
    return np.asarray(np.vecdot(vectors, vectors))


def _shrinking(norms: Array, bound: Bound) -> Array:
    return np.asarray(bound / np.maximum(norms, bound))
