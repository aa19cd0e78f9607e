"""`source-weighting` learns which sites, or which sources of rows, help on the trusted rows."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.agent_data import Data, Rows, get_data_info
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import NamedTensors, Variable, Variables

# The weights start near their largest value, so that one which grows adds little curvature to g.
FIRST_LOGIT = 2.0
PRIOR_PULL = 0.1  # This is divided by the number of validation rows.


class SourceWeighting(WeightDecayTuning):
    """Each training row's loss is multiplied by σ(x) of its source. All sites share that x."""

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        x, y = super().init(data)
        info = get_data_info(data)
        self._sources = info.sources
        x["source_logits"] = Variable(
            torch.full((len(self._sources),), FIRST_LOGIT),
            bounds=(-10, 2 * FIRST_LOGIT),
            scale=2,
        )
        prior = Prior(pull=PRIOR_PULL / max(info.row_counts.val, 1))
        self.priors = {**self.priors, "source_logits": prior}
        return x, y

    def training_losses(self, x: NamedTensors, scores: Tensor, batch: Rows) -> Tensor:
        source_of_row = batch[1]
        return x["source_logits"].sigmoid()[source_of_row] * self.loss.losses(scores, batch[-1])

    def findings(self, x: NamedTensors) -> dict[str, Any]:
        weights = x["source_logits"].sigmoid()
        relative_weights = (weights / weights.max()).tolist()
        return {"source_weights": dict(zip(self._sources, relative_weights, strict=True))}

    def inherit(self, x: NamedTensors, description: Mapping[str, Any]) -> NamedTensors:
        """Match the earlier weights to this run's sources by name, since sources come and go."""
        earlier_logits = x["source_logits"].tolist() if "source_logits" in x else []
        by_source = dict(zip(description.get("sources", ()), earlier_logits, strict=True))
        logits = [by_source.get(source, FIRST_LOGIT) for source in self._sources]
        return super().inherit(x, description) | {"source_logits": torch.tensor(logits)}
