"""This module reads a file of rows with their outcomes, in the way that one stored model needs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import DataError
from dsbo_node.common.run_warnings import RunWarning
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.earlier_splits import RowKeys
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.column_types import Mask, Numbers, as_numbers
from dsbo_node.data.tables.columns.labelled_table import LabelledTableBuilder, keep_labelled_rows
from dsbo_node.data.tables.columns.table_typing import type_table
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder, NumberEncoder
from dsbo_node.data.tables.encoding.site_rows import find_wild_targets
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.splits.row_hashes import hash_rows
from launcher.evaluation.stored_model import StoredModel
from launcher.prediction.input_findings import InputFindings
from launcher.prediction.input_reader import PredictionInputReader
from launcher.prediction.input_settings import find_training_dialect, read_training_formats


@dataclass(frozen=True)
class ModelOutputs:
    """These are a model's raw scores for one site's rows, and the targets as it was trained on."""

    outputs: Tensor
    targets: Tensor


class LabelledFile:
    """A labelled file has the rows that have a target, with the columns that the model reads.

    What the model's run said of a site's file also holds for this one, as for `dsbo predict
    --node`, unless the evaluation's run file says otherwise.

    Args:
        site: The site that has the file, or None if it is divided among the nodes.
        data: The `data` of the evaluation's run file.

    Attributes:
        unlabelled: How many rows of the file have no target.
    """

    def __init__(
        self, model: StoredModel, file: TableFile, site: str | None, data: TableData
    ) -> None:
        self._model = model
        self._site = site
        folder = model.find_folder_of(site)
        self.settings = _combine_settings(model, data)
        self._reader = PredictionInputReader(
            file=file,
            training_dialect=find_training_dialect(model.common.run, folder, file.file),
            training_formats=read_training_formats(folder),
            table_settings=self.settings,
            input_spec=model.input_spec,
            encoder=model.common.encoder,
            option_prefix=f"topology.nodes.{site}.data." if site else "data.",
        )
        (every_row,) = self._reader.read_raw_tables(in_pieces=False)
        self._raw = keep_labelled_rows(every_row, self.settings)
        self.unlabelled = len(every_row.row_numbers) - len(self._raw.row_numbers)
        self._encoder, self.table = self._reader.type_table(self._raw, LabelledTableBuilder)
        if model.classes:
            target = CategoryEncoder(self.settings.target, model.classes)
            self._encoder = replace(self._encoder, target=target)
        elif data.wild_cells == "keep":
            self._encoder = _keep_wild_outcomes(self._encoder)

    def list_warnings(self) -> Iterator[RunWarning]:
        return InputFindings.of(self._encoder, self.table).list_warnings(self._site)

    def find_wild_targets(self) -> Mask:
        return find_wild_targets(self._encoder, self.table, np.arange(len(self.table.row_numbers)))

    def has_same_outcomes(self, other: "LabelledFile") -> bool:
        """Say whether another model's reading of the file has the same rows and quantities."""
        if not np.array_equal(self.table.row_numbers, other.table.row_numbers):
            return False
        if self._model.classes:
            return True
        return np.allclose(self._list_outcomes(), other._list_outcomes(), atol=0)

    def hash_rows(self) -> Iterator[RowKeys]:
        """Yield the rows' keys, from the model's columns and then from all that training reads."""
        settings = self._model.common.table_settings
        has_groups, has_images = settings.group_by_id, bool(settings.image)
        yield hash_rows(self.table, has_groups=has_groups, has_images=has_images)
        if settings.media:
            return
        with suppress(DataError):  # A file that training would refuse is no training file.
            known = self._reader.training_formats
            table = type_table(self._raw, settings, is_train=False, known=known)
            if len(table.row_numbers) == len(self.table.row_numbers):
                yield hash_rows(table, has_groups=has_groups, has_images=has_images)

    def predict(self, site: str, rows: Indices) -> ModelOutputs:
        """Apply the model, as it is at that site, to one or more rows."""
        outputs = self._model.compute_outputs(site, self._iterate_batches(rows))
        is_finite = outputs.isfinite().all(1).numpy()
        if not is_finite.all():
            raise DataError(
                f"{self.table.label}, row {self.table.row_numbers[rows[is_finite.argmin()]]}: the "
                f"model {self._model.name} gives no finite prediction ({(~is_finite).sum():,} rows "
                "in all); correct the cells, or name another model"
            )
        targets = self._encoder.transform_target(self.table, rows)
        return ModelOutputs(outputs, torch.from_numpy(targets))

    def _list_outcomes(self) -> list[Numbers]:
        """Return the numeric target, and for survival the times. Counts may differ in exposure."""
        outcomes = [as_numbers(cells) for _, cells in self._encoder.pair_with_outcome(self.table)]
        return outcomes if self._model.task == "survival" else outcomes[:1]

    def _iterate_batches(self, rows: Indices) -> Iterator[Tensor]:
        """As a generator, this embeds texts or images only under the model's numeric settings."""
        media = self._model.common.media
        yield from self._reader.make_batches(self._encoder, self.table, rows, media)


def _combine_settings(model: StoredModel, data: TableData) -> TableData:
    """Return the model's own settings, with the roles that the evaluation gives to columns."""
    own = model.common.table_settings
    roles = {key: getattr(data, key) for key in ("target", "id", "group", "group_by_id", "site")}
    lists = {key: [*getattr(own, key), *getattr(data, key)] for key in ("optional", "differs")}
    levels = own.levels | ({data.target: model.classes} if model.classes else {})
    return own.model_copy(update={**roles, **lists, "task": model.task, "levels": levels})


def _keep_wild_outcomes(encoder: TableEncoder) -> TableEncoder:
    assert isinstance(encoder.target, NumberEncoder)
    duration = replace(encoder.duration, bounds=None) if encoder.duration else None
    return replace(encoder, target=replace(encoder.target, bounds=None), duration=duration)
