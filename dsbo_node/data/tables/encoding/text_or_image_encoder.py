"""A column of texts or of image files as a model's features."""

import zlib
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.image_files import read_pixels
from dsbo_node.data.partition import Indices
from dsbo_node.data.pretrained_encoder import PretrainedEncoder
from dsbo_node.data.tables.columns.typed_table import TypedTable


class TextOrImageEncoder:
    """Under a frozen network the rows are embedded once, and become columns of numbers.

    Otherwise they are `lazy`: a row is stored as its number, and read for each batch.
    """

    def __init__(self, run: Run, settings: TableData) -> None:
        self._reads_text = bool(settings.text)
        self._size, name = settings.size, run.problem.pretrained
        self._pretrained = PretrainedEncoder(name, self._reads_text, run.device) if name else None
        self.is_lazy = run.has_lazy_tables

    @classmethod
    def of(cls, run: Run) -> "TextOrImageEncoder | None":
        return cls(run, run.data) if isinstance(run.data, TableData) and run.data.media else None

    @cached_property
    def fingerprint(self) -> int | None:
        return self._pretrained.fingerprint(not self.is_lazy) if self._pretrained else None

    def features(self, table: TypedTable, rows: Indices) -> Tensor:
        items = table.media.take(rows).to_pylist()
        return (
            self._pretrained.inputs(items) if self._pretrained else read_pixels(items, self._size)
        )

    def checksum(self, start: int, table: TypedTable) -> int:
        """Of the texts, or of the images' names and sizes, so that their folder may move."""
        for item in map(str, table.media):
            known = item if self._reads_text else f"{Path(item).name} {Path(item).stat().st_size}"
            start = zlib.crc32(known.encode(), start)
        return start

    def full_checksum(self, start: int, table: TypedTable) -> int:
        """Continue the checksum `start` over the texts, or over the bytes of the image files."""
        if self._reads_text:
            return self.checksum(start, table)
        for path in map(str, table.media):
            try:
                start = zlib.crc32(Path(path).read_bytes(), start)
            except OSError as error:
                raise DataError(f"cannot read the image {path}: {error.strerror}") from None
        return start

    def example(self, table: TypedTable) -> Tensor:
        """Two rows of the shape that any site's have. Texts have none, so they get one token."""
        first = self.features(table, np.zeros(2, np.int64))
        return torch.zeros_like(first if first.is_floating_point() else first[:, :1])

    def add_embeddings(self, table: TypedTable, rows: Indices) -> None:
        """As the columns e1, e2, ... Other rows of the file are not embedded, and get zeros."""
        assert self._pretrained
        found = self._pretrained.embed(table.media.take(rows).to_pylist()).numpy()
        columns = np.zeros((found.shape[1], len(table.row_numbers)))
        columns[:, rows] = found.T
        table.features.update({f"e{number}": column for number, column in enumerate(columns, 1)})
