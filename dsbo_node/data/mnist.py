"""This module downloads MNIST and Fashion-MNIST, and reads them from their IDX files."""

import gzip
import hashlib
import math
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dsbo_node.common.errors import DataError, SettingError
from dsbo_node.config.data import BenchmarkImageData
from dsbo_node.data.agent_data import Agent, Data, DataInfo, DataWithInfo, RowIdentifiers, Rows
from dsbo_node.data.partition import Indices, Split, partition
from dsbo_node.files.durable_storage import lock_folder

MAX_BYTES = 2**31
WHITE = 255
CLASSES = tuple(str(label) for label in range(10))
FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
MIRRORS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
}
# These are in the order of FILES. They cover the unpacked bytes, as mirrors compress differently.
MD5 = {
    "mnist": (
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ),
    "fashion-mnist": (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
}

Bytes = NDArray[np.uint8]

_preloaded: dict[Path, tuple[Bytes, Bytes]] = {}  # The keys are the paths of the images.


def load_mnist(settings: BenchmarkImageData, agents: Sequence[Agent], seed: int) -> list[Data]:
    """Return each agent's rows. The validation rows are the last ones of the training file."""
    folder = image_folder(settings)
    images, labels = _read_images_and_labels(folder, *FILES[:2])
    if settings.train_rows + settings.val_rows > len(labels):
        raise SettingError(
            "data.train_rows", f"with val_rows, at most the {len(labels):,} rows in {folder}"
        )

    def divide(split: Split, images: Bytes, labels: Bytes) -> list[tuple[Indices, Rows]]:
        """Return the numbers and the tensors of each agent's rows."""
        shares = partition(labels, split, settings, agents[0].count, seed)
        divided: list[tuple[Indices, Rows]] = []
        for agent in agents:
            rows = shares[agent.index]
            divided.append(
                (rows, (_scale_pixels(images[rows]), torch.from_numpy(labels[rows]).long()))
            )
        return divided

    train_shares = divide("train", images[: settings.train_rows], labels[: settings.train_rows])
    val_shares = divide("val", images[-settings.val_rows :], labels[-settings.val_rows :])
    test_shares = divide("test", *_read_images_and_labels(folder, *FILES[2:]))
    data: list[Data] = []
    for (rows, train), (_, val), (_, test) in zip(
        train_shares, val_shares, test_shares, strict=True
    ):
        info = DataInfo(unchecked={"train": RowIdentifiers(rows + 1)}, divisor=WHITE)
        data.append(DataWithInfo(train, val, test, classes=CLASSES, info=info))
    return data


def _scale_pixels(images: Bytes) -> torch.Tensor:
    return torch.from_numpy(images).to(torch.get_default_dtype()).div_(WHITE)


def preload_images(settings: BenchmarkImageData) -> None:
    """Unpack the files that are here already, for all processes that are forked from this one."""
    folder = image_folder(settings, may_download=False)
    for images_name, labels_name in (FILES[:2], FILES[2:]):
        _preloaded[folder / images_name] = _read_images_and_labels(folder, images_name, labels_name)


def image_folder(settings: BenchmarkImageData, may_download: bool = True) -> Path:
    """Return the folder of the four files, and download them into the cache if none is given."""
    if settings.path:
        return settings.path
    root = os.environ.get("DSBO_DATA_DIR")
    if root and Path(root, settings.name).is_dir():
        return Path(root, settings.name)
    import pooch  # It is imported late, since only the cache needs it.

    cache = Path(pooch.os_cache("dsbo"), settings.name)
    if may_download:
        download(MIRRORS[settings.name], MD5[settings.name], cache)
    return cache


def download(mirror: str, sums: Sequence[str], cache: Path) -> None:
    """Fetch the missing files. Nodes that start together take turns, so each is fetched once."""
    import pooch

    with lock_folder(cache):
        for name, expected in zip(FILES, sums, strict=True):
            if (cache / f"{name}.gz").exists():
                continue
            url = f"{mirror}{name}.gz"
            draft = cache / f"{name}.draft"
            try:
                pooch.HTTPDownloader(timeout=30)(url, draft, None)
                if hashlib.md5(gzip.decompress(draft.read_bytes())).hexdigest() != expected:
                    raise OSError("its checksum is wrong")
                draft.replace(cache / f"{name}.gz")
            except (OSError, EOFError, zlib.error) as error:
                draft.unlink(missing_ok=True)
                raise SettingError(
                    "data.path",
                    f"cannot download {url} ({error}); put the four IDX files in a folder and "
                    f"set data.path to it, or put them in $DSBO_DATA_DIR/{cache.name}",
                ) from None


def _read_images_and_labels(
    folder: Path, images_name: str, labels_name: str
) -> tuple[Bytes, Bytes]:
    if preloaded := _preloaded.get(folder / images_name):
        return preloaded
    images = read_idx(folder / images_name, dimensions=3)
    labels = read_idx(folder / labels_name, dimensions=1)
    if len(images) != len(labels) or labels.max(initial=0) >= len(CLASSES):
        raise DataError(
            f"{folder / labels_name} must hold a label from 0 to 9 for each of the "
            f"{len(images):,} images; fetch both files again"
        )
    return images.reshape(len(images), -1), labels


def read_idx(stem: Path, dimensions: int) -> Bytes:
    """Read an IDX file of bytes, which lies at `stem` or is gzipped beside it."""
    path = stem if stem.is_file() else stem.with_name(f"{stem.name}.gz")
    if not path.is_file():
        raise SettingError("data.path", f"no file {path}; name the folder of the four IDX files")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
            if magic != 0x800 + dimensions or not 0 < math.prod(shape) <= MAX_BYTES:
                raise ValueError(f"not {dimensions}-dimensional bytes of at most 2 GiB")
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise DataError(f"{path} is not a whole IDX file ({error}); fetch it again") from None
