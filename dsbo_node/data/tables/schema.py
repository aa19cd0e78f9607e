"""The preprocessing that all sites agreed on. A result carries it, for `dsbo predict`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.cells import key
from dsbo_node.data.tables.readers import require_size
from dsbo_node.data.tables.sheet import Field, Sheet


@dataclass(frozen=True)
class Schema:
    fields: list[Field]
    target: Field

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Schema":
        return cls([Field(**field) for field in content["fields"]], Field(**content["target"]))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(
            field.name if level is None else f"{field.name}={level}"
            for field in self.fields
            for level in ([None] if field.levels is None else field.levels)
        )

    def features(self, sheet: Sheet, rows: Indices) -> Tensor:
        width = len(self.feature_names)
        require_size(sheet.path, len(rows), width)
        features, zeros = torch.zeros(len(rows), width), np.zeros(len(sheet.numbers))
        cells, start = features.numpy(), 0
        for field in self.fields:
            values = field.encode(sheet.features.get(key(field.name), zeros), rows)
            if field.levels is None:
                cells[:, start] = values
            else:
                cells[np.flatnonzero(values >= 0), start + values[values >= 0]] = 1
            start += 1 if field.levels is None else len(field.levels)
        return features

    def targets(self, sheet: Sheet, rows: Indices) -> Tensor:
        assert sheet.target is not None
        return torch.from_numpy(self.target.encode(sheet.target, rows))
