"""This module reads a file of new rows as the features that a run's model takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import DataError, InputError
from dsbo_node.common.progress import track
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect, TableFile
from dsbo_node.data.input_spec import InputSpec
from dsbo_node.data.partition import Indices
from dsbo_node.data.sparse_tensors import get_storage_tensors
from dsbo_node.data.tables.agreement.unit_conversions import normalise_unit
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.file_columns import name_indexed_columns
from dsbo_node.data.tables.columns.prediction_table import PredictionTableBuilder
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import (
    ColumnEncoder,
    NumberEncoder,
)
from dsbo_node.data.tables.encoding.sparse_encoder import SparseEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.tensors import make_feature_tensor
from dsbo_node.data.tables.encoding.text_or_image_encoder import TextOrImageEncoder
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.sparse_cells import renumber_indices
from dsbo_node.engine.evaluation.scorer import ROWS_AT_ONCE
from launcher.prediction.input_settings import read_new_rows
from launcher.prediction.libsvm_indices import infer_feature_indices, require_same_first_index

# Texts and images pass through a large network, so their batches are small.
MEDIA_BATCH_SIZE = 32
# If columns are matched by position, one with such a name is taken for the target and skipped.
_TARGET_COLUMN_NAMES = ("y", "label", "target")


@dataclass(frozen=True)
class PredictionInputReader:
    """The reader prepares one file's rows in the way that the run prepared its training rows.

    Attributes:
        file: The file, with what the user says of how it was saved.
        training_dialect: How the run's own files were saved, which fills in the rest.
        training_formats: How those files wrote their cells, for what the new rows leave open.
        encoder: The run's preprocessing. Without one, columns are matched by position.
        option_prefix: What a message puts before a key that `--set` should give for this file.
    """

    file: TableFile
    training_dialect: Dialect
    training_formats: CellFormats
    table_settings: TableData
    input_spec: InputSpec
    encoder: TableEncoder | None
    option_prefix: str = ""

    def read_raw_tables(self, in_pieces: bool) -> Iterator[RawTable]:
        """Yield the file's cells as they are written, in one table or in several."""
        settings = self.table_settings
        names = [column.name for column in self.encoder.columns] if self.encoder else []
        model_columns = [settings.media] if settings.media else names
        return read_new_rows(self.file, self.training_dialect, settings, model_columns, in_pieces)

    def type_table(
        self, raw: RawTable, builder: type[PredictionTableBuilder] = PredictionTableBuilder
    ) -> tuple[TableEncoder, TypedTable]:
        """Return the file's encoder, and the model's columns, read as they were in training."""
        settings = self.table_settings
        encoder = self.encoder or self._make_positional_encoder(raw)
        lowest_index = 0 if self.encoder and 0 in encoder.indices else 1
        if self.encoder:
            self._check_indices(name_indexed_columns(raw, settings, lowest_index), encoder)
        columns = [] if settings.media else encoder.columns
        table = builder(raw, settings, columns, lowest_index, self.training_formats).build()
        self._require_same_units(table)
        return encoder, table

    def make_batches(
        self,
        encoder: TableEncoder,
        table: TypedTable,
        rows: Indices | None,
        media: TextOrImageEncoder | None,
    ) -> Iterator[Tensor]:
        """Return the features of these rows or of all, in batches that are made on demand."""
        if rows is None:
            rows = np.arange(len(table.row_numbers))
        batch_size = MEDIA_BATCH_SIZE if media else ROWS_AT_ONCE
        batches = np.split(rows, range(batch_size, len(rows), batch_size))
        if media and media.is_lazy:
            return (media.features(table, batch) for batch in track(batches, "predicting"))
        if media:
            media.add_embeddings(table, rows)
        return (self._encode_batch(encoder, table, batch) for batch in batches)

    def _require_same_units(self, table: TypedTable) -> None:
        confirmed = set(map(normalise_name, self.table_settings.differs))
        for name, unit in table.units.items():
            learnt = self.training_formats.units.get(name, unit)
            if normalise_unit(unit) != normalise_unit(learnt) and name not in confirmed:
                column = table.names[name]
                raise DataError(
                    f"{table.label}: column '{column}' is in {unit}, but the model learnt from "
                    f"{learnt}; give the factor with --set '{self.option_prefix}scale="
                    f"{{{column}: FACTOR}}', which is 1 if they mean the same"
                )

    def _check_indices(self, raw: RawTable, encoder: TableEncoder) -> None:
        cells = raw.sparse_cells
        if cells is None and encoder.indexed:
            raise DataError(
                f"the model learnt from sparse rows; give {self.file.label} in LIBSVM's format"
            )
        if cells is not None and self.file.first_index is None:
            require_same_first_index(
                self.file.label, cells, encoder, self.training_dialect.first_index
            )

    def _make_positional_encoder(self, raw: RawTable) -> TableEncoder:
        """Return an encoder that takes the file's columns in order, for a run without headers."""
        _, *row_shape = self.input_spec["tensors"][0]
        feature_count = math.prod(row_shape)
        divisor = self.input_spec["divisor"]
        is_sparse = 0 in self.input_spec.get("sparse", ())
        if raw.sparse_cells is not None:
            first_index = raw.file.first_index
            cells = renumber_indices(raw.sparse_cells, first_index, lowest_index=1)
            indices = infer_feature_indices(
                self.file.label, cells, feature_count, states_first_index=first_index is not None
            )
            indexed = SparseEncoder(indices, scales=[divisor] * feature_count, counts=[])
            return TableEncoder(
                columns=[], target=NumberEncoder("y"), sparse=is_sparse, indexed=indexed
            )

        headers = map(normalise_name, raw.column_names)
        settings = self.table_settings
        others = filter(None, [settings.target, settings.id, settings.group, settings.site])
        skipped = {*_TARGET_COLUMN_NAMES, *map(normalise_name, others)}
        names = [name for name in headers if name not in skipped]
        if len(names) != feature_count:
            raise InputError(
                f"{self.file.label} has {len(names)} features, but the model takes {feature_count}"
            )
        # The run has no value to fill an empty cell with, so the cell stays NaN and is refused.
        fields: list[ColumnEncoder] = [
            NumberEncoder(name, scale=divisor, fill=math.nan) for name in names
        ]
        return TableEncoder(columns=fields, target=NumberEncoder("y"), sparse=is_sparse)

    def _encode_batch(self, encoder: TableEncoder, table: TypedTable, batch: Indices) -> Tensor:
        dtype, *row_shape = self.input_spec["tensors"][0]
        features = make_feature_tensor(encoder, table, batch)
        self._require_valid_cells(features, table, batch, whole=not dtype.startswith("float"))
        if not features.is_sparse:
            features = features.view(-1, *row_shape)
        return features.to(getattr(torch, dtype))

    def _require_valid_cells(
        self, features: Tensor, table: TypedTable, batch: Indices, whole: bool
    ) -> None:
        """Refuse an empty cell, and also a fraction if the model takes `whole` numbers."""
        cells = get_storage_tensors(features)[-1]
        is_invalid = cells != cells.round() if whole else cells.isnan()
        if not is_invalid.any():
            return
        if features.is_sparse:
            positions = features.indices()[0, is_invalid]
        else:
            positions = is_invalid.nonzero()[:, 0]
        row_number = table.row_numbers[batch[positions[0]]]
        fault = "empty" if cells[is_invalid][0].isnan() else "not a whole number"
        raise InputError(f"{self.file.label}, row {row_number}: a cell is {fault}; correct it")
