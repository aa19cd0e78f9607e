"""These functions add up rows' gradients so that no row adds more than a bound.

`bound` has a bound for each row. A row whose gradient is not finite adds nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

from dsbo_node.privacy.gradients.device_arrays import DeviceArray, array_namespace
from dsbo_node.privacy.gradients.per_row import LayerGradients


def compute_row_norms(layers: Sequence[LayerGradients]) -> DeviceArray:
    """Return the norm of each row's whole gradient, in the shape (points, rows)."""
    return _compute_norms(layers, [_square_inputs(layer) for layer in layers])


def sum_clipped(rows: DeviceArray, bound: DeviceArray) -> DeviceArray:
    """Return the sum of the clipped gradients, which are given whole as (rows, size)."""
    norms = _square_norms(rows) ** 0.5
    is_finite = array_namespace(norms).isfinite(norms)
    return _compute_clip_factors(norms, bound)[is_finite] @ rows[is_finite]


def add_clipped(
    layers: Sequence[LayerGradients], bound: DeviceArray, out: DeviceArray, gap_share: float
) -> None:
    """Add the sum of the rows' clipped gradients at the last point to `out[-1]`.

    With two points, `out[0]` gets the sum of each row's gap between its two clipped gradients,
    which is clipped again, to `gap_share` times the bound. It is the gap that the clipped problem
    really has.
    """
    input_squares = [_square_inputs(layer) for layer in layers]
    norms = _compute_norms(layers, input_squares)
    is_finite = array_namespace(norms).isfinite(norms.sum(0))
    if not is_finite.all():
        if is_finite.any():
            finite_layers = [_select_rows(layer, is_finite) for layer in layers]
            add_clipped(finite_layers, bound[is_finite], out, gap_share)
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
    clipped_slopes: Sequence[DeviceArray],
    input_squares: Sequence[DeviceArray],
    gap_bound: DeviceArray,
    out: DeviceArray,
) -> None:
    """Add the rows' clipped gaps to `out[0]`, and their gradients at the last point to `out[1]`.

    A gap is Δslopes ⊗ inputs₀ + slopes₁ ⊗ Δinputs, and its norm is at most the sum of those two
    terms' norms. Taken so, it is exact although the two gradients agree in most of their digits.
    """
    input_gaps = [_subtract_inputs(layer) for layer in layers]
    gap_squares = 0
    for slopes, squares, input_gap in zip(clipped_slopes, input_squares, input_gaps, strict=True):
        slopes[0] -= slopes[1]
        norm = (_square_norms(slopes[0]) * squares[0]) ** 0.5
        if input_gap is not None:
            norm += (_square_norms(slopes[1]) * _square_norms(input_gap)) ** 0.5
        gap_squares += norm * norm
    factors = _compute_clip_factors(gap_squares**0.5, gap_bound)[:, None]
    for layer, slopes, input_gap in zip(layers, clipped_slopes, input_gaps, strict=True):
        slopes[0] *= factors
        _add_outer_products(layer, slopes, out)
        if input_gap is not None:
            out[0, layer.weight] += ((slopes[1] * factors).T @ input_gap).reshape(-1)


def _add_outer_products(layer: LayerGradients, slopes: DeviceArray, out: DeviceArray) -> None:
    """Add the sum over the rows of the gradients that the layer has with these slopes."""
    if layer.inputs is not None:
        out[:, layer.weight] += (slopes.mT @ layer.inputs).reshape(len(out), -1)
    if layer.bias:
        out[:, layer.bias] += slopes.sum(1)


def _compute_norms(
    layers: Sequence[LayerGradients], input_squares: Sequence[DeviceArray]
) -> DeviceArray:
    pairs = zip(layers, input_squares, strict=True)
    return sum(_square_norms(layer.slopes) * own for layer, own in pairs) ** 0.5


def _subtract_inputs(layer: LayerGradients) -> DeviceArray | None:
    """Return the inputs at the first point minus those at the second, unless both share them."""
    if layer.inputs is None or len(layer.inputs) == 1:
        return None
    return layer.inputs[0] - layer.inputs[1]


def _square_inputs(layer: LayerGradients) -> DeviceArray:
    """Return the squared norm of each row's inputs. A bias counts as one more input of 1."""
    if layer.inputs is None:
        return array_namespace(layer.slopes).ones_like(layer.slopes[:1, :1, 0])
    squares = _square_norms(layer.inputs)
    return squares + 1 if layer.bias else squares


def _select_rows(layer: LayerGradients, rows: DeviceArray) -> LayerGradients:
    inputs = None if layer.inputs is None else layer.inputs[:, rows]
    return replace(layer, slopes=layer.slopes[:, rows], inputs=inputs)


def _square_norms(vectors: DeviceArray) -> DeviceArray:
    return array_namespace(vectors).linalg.vecdot(vectors, vectors)


def _compute_clip_factors(norms: DeviceArray, bound: DeviceArray) -> DeviceArray:
    return bound / norms.clip(min=bound)
