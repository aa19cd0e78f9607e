"""The table encoder is the preprocessing that all sites have agreed on, and that a result keeps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dsbo_node.common.progress import track
from dsbo_node.config.data import TableData
from dsbo_node.config.task import Task
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.column_types import Column
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
    TimeEncoder,
    column_encoder_from_json,
    column_encoder_to_json,
)
from dsbo_node.data.tables.encoding.sparse_encoder import SparseEncoder
from dsbo_node.data.tables.encoding.unusable_cells import UnusableCells
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.limits import require_size
from dsbo_node.data.tables.readers.sparse_cells import index_of, name_of
from dsbo_node.summaries.table_statistics import ColumnStatistics

# Dense features are written for so many rows at a time, which keeps the work in the cache.
ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class TableEncoder:
    """A table encoder turns a table's rows into features and targets, alike at every site.

    Attributes:
        columns: The encoders of the named columns, whose features come first and in this order.
        target: The encoder of the target.
        sparse: Whether `transform` gives a sparse matrix.
        indexed: The encoder of the indices of LIBSVM files, unless those have become `columns`.
        duration: The encoder of the `duration`, which knows its wild cells and its usual size.
        rates: For counts and survival, the usual rates of events.
    """

    columns: list[ColumnEncoder]
    target: ColumnEncoder
    sparse: bool = False
    indexed: SparseEncoder | None = None
    duration: NumberEncoder | None = None
    rates: EventRates | None = None

    @classmethod
    def fit(
        cls,
        features: Sequence[ColumnStatistics],
        target: ColumnStatistics,
        settings: TableData,
        duration: ColumnStatistics | None = None,
        rates: EventRates | None = None,
    ) -> Self:
        """Return a dense encoder for columns that have these statistics over all sites."""
        columns = [_fit_feature(statistics, settings) for statistics in features]
        if target.kind == "text":
            return cls(columns, CategoryEncoder(target.name, list(target.levels)))
        fit_outcome = partial(NumberEncoder.fit, allow_indicator=False)
        return cls(
            columns,
            target=fit_outcome(target, standardize=rates is None),
            duration=fit_outcome(duration, standardize=True) if duration else None,
            rates=rates,
        )

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        duration = column_encoder_from_json(content["duration"]) if "duration" in content else None
        assert not isinstance(duration, CategoryEncoder)
        return cls(
            columns=[column_encoder_from_json(stored) for stored in content["fields"]],
            target=column_encoder_from_json(content["target"]),
            sparse=content.get("sparse", False),
            indexed=SparseEncoder.from_json(content["indexed"]) if "indexed" in content else None,
            duration=duration,
            rates=EventRates.from_schema(content),
        )

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            "fields": [column_encoder_to_json(encoder) for encoder in self.columns],
            "target": column_encoder_to_json(self.target),
        }
        if self.sparse:
            content["sparse"] = True
        if self.indexed:
            content["indexed"] = self.indexed.to_json()
        if self.duration:
            content["duration"] = column_encoder_to_json(self.duration)
        if self.rates:
            content["rates"] = self.rates.to_json()
        return content

    @property
    def task(self) -> Task:
        if self.rates:
            return self.rates.task
        return "regression" if isinstance(self.target, NumberEncoder) else "classification"

    @property
    def all_columns(self) -> list[ColumnEncoder]:
        """These are the encoders of all named columns, with the target's and the duration's."""
        return [*self.columns, self.target, *filter(None, [self.duration])]

    @property
    def score_scaling(self) -> tuple[float, float]:
        """This is the scale and the shift that turn a model's score into what users read.

        That is a regression's target, or the logarithm of a count for each unit of exposure. Log
        odds and log hazard ratios stay as they are.
        """
        if self.rates and self.rates.task == "counts":
            return 1.0, math.log(self.rates.rates[0])
        if isinstance(self.target, NumberEncoder):
            return self.target.scale, self.target.shift
        return 1.0, 0.0

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        named = (name for encoder in self.columns for name in encoder.feature_names)
        return (*named, *map(name_of, self.indexed.indices if self.indexed else ()))

    @cached_property
    def feature_slices(self) -> dict[str, slice]:
        """This says which of the features belong to each of the `columns`, by its name."""
        slices, start = {}, 0
        for encoder in self.columns:
            slices[encoder.name] = slice(start, start + len(encoder.feature_names))
            start += len(encoder.feature_names)
        return slices

    @cached_property
    def indices(self) -> Indices:
        """These are the indices by which a LIBSVM file can give features."""
        named = (index_of(name) for name in self._keys)
        indexed = self.indexed.indices if self.indexed else []
        return np.array([*(index for index in named if index is not None), *indexed], np.int64)

    @property
    def has_bounds(self) -> bool:
        """This says whether any cell can be wild. An earlier release's encoder has no bounds."""
        encoders = [*self.all_columns, self.indexed]
        return any(isinstance(e, NumberEncoder | SparseEncoder) and e.bounds for e in encoders)

    def transform(self, table: TypedTable, rows: Indices, dtype: DTypeLike = np.float32) -> Any:
        """Return the features of these rows, as a NumPy array or as SciPy's `csr_array`."""
        if self.sparse:
            return self._transform_to_sparse(table, rows, dtype)
        shape = len(rows), len(self.feature_names)
        require_size(table.label, *shape, "set data.sparse: true, or use fewer")
        features = np.zeros(shape, dtype)
        columns = list(self.pair_with_columns(table))
        for start in track(range(0, len(rows), ROWS_AT_ONCE), "encoding rows"):
            part = slice(start, start + ROWS_AT_ONCE)
            for encoder, column in columns:
                own = features[part, self.feature_slices[encoder.name]]
                encoded = encoder.transform(column, rows[part])
                if encoded.numbers is not None:
                    own[:, 0] = encoded.numbers
                for positions in encoded.ones:
                    at_rows = np.flatnonzero(positions >= 0)
                    own[at_rows, positions[at_rows]] = 1
        if self.indexed:
            indexed = self.indexed.transform(table, rows, dtype)
            features[:, -indexed.shape[1] :] = indexed.toarray()
        return features

    def transform_target(self, table: TypedTable, rows: Indices) -> NDArray[Any]:
        """Return the positions of the rows' classes, or their standardised quantities.

        For counts and survival, a row has its events and its duration, both as the file has them.
        """
        assert table.target is not None
        encoded = self.target.transform(table.target, rows)
        if encoded.numbers is None:
            return encoded.ones[0]
        if not self.rates:
            return encoded.numbers
        durations = np.ones(len(rows))
        if self.duration:
            column = table.feature(normalise_name(self.duration.name))
            durations = self.duration.get_ordinary_numbers(column, rows)
            durations[np.isnan(durations)] = self.duration.fill
        return np.stack([encoded.numbers, durations], axis=1)

    def pair_with_outcome(self, table: TypedTable) -> Iterator[tuple[ColumnEncoder, Column]]:
        """Yield the encoders of the target and the duration with their cells, if it has those."""
        if table.target is None:
            return
        yield self.target, table.target
        if self.duration:
            yield self.duration, table.feature(normalise_name(self.duration.name))

    def pair_with_columns(self, table: TypedTable) -> Iterator[tuple[ColumnEncoder, Column]]:
        """Yield the encoder of each named column with the table's cells of that column."""
        for encoder, name in zip(self.columns, self._keys, strict=True):
            yield encoder, table.feature(name)

    def find_unseen_levels(self, table: TypedTable) -> Iterator[UnusableCells]:
        """Yield the cells with new levels, for each column that has any."""
        for encoder, name in zip(self.columns, self._keys, strict=True):
            if not isinstance(encoder, CategoryEncoder) or name not in table.features:
                continue
            if (is_unseen := encoder.find_unseen(table.features[name])).any():
                first_row = table.row_numbers[is_unseen.argmax()]
                yield UnusableCells(table.label, encoder.name, first_row, is_unseen.sum())

    @cached_property
    def _keys(self) -> list[str]:
        return [normalise_name(encoder.name) for encoder in self.columns]

    def _transform_to_sparse(self, table: TypedTable, rows: Indices, dtype: DTypeLike) -> Any:
        from scipy import sparse  # Only sparse rows are worth the time that this import takes.

        blocks = []
        for encoder, column in self.pair_with_columns(table):
            encoded = encoder.transform(column, rows)
            entries = []
            if encoded.numbers is not None:
                entries.append((encoded.numbers, np.arange(len(rows)), np.zeros_like(rows)))
            for positions in encoded.ones:
                at_rows = np.flatnonzero(positions >= 0)
                entries.append((np.ones(len(at_rows)), at_rows, positions[at_rows]))
            values, *coordinates = map(np.concatenate, zip(*entries, strict=True))
            shape = len(rows), len(encoder.feature_names)
            blocks.append(sparse.csr_array((values, tuple(coordinates)), shape, dtype))
        if self.indexed:
            blocks.append(self.indexed.transform(table, rows, dtype))
        return sparse.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0]


def _fit_feature(statistics: ColumnStatistics, settings: TableData) -> ColumnEncoder:
    if statistics.kind == "text":
        return CategoryEncoder(statistics.name, list(statistics.levels))
    is_number = statistics.kind == "numbers"
    if not statistics.numbers.count and (settings.standardize or not is_number):
        # Nothing is known of its scale, so it gives no feature, and a file may have anything in it.
        return CategoryEncoder(statistics.name, [])
    return (NumberEncoder if is_number else TimeEncoder).fit(
        statistics, standardize=settings.standardize, allow_indicator=settings.missing_indicators
    )
