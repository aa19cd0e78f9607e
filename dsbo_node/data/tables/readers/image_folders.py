"""A folder of images, with a subfolder for each class, as a table of paths and labels."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import IMAGE_COLUMN, Dialect
from dsbo_node.data.tables.readers.file_columns import FileColumns, RawColumn

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def read_images(path: Path, dialect: Dialect, target: str) -> FileColumns:
    """An image that lies in no subfolder has no label. No image is opened here."""
    files = _images_in(path) if path.is_dir() else [path.name] * _is_image(path.name)
    if not files:
        raise DataError(f"{path} holds no images; name a folder with a subfolder for each class")
    labels = [file.partition("/")[0] if "/" in file else "" for file in files]
    columns = [RawColumn(IMAGE_COLUMN, pa.array(files)), RawColumn(target, pa.array(labels))]
    return FileColumns(columns, np.arange(len(files)) + 1)


def _images_in(folder: Path) -> list[str]:
    """Sorted, since the order in which a disk lists them must not decide a result."""
    found, seen = list[str](), set[str]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen  # links may form a loop
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith((".", "__")))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if is_new and _is_image(name)]
    return sorted(found)


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")
