"""This module makes one `nn.Module` of an additive model's basis and trained weights."""

from typing import Any

from torch import Tensor, nn

from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.problems.models.additive import AdditiveModel


class AdditiveModule(nn.Module):
    """This maps a table's features to scores. Its parameters have the names of `Result.model`."""

    def __init__(self, model: AdditiveModel, y: dict[str, Any]) -> None:
        super().__init__()
        self._model = model
        self._names = list(y)
        self.expansion = BasisExpansion(model.basis)
        for name, value in y.items():
            setattr(self, name, value if isinstance(value, nn.Module) else nn.Parameter(value))

    def forward(self, features: Tensor) -> Tensor:
        y = {name: getattr(self, name) for name in self._names}
        # As in a network's module, a baseline hazard is a parameter but no part of the output.
        return self._model.predict(y, self.expansion(features))[:, : y["weight"].shape[0]]
