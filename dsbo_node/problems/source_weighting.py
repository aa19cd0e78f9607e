"""Learns which sites, or which sources of rows, help on the trusted rows."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dsbo_node.data.rows import Data, Rows, origin_of
from dsbo_node.problems.penalised_model import PenalisedModel
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import Named, Variable, Variables

FIRST_LOGIT = 2.0  # near the top, so that a weight which grows hardly stiffens g
PULL = 0.1  # over the number of validation rows


class SourceWeighting(PenalisedModel):
    """Each training row's loss is multiplied by σ(x) of its source. All sites share that x."""

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        (x, y), origin = super().init(data), origin_of(data)
        self._sources = origin.sources
        x["source_logits"] = Variable(
            torch.full((len(self._sources),), FIRST_LOGIT),
            bounds=(-10, 2 * FIRST_LOGIT),
            scale=2,
        )
        self.priors = {"source_logits": Prior(PULL / max(origin.row_counts.val, 1))}
        return x, y

    def training_losses(self, x: Named, y: nn.Module, batch: Rows) -> Tensor:
        return x["source_logits"].sigmoid()[batch[1]] * self.row_losses(x, y, batch)

    def findings(self, x: Named) -> dict[str, Any]:
        weights = x["source_logits"].sigmoid()
        relative = (weights / weights.max()).tolist()
        return {"source_weights": dict(zip(self._sources, relative, strict=True))}

    def inherit(self, x: Named, description: Mapping[str, Any]) -> Named:
        """By name, since sources come and go."""
        logits = x["source_logits"].tolist() if "source_logits" in x else []
        known = dict(zip(description.get("sources", ()), logits, strict=True))
        return x | {
            "source_logits": torch.tensor([known.get(s, FIRST_LOGIT) for s in self._sources])
        }
