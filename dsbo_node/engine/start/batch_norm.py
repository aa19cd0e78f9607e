"""BatchNorm layers get their statistics from this module, not from running averages.

While training, a layer normalises by its batch and keeps no running statistics. Before each
evaluation and the export, they are measured afresh at the mean model and pooled over the agents.
A layer that `init` left in eval mode keeps the statistics that it came with.

Where the agents' rows differ much, each one's batches would normalise in another way, and local
steps would train as many different networks. So a method with local steps then pins the
statistics: they are pooled once at the start, and hold for training and evaluation alike.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from dsbo_node.common.errors import SettingError
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.row_stores import MultiAgentRowBlock
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.problem import NamedTensors, Problem
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout

# The statistics are measured on so many of each agent's training rows.
ROWS = 512
# The skew is the share of a layer's variance that lies between the agents, averaged over the
# layers. Above this value, the statistics are pinned.
MOST_SKEW = 0.001


class BatchNorms:
    """This finds the BatchNorm layers whose statistics dsbo measures, and owns their buffers."""

    def __init__(self, *layouts: VariableLayout) -> None:
        self.layers: list[_BatchNorm] = []
        self.are_pinned = False
        self._layouts = layouts
        for layout in layouts:
            for module, variable in layout.modules():
                if not isinstance(module, _BatchNorm):
                    continue
                if not (module.training and module.track_running_stats):
                    continue
                if variable.local:
                    raise SettingError(
                        "problem",
                        "a local module cannot pool BatchNorm statistics; "
                        "use LayerNorm, or track_running_stats=False",
                    )
                module.track_running_stats = False
                module.momentum = 1.0  # While a layer is measured, one batch replaces its buffers.
                self.layers.append(module)

    def measure_moments(
        self,
        *,
        problem: Problem,
        call: PerAgentCaller,
        x: Tensor,
        y: Tensor,
        blocks: list[MultiAgentRowBlock],
        training_rows: Sequence[int],
    ) -> Tensor:
        """Return each held agent's moments of all layers' inputs, as (agents, 4, channels).

        The four are a count of 1, the mean, the mean square, and the variance that the agents'
        pooled rows would have if all were drawn alike. Call it with the modules in eval mode, and
        with a block of `ROWS` rows for each agent.
        """

        def compute_loss(x_views: Any, y_views: Any, rows: Rows) -> NamedTensors:
            return {"loss": problem.lower(x_views, y_views, call.form.batch(rows))}

        # A convolution's channel has many values in a row, so its mean varies less than they do.
        variances_of_rows = {
            layer: layer.get_buffer("running_var").clone() for layer in self.layers
        }

        def note_variance(layer: Any, inputs: tuple[Tensor]) -> None:
            variances_of_rows[layer] = inputs[0].unsqueeze(-1).flatten(2).mean(2).double().var(0)

        hooks = [layer.register_forward_pre_hook(note_variance) for layer in self.layers]
        moments = []
        self._set_measuring(True)
        for block, row_count in zip(blocks, training_rows, strict=True):
            x_views = call.x_views(x[block.agents], block.rows)
            y_views = call.y.views(y[block.agents])
            with user_code():
                call(compute_loss, x_views, y_views, block, 0)
            mean = torch.cat(self._get_buffers("running_mean")).double()
            variance = torch.cat(self._get_buffers("running_var")).double()
            variance_of_mean = torch.cat([*variances_of_rows.values()]).nan_to_num() / min(
                row_count, ROWS
            )
            own = (
                torch.ones_like(mean),
                mean,
                variance + mean.square(),
                variance + variance_of_mean,
            )
            moments.append(torch.stack(own))
        self._set_measuring(False)
        for hook in hooks:
            hook.remove()
        return torch.stack(moments)

    def set_statistics(self, total_moments: Tensor) -> float:
        """Set the buffers from the sum of all agents' `measure_moments`, and return the skew."""
        agents, means, squares, variance_within = total_moments
        mean = means / agents
        variance = squares / agents - mean.square()
        channels = [layer.num_features for layer in self.layers]
        self._fill_buffers([*mean.split(channels), *variance.split(channels)])
        share_between = 1 - variance_within / (squares - agents * mean.square())
        by_layer = share_between.nan_to_num(0, 0, 0).split(channels)
        return sum(float(shares.mean()) for shares in by_layer) / len(by_layer)

    def pin(self) -> None:
        """Keep the current statistics from now on, in training too."""
        self.are_pinned = True
        for layout in self._layouts:
            layout.keep_in_eval_mode(self.layers)

    def pinned_statistics(self) -> list[list[float]]:
        """Return all layers' means and then their variances, or nothing unless they are pinned."""
        if not self.are_pinned:
            return []
        return [buffer.tolist() for buffer in self._get_statistics()]

    def pin_to(self, statistics: list[list[float]]) -> None:
        """Pin the layers to what `pinned_statistics` returned at an earlier start."""
        self._fill_buffers([torch.tensor(values, dtype=torch.float64) for values in statistics])
        self.pin()

    def _set_measuring(self, is_measuring: bool) -> None:
        for layer in self.layers:
            layer.training = is_measuring
            layer.track_running_stats = is_measuring

    def _fill_buffers(self, statistics: Sequence[Tensor]) -> None:
        for buffer, values in zip(self._get_statistics(), statistics, strict=True):
            buffer.copy_(values)
        for buffer in self._get_buffers("num_batches_tracked"):
            buffer.fill_(1)

    def _get_statistics(self) -> list[Tensor]:
        return self._get_buffers("running_mean") + self._get_buffers("running_var")

    def _get_buffers(self, name: str) -> list[Tensor]:
        return [layer.get_buffer(name) for layer in self.layers]
