"""A column of texts or of image files as a model's features."""

import hashlib
import io
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.devices import get_autocast_dtype
from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.image_files import read_pixels
from dsbo_node.data.input_spec import PretrainedRecord
from dsbo_node.data.partition import Indices
from dsbo_node.data.pretrained.encoder import PretrainedEncoder
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.files.durable_storage import write_atomically


class TextOrImageEncoder:
    """Under a frozen network the rows are embedded once, and become columns of numbers.

    Otherwise they are `lazy`: a row is stored as its number, and read for each batch.
    """

    def __init__(self, run: Run, settings: TableData) -> None:
        self._reads_text = bool(settings.text)
        self._settings = settings
        self.is_lazy = run.has_lazy_tables
        self._pretrained = None
        if name := run.problem.pretrained:
            dtype = get_autocast_dtype(run.mixed_precision)
            self._pretrained = PretrainedEncoder(
                name, settings, run.device, embeds=not self.is_lazy, dtype=dtype
            )

    @classmethod
    def of(cls, run: Run) -> "TextOrImageEncoder | None":
        return cls(run, run.data) if isinstance(run.data, TableData) and run.data.media else None

    @property
    def fingerprint(self) -> int | None:
        return self._pretrained.checksum if self._pretrained else None

    @property
    def record(self) -> PretrainedRecord | None:
        return self._pretrained.record if self._pretrained else None

    def features(self, table: TypedTable, rows: Indices) -> Tensor:
        items = table.media.take(rows).to_pylist()
        if self._pretrained:
            return self._pretrained.preprocessor.prepare(items)
        return read_pixels(items, self._settings.size)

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
            start = _checksum_image(path, start)
        return start

    def example(self, table: TypedTable) -> Tensor:
        """Two rows of the shape that any site's have. Texts have none, so they get one token."""
        first = self.features(table, np.zeros(2, np.int64))
        return torch.zeros_like(first if first.is_floating_point() else first[:, :1])

    def add_embeddings(self, table: TypedTable, rows: Indices, cache: Path | None = None) -> None:
        """As the columns e1, e2, ... Other rows of the file are not embedded, and get zeros.

        The file `cache` keeps the embeddings, for as long as the items and the network stay.
        """
        assert self._pretrained
        items = table.media.take(rows).to_pylist()
        embed = partial(self._pretrained.embed, items)
        if cache:
            found = _load_or_compute(cache, self._identify_embeddings(items), embed)
        else:
            found = embed().numpy()
        columns = np.zeros((found.shape[1], len(table.row_numbers)))
        columns[:, rows] = found.T
        table.features.update({f"e{number}": column for number, column in enumerate(columns, 1)})

    def _identify_embeddings(self, items: list[str]) -> str:
        contents = items if self._reads_text else [_checksum_image(path, 0) for path in items]
        model = [self.fingerprint, self.record]
        content = json.dumps([model, str(torch.get_default_dtype()), contents])
        return hashlib.sha256(content.encode()).hexdigest()


def _checksum_image(path: str, start: int) -> int:
    try:
        return zlib.crc32(Path(path).read_bytes(), start)
    except OSError as error:
        raise DataError(f"cannot read the image {path}: {error.strerror}") from None


def _load_or_compute(file: Path, key: str, compute: Callable[[], Tensor]) -> NDArray[Any]:
    """Return the array that the file holds under this key, or else compute and store it."""
    # A file that is absent, damaged or for other items is only a loss of time.
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as stored:
        return np.asarray(stored[key])
    values, content = compute().numpy(), io.BytesIO()
    np.savez(content, **{key: values})  # type: ignore[arg-type]
    write_atomically(file, content.getvalue())
    return values
