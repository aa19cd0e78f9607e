"""These functions add up rows' gradients so that no row adds more than a bound.

A bound is one number for all rows, or an array with one for each. A row whose gradient is not
finite adds nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dsbo_node.privacy.gradients.per_row import LayerGradients
from dsbo_node.problems.problem import Array

Bound = float | Array


def compute_row_norms(layers: Sequence[LayerGradients]) -> Array:
    """Return the norm of each row's whole gradient, in the shape (points, rows)."""
    return _compute_norms(layers, [_square_inputs(layer) for layer in layers])


def sum_clipped(rows: Array, bound: Bound) -> Array:
    """Return the sum of the clipped gradients, which are given whole as (rows, size)."""
    norms = np.sqrt(_square_norms(rows))
    is_finite = np.isfinite(norms)
    total: Array = _compute_clip_factors(norms, bound)[is_finite] @ rows[is_finite]
    return total


def add_clipped(
    layers: Sequence[LayerGradients], bound: Bound, out: Array, gap_share: float
) -> None:
    """Add the sum of the rows' clipped gradients at the last point to `out[-1]`.

    With two points, `out[0]` gets the sum of each row's gap between its two clipped gradients,
    which is clipped again, to `gap_share` times the bound. It is the gap that the clipped problem
    really has.
    """
    input_squares = [_square_inputs(layer) for layer in layers]
    norms = _compute_norms(layers, input_squares)
    is_finite = np.isfinite(norms.sum(0))
    if not is_finite.all():
        if is_finite.any():
            finite_bounds = np.broadcast_to(bound, is_finite.shape)[is_finite].astype(out.dtype)
            finite_layers = [_select_rows(layer, is_finite) for layer in layers]
            add_clipped(finite_layers, finite_bounds, out, gap_share)
        return
    factors = _compute_clip_factors(norms, bound)[:, :, None]
    clipped_slopes = [layer.slopes * factors for layer in layers]
    if len(norms) == 1:
        for layer, slopes in zip(layers, clipped_slopes, strict=True):
            _add_outer_products(layer, slopes, out[-1:])
    else:
        _add_gap_and_last(layers, clipped_slopes, input_squares, gap_share * bound, out)


def _add_gap_and_last(
    layers: Sequence[LayerGradients],
    clipped_slopes: Sequence[Array],
    input_squares: Sequence[Array],
    gap_bound: Bound,
    out: Array,
) -> None:
    """Add the rows' clipped gaps to `out[0]`, and their gradients at the last point to `out[1]`.

    A gap is Δslopes ⊗ inputs₀ + slopes₁ ⊗ Δinputs, and its norm is at most the sum of those two
    terms' norms. Taken so, it is exact although the two gradients agree in most of their digits.
    """
    input_gaps = [_subtract_inputs(layer) for layer in layers]
    gap_squares = 0
    for slopes, squares, input_gap in zip(clipped_slopes, input_squares, input_gaps, strict=True):
        slopes[0] -= slopes[1]
        norm = np.sqrt(_square_norms(slopes[0]) * squares[0])
        if input_gap is not None:
            norm += np.sqrt(_square_norms(slopes[1]) * _square_norms(input_gap))
        gap_squares += norm * norm
    factors = _compute_clip_factors(np.sqrt(gap_squares), gap_bound)[:, None]
    for layer, slopes, input_gap in zip(layers, clipped_slopes, input_gaps, strict=True):
        slopes[0] *= factors
        _add_outer_products(layer, slopes, out)
        if input_gap is not None:
            out[0, layer.weight] += ((slopes[1] * factors).T @ input_gap).reshape(-1)


def _add_outer_products(layer: LayerGradients, slopes: Array, out: Array) -> None:
    """Add the sum over the rows of the gradients that the layer has with these slopes."""
    if layer.inputs is not None:
        out[:, layer.weight] += (slopes.mT @ layer.inputs).reshape(len(out), -1)
    if layer.bias:
        out[:, layer.bias] += slopes.sum(1)


def _compute_norms(layers: Sequence[LayerGradients], input_squares: Sequence[Array]) -> Array:
    pairs = zip(layers, input_squares, strict=True)
    return np.asarray(np.sqrt(sum(_square_norms(layer.slopes) * own for layer, own in pairs)))


def _subtract_inputs(layer: LayerGradients) -> Array | None:
    """Return the inputs at the first point minus those at the second, unless both share them."""
    if layer.inputs is None or len(layer.inputs) == 1:
        return None
    return np.asarray(layer.inputs[0] - layer.inputs[1])


def _square_inputs(layer: LayerGradients) -> Array:
    """Return the squared norm of each row's inputs. A bias counts as one more input of 1."""
    if layer.inputs is None:
        return np.ones((1, 1), layer.slopes.dtype)
    squares = _square_norms(layer.inputs)
    return squares + 1 if layer.bias else squares


def _select_rows(layer: LayerGradients, rows: Array) -> LayerGradients:
    inputs = None if layer.inputs is None else layer.inputs[:, rows]
    return replace(layer, slopes=layer.slopes[:, rows], inputs=inputs)


def _square_norms(vectors: Array) -> Array:
    return np.asarray(np.vecdot(vectors, vectors))


def _compute_clip_factors(norms: Array, bound: Bound) -> Array:
    return np.asarray(bound / np.maximum(norms, bound))
