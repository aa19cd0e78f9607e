"""Image files as pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.errors import DataError


def open_image(path: str, smallest: int | None = None) -> Any:
    """Upright and in RGB. A JPEG may come reduced, which is faster, but not below `smallest`."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            if smallest:
                file.draft("RGB", (smallest, smallest))
            image: Any = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would turn nearly all of it white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGBA" if image.mode == "P" else "RGB").convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path}: {error}; replace or remove it") from None


def pixels(paths: Sequence[str], size: int) -> Tensor:
    """Each image's middle square, as 3 × size × size values in a row, between −2 and 2."""
    from PIL import ImageOps

    squares = [np.asarray(ImageOps.fit(open_image(path, size), (size, size))) for path in paths]
    channels_first = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)
    return channels_first.flatten(1).to(torch.get_default_dtype()).div_(255 / 4).sub_(2)
