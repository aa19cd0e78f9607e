"""New rows as the features that a run's model takes."""

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.config.data import Dialect, TableData
from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.data.partition import Indices
from dsbo_node.data.sparse import stored
from dsbo_node.data.tables.fields import Field, IndexedFields
from dsbo_node.data.tables.findings import Unreadable, with_fix
from dsbo_node.data.tables.index_agreement import CLEAR
from dsbo_node.data.tables.indexed import IndexedCells, evidence_of_shift
from dsbo_node.data.tables.media import Media
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.sheet import Sheet
from dsbo_node.data.tables.sheet_reader import SheetReader
from dsbo_node.data.tables.spelling import key
from dsbo_node.engine.evaluation.scorer import ROWS_AT_ONCE
from dsbo_node.engine.start.input_spec import InputSpec
from dsbo_node.errors import DataError, InputError

MEDIA_AT_ONCE = 32
_LABEL_COLUMNS = ("y", "label", "target")


@dataclass(frozen=True)
class NewRows:
    """`usual` is how the run's own files were saved, and `given` what the user says of this one."""

    file: Path
    given: Dialect
    usual: Dialect
    settings: TableData
    description: InputSpec

    def read(
        self, media: Media | None, warn: Callable[[str], None]
    ) -> tuple[Sheet, Iterator[Tensor]]:
        """The features come in batches."""
        _, *shape = self.description["tensors"][0]
        errors = []
        for dialect in self._dialects():
            try:
                schema, sheet = self._read_as(dialect, math.prod(shape))
                break
            except DataError as error:
                errors.append(error)
        else:
            raise DataError(f"{errors[-1]}{_options(errors[-1])}")
        for warning in schema.unseen_levels(sheet):
            warn(warning)
        rows, step = np.arange(len(sheet.numbers)), MEDIA_AT_ONCE if media else ROWS_AT_ONCE
        batches = np.split(rows, range(step, len(rows), step))
        if media and media.is_lazy:
            return sheet, (media.features(sheet, batch) for batch in batches)
        if media:
            media.add_embeddings(sheet, rows)
        return sheet, (self._features(schema, sheet, batch) for batch in batches)

    def _features(self, schema: Schema, sheet: Sheet, batch: Indices) -> Tensor:
        dtype, *shape = self.description["tensors"][0]
        features = schema.features(sheet, batch)
        cells = stored(features)[-1]
        if (wrong := cells.isnan() if dtype.startswith("float") else cells != cells.round()).any():
            rows = features.indices()[0, wrong] if features.is_sparse else wrong.nonzero()[:, 0]
            what = "empty" if cells[wrong][0].isnan() else "not a whole number"
            raise InputError(
                f"{self.file}, row {sheet.numbers[batch[rows[0]]]}: a cell is {what}; correct it"
            )
        features = features if features.is_sparse else features.view(-1, *shape)
        return features.to(getattr(torch, dtype))

    def _dialects(self) -> Iterator[Dialect]:
        """How the file may have been saved. The last is the one whose problems are told.

        Where the run's files had no header of use, new rows may lack their title or their target.
        """
        whole = self.given.over(self.usual.model_copy(update={"skip_footer": None}))
        if whole.columns:
            features = [name for name in whole.columns if key(name) != key(self.settings.target)]
            for skip_rows in dict.fromkeys([self.given.skip_rows, whole.skip_rows]):
                yield whole.model_copy(update={"skip_rows": skip_rows, "columns": features})
            yield whole.model_copy(update={"skip_rows": self.given.skip_rows})
        yield whole

    def _read_as(self, dialect: Dialect, width: int) -> tuple[Schema, Sheet]:
        if not self.description["schema"]:
            reader = SheetReader(self.file, dialect, self.settings)
            schema = self._by_position(reader, width)
        else:
            schema = Schema.from_json(self.description["schema"])
            reader = SheetReader(self.file, dialect, self.settings, int(0 not in schema.indices))
            self._require_same_indices(reader.grid.indexed, schema)
        return schema, reader.for_predicting([] if self.settings.media else schema.fields)

    def _require_same_indices(self, cells: IndexedCells | None, schema: Schema) -> None:
        if not cells:
            if schema.indexed:
                raise DataError(
                    f"the model learnt from sparse rows; give {self.file} in LIBSVM's format"
                )
            return
        if self.given.first_index is not None or not len(cells.indices):
            return
        known = schema.indices
        if not len(known):
            raise DataError(f"{self.file} has indices, but the model learnt from named columns")
        used, run_from = cells.used[0], 0 if known.min() == 0 or self.usual.first_index == 0 else 1
        if used[0] == 0 and run_from == 1:
            raise DataError(
                f"{self.file} counts its indices from 0, and the run's files from 1; "
                "add --set first_index=0"
            )
        is_shifted = used[0] > known.min() and used[-1] == known.max() + 1
        if schema.indexed:
            learnt = np.array(schema.indexed.indices), np.array(schema.indexed.counts)
            evidence = evidence_of_shift(cells, *learnt)
            is_shifted = evidence > CLEAR or (is_shifted and evidence > -CLEAR)
        if is_shifted and run_from == 0:
            raise DataError(
                f"{self.file} seems to count its indices from 1, and the run's files from 0; "
                "add --set first_index=1, or =0 if it does not"
            )

    def _by_position(self, reader: SheetReader, width: int) -> Schema:
        """For a run without headers."""
        divisor, is_sparse = self.description["divisor"], 0 in self.description.get("sparse", ())
        if (cells := reader.grid.indexed) is None:
            names = [name for name in reader.grid.columns if name not in _LABEL_COLUMNS]
            if len(names) != width:
                raise InputError(
                    f"{self.file} has {len(names)} features, but the model takes {width}"
                )
            return Schema(
                [Field(n, scale=divisor, fill=math.nan) for n in names], Field("y"), is_sparse
            )
        used = cells.used[0].tolist()
        if len(used) != width:
            first = 0 if used[:1] == [0] else 1
            if used and used[-1] >= first + width:
                raise InputError(
                    f"{self.file} has the index {used[-1]}, but the model takes {width} features"
                )
            if first and cells.first_index is None and used[-1:] != [width]:
                raise InputError(
                    f"{self.file} may count its indices from 0 or 1; add --set first_index=0 or =1"
                )
            used = list(range(first, first + width))
        return Schema([], Field("y"), is_sparse, IndexedFields(used, [divisor] * width, []))


def _options(error: DataError) -> str:
    findings = error.findings if isinstance(error, Unreadable) else []
    fix: dict[str, Any] = reduce(lambda a, b: a | with_fix(a, b.fix), findings, {})
    assignments = [
        f"--set {shlex.quote(f'{name}={as_yaml([value], width=None).strip()[1:-1]}')}"
        for name, value in fix.items()
        if name in Dialect.model_fields
    ]
    return f"\nIf that is what the data means, add: {' '.join(assignments)}" if assignments else ""
