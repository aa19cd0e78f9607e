"""The preprocessing that all sites agreed on. A result carries it, for `dsbo predict`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.partition import Indices
from dsbo_node.data.sparse_tensors import make_sparse_tensor
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoding import ColumnEncoding, Entries, SparseEncoding
from dsbo_node.data.tables.name_normalisation import key
from dsbo_node.data.tables.readers.file_columns import require_size
from dsbo_node.data.tables.readers.sparse_cells import index_of, name_of


@dataclass(frozen=True)
class TableEncoder:
    """The features are those of the `fields`, and then the `indexed` ones."""

    fields: list[ColumnEncoding]
    target: ColumnEncoding
    sparse: bool = False
    indexed: SparseEncoding | None = None

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "TableEncoder":
        return cls(
            [ColumnEncoding(**field) for field in content["fields"]],
            ColumnEncoding(**content["target"]),
            content.get("sparse", False),
            SparseEncoding(**content["indexed"]) if "indexed" in content else None,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the schema as JSON, without the optional keys that it does not use."""

        def plain(field: ColumnEncoding) -> dict[str, Any]:
            return {k: v for k, v in vars(field).items() if k != "cycles" or v is not None}

        content: dict[str, Any] = {
            "fields": [*map(plain, self.fields)],
            "target": plain(self.target),
        }
        content |= {"sparse": True} if self.sparse else {}
        return content | (
            {"indexed": {f.name: getattr(self.indexed, f.name) for f in fields(self.indexed)}}
            if self.indexed
            else {}
        )

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        named = (name for field in self.fields for name in field.feature_names)
        return (*named, *map(name_of, self.indexed.indices if self.indexed else ()))

    @cached_property
    def indices(self) -> Indices:
        """Of the features that a LIBSVM file can give."""
        named = (index_of(key(field.name)) for field in self.fields)
        indexed = self.indexed.indices if self.indexed else []
        return np.array([*(index for index in named if index is not None), *indexed], np.int64)

    def features(self, table: TypedTable, rows: Indices) -> Tensor:
        shape = len(rows), len(self.feature_names)
        if self.sparse:
            pieces = zip(*self._entries(table, rows), strict=True)
            at_rows, at_features, values = map(np.concatenate, pieces)
            return make_sparse_tensor(at_rows, at_features, values, shape)
        require_size(table.path, *shape, "set data.sparse: true, or use fewer")
        features = torch.zeros(shape)
        for at_rows, at_features, values in self._entries(table, rows):
            features.numpy()[at_rows, at_features] = values
        return features

    def _entries(self, table: TypedTable, rows: Indices) -> Iterator[Entries]:
        start = 0
        for field in self.fields:
            for at_rows, at_features, values in field.entries(table.feature(key(field.name)), rows):
                yield at_rows, start + at_features, values
            start += len(field.feature_names)
        if self.indexed:
            assert table.indexed
            at_rows, at_features, values = self.indexed.entries(table.indexed.take(rows))
            yield at_rows, start + at_features, values

    def targets(self, table: TypedTable, rows: Indices) -> Tensor:
        assert table.target is not None
        return torch.from_numpy(self.target.encode(table.target, rows))

    def unseen_levels(self, table: TypedTable) -> Iterator[str]:
        """Warnings, which do not quote the values."""
        for field in self.fields:
            column = table.features.get(key(field.name))
            if column is not None and (unknown := field.unseen(column)).any():
                yield (
                    f"{table.path}, row {table.row_numbers[unknown.argmax()]}, column "
                    f"'{field.name}': a value that training never saw, taken as empty "
                    f"({unknown.sum():,} in all)"
                )
