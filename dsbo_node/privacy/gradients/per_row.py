"""This module computes each row's own gradient, so that it can be clipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dsbo_node.common.devices import scale_block_size
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.global_rng_seeding import seed_torch
from dsbo_node.privacy.gradients.device_arrays import DeviceArray, to_device, to_host
from dsbo_node.problems.builtin.additive_tuning import AdditiveTuning
from dsbo_node.problems.builtin.l2_tuning import L2Tuning
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.models.additive import AdditiveModel
from dsbo_node.problems.models.baseline_hazard import BASELINE
from dsbo_node.problems.oracles.base import require_scalar
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.problem import Array, ArrayRows, NamedTensors, Problem, defines
from dsbo_node.problems.variable_layout import VariableLayout

VALUES_AT_ONCE = 2**22  # Gradients that are formed whole hold at most this many values together.


@dataclass
class LayerGradients:
    """These are the rows' gradients in one linear layer, as factors that are not multiplied out.

    A row's gradient in the weight is the outer product of its slopes and its inputs, and its
    gradient in the bias is its slopes. A gradient that is formed whole counts as a bias.

    Attributes:
        slopes: The gradients in the layer's outputs, of shape (points, rows, outputs).
        inputs: The layer's inputs, of shape (points, rows, inputs). If all points share them, the
            first axis has length 1.
        weight: Where the weight lies in the flat y.
        bias: Where the bias lies in the flat y.
    """

    slopes: DeviceArray
    inputs: DeviceArray | None = None
    weight: slice | None = None
    bias: slice | None = None


@dataclass
class RowGradients:
    """These are the rows' gradients in y and in x.

    `in_x` is on the host. It has the shape (points, rows, size), and is None where a row's loss
    does not read x.
    """

    in_y: list[LayerGradients]
    in_x: Array | None


class SiteEffects(NamedTuple):
    """This says where in the flat y a site's own weights lie, and the shared ones that they add to.

    A row's gradient is the same in both. So it is clipped and noised once, in the shared weights.
    """

    own: slice
    shared: slice


class RowDifferentiator(Protocol):
    """This differentiates each of one agent's rows' losses, without the penalties.

    No row's result depends on another row. The gradients leave out any `site_effects`.
    """

    site_effects: SiteEffects | None
    reads_x: bool
    rows_at_once: int

    def __call__(
        self, level: str, x: Array, points: Array, rows: ArrayRows, seed: int
    ) -> RowGradients:
        """Differentiate the "lower" or "upper" loss at x, with each of the `points` as y."""


def choose_differentiator(
    problem: Problem, call: PerAgentCaller, device: torch.device
) -> RowDifferentiator:
    """Return the fast differentiator for the built-in models, and the general one for others."""
    if isinstance(problem, L2Tuning):
        return _LayerByLayer(problem, call, device, prefixes=[""])
    if isinstance(problem, WeightDecayTuning) and isinstance(problem.model, AdditiveModel):
        return _LayerByLayer(problem, call, device, prefixes=[""])
    if isinstance(problem, WeightDecayTuning) and (prefixes := _find_linear_layers(call.y)):
        return _LayerByLayer(problem, call, device, prefixes)
    return _RowByRow(problem, call, device)


def apply_to_each_row(function: Callable[[Rows], NamedTensors], rows: Rows) -> NamedTensors:
    """Call the function on batches of one row, and stack its results."""
    single_rows = tuple(tensor.unsqueeze(1) for tensor in rows)
    try:
        return dict(torch.func.vmap(function, randomness="different")(single_rows))
    except Exception:
        pass  # Some code cannot be vectorised. If the fault is the problem's, the loop raises it.
    try:
        results = [function(row) for row in zip(*single_rows, strict=True)]
    except Exception as error:
        error.add_note("Under privacy a batch has one row, so prefer squeeze(1) to squeeze().")
        raise
    return {name: torch.stack([result[name] for result in results]) for name in results[0]}


def _find_linear_layers(layout: VariableLayout) -> list[str] | None:
    """Return the prefixes of the layers' names, if y is linear layers with ReLUs between them."""
    module = layout.variables[""].value
    layers: list[Any]
    if type(module) is nn.Sequential:
        layers = list(module)
        prefixes = [f"{number}." for number in range(0, len(layers), 2)]
    else:
        layers = [module]
        prefixes = [""]
    expected_types = [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.Linear]
    if [type(layer) for layer in layers] != expected_types:
        return None
    expected_names = {prefix + part for prefix in prefixes for part in ("weight", "bias")}
    if {entry.name for entry in layout.entries} - {BASELINE} != expected_names:
        return None
    return prefixes


class _LayerPosition(NamedTuple):
    """This says where a linear layer's parameters lie in the flat y."""

    weight: slice
    weight_shape: tuple[int, ...]
    bias: slice | None


class _LayerByLayer:
    """This backpropagates without ever forming a row's gradient (Goodfellow, arXiv:1510.01799)."""

    rows_at_once = 4096

    def __init__(
        self,
        problem: L2Tuning | WeightDecayTuning,
        call: PerAgentCaller,
        device: torch.device,
        prefixes: Sequence[str],
    ) -> None:
        self._device = device
        self._problem = problem
        self._x_layout = call.x
        spans = {name: span for name, span, _ in call.y.spans}
        shapes = {name: shape for name, _, shape in call.y.spans}
        self._layers = [
            _LayerPosition(spans[f"{at}weight"], shapes[f"{at}weight"], spans.get(f"{at}bias"))
            for at in prefixes
        ]
        self._baseline = spans.get(BASELINE)
        self.site_effects = None
        if "site_weight" in spans:
            self.site_effects = SiteEffects(own=spans["site_weight"], shared=spans["weight"])
        # In these classes, x enters only the penalty. Other subclasses use it for rows too.
        self.reads_x = type(problem) not in (L2Tuning, WeightDecayTuning, AdditiveTuning)

    def __call__(
        self, level: str, x: Array, points: Array, rows: ArrayRows, seed: int
    ) -> RowGradients:
        if self.site_effects:
            points = points.copy()
            points[:, self.site_effects.shared] += points[:, self.site_effects.own]
        on_device = to_device(points, self._device)
        inputs = [to_device(rows[0][None], self._device)]
        weights = []
        for layer in self._layers:
            weights.append(on_device[:, layer.weight].reshape(len(points), *layer.weight_shape))
            scores = inputs[-1] @ weights[-1].mT
            if layer.bias:
                scores += on_device[:, None, layer.bias]
            inputs.append(scores.clip(min=0))
        scores = to_host(scores)  # A row has few scores, and the losses' slopes are in NumPy.
        outputs = scores.shape[2]
        if self._baseline:
            baseline = points[:, None, self._baseline].repeat(scores.shape[1], axis=1)
            scores = np.concatenate([scores, baseline], axis=2)

        if self.reads_x:
            slopes, in_x = self._differentiate_in_scores_and_x(level, x, scores, rows)
        else:
            slopes = self._problem.loss.slopes(scores.mT[None], rows[-1][None])[0].mT
            in_x = None

        slopes = to_device(slopes, self._device)
        in_y = []
        if self._baseline:
            in_y.append(LayerGradients(slopes[:, :, outputs:], bias=self._baseline))
            slopes = slopes[:, :, :outputs]
        for number, layer in reversed(list(enumerate(self._layers))):
            in_y.append(LayerGradients(slopes, inputs[number], layer.weight, layer.bias))
            if number > 0:
                slopes = (slopes @ weights[number]) * (inputs[number] > 0)
        return RowGradients(in_y, in_x)

    @torch.enable_grad()
    def _differentiate_in_scores_and_x(
        self, level: str, x: Array, scores: Array, rows: ArrayRows
    ) -> tuple[Array, Array]:
        """Use autograd from the scores on."""
        problem = self._problem
        assert isinstance(problem, WeightDecayTuning)
        points, count = scores.shape[:2]
        compute_losses = problem.training_losses if level == "lower" else problem.validation_losses
        at_scores = torch.from_numpy(scores.reshape(points * count, 1, -1)).requires_grad_()
        x_for_each_row = torch.from_numpy(np.tile(x, (points * count, 1))).requires_grad_()
        labels = [torch.from_numpy(np.concatenate([array] * points)[:, None]) for array in rows[1:]]
        losses = torch.func.vmap(lambda x, batch: compute_losses(x, batch[0], batch))(
            self._x_layout.views(x_for_each_row), (at_scores, *labels)
        )
        slopes, in_x = torch.autograd.grad(
            losses.sum(), (at_scores, x_for_each_row), materialize_grads=True
        )
        return slopes.numpy().reshape(scores.shape), in_x.numpy().reshape(points, count, -1)


class _RowByRow:
    """This works for any problem. The loss sees one row at a time, so it cannot mix rows."""

    site_effects: SiteEffects | None = None
    reads_x = True

    def __init__(self, problem: Problem, call: PerAgentCaller, device: torch.device) -> None:
        self._problem = problem
        self._call = call
        self._device = device
        self.rows_at_once = max(
            scale_block_size(VALUES_AT_ONCE, device) // (call.x.size + call.y.size), 1
        )

    def __call__(
        self, level: str, x: Array, points: Array, rows: ArrayRows, seed: int
    ) -> RowGradients:
        at_x = torch.from_numpy(x).to(self._device)
        tensors = tuple(torch.from_numpy(array).to(self._device) for array in rows)
        by_point = []
        for y in torch.from_numpy(points).to(self._device):
            seed_torch(seed, self._device)  # With one seed, y and z share a dropout mask.
            by_point.append(self._differentiate(level, at_x, y, tensors))
        in_x = torch.stack([gradients["x"] for gradients in by_point]).numpy(force=True)
        in_y = to_device(torch.stack([gradients["y"] for gradients in by_point]), self._device)
        return RowGradients([LayerGradients(in_y, bias=slice(None))], in_x)

    def _differentiate(self, level: str, x: Tensor, y: Tensor, rows: Rows) -> NamedTensors:
        def differentiate_row(row: Rows) -> NamedTensors:
            loss = self._call.wrap_for_flat_vectors(
                lambda x, y: self._compute_row_loss(level, x, y, row)
            )
            in_x, in_y = torch.func.grad(loss, argnums=(0, 1))(x, y)
            return {"x": in_x, "y": in_y}

        return apply_to_each_row(differentiate_row, rows)

    def _compute_row_loss(self, level: str, x: Any, y: Any, row: Rows) -> Tensor:
        loss = require_scalar(
            getattr(self._problem, level)(x, y, self._call.form.batch(row)), level
        )
        if level == "lower" and defines(self._problem, "penalty"):
            return loss - require_scalar(self._problem.penalty(x, y), "penalty")
        return loss
