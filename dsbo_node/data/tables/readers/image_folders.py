"""This module reads a folder with a subfolder of images for each class, as paths and labels."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import IMAGE_COLUMN
from dsbo_node.data.tables.arrow_arrays import from_texts
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.read_request import ReadRequest

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def read_images(request: ReadRequest) -> RawTable:
    """List the images without opening them. One that lies in no subfolder has no label."""
    path = request.file.file
    files = _list_images(path) if path.is_dir() else list(filter(_is_image, [path.name]))
    if not files:
        raise DataError(f"{path} holds no images; name a folder with a subfolder for each class")
    labels = [file.partition("/")[0] if "/" in file else "" for file in files]
    columns = [from_texts(files), from_texts(labels)]
    cells = pa.Table.from_arrays(columns, [IMAGE_COLUMN, request.settings.target])
    return RawTable(request.file, cells, np.arange(len(files)) + 1)


def _list_images(folder: Path) -> list[str]:
    """List the images sorted, since the order in which a disk has them must not decide a result."""
    found: list[str] = []
    seen: set[str] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in seen:  # Links may form a loop.
            folders.clear()
            continue
        seen.add(real_path)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if _is_image(name)]
    return sorted(found)


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")
