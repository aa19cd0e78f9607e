"""Image files as pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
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
            if image.mode.startswith(("I", "F")):  # converting would make it all black or white
                values = np.nan_to_num(np.asarray(image, np.float64)).clip(0)
                image = Image.fromarray(
                    (values * (255 / _white(image.mode, values))).astype(np.uint8)
                )
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path}: {error}; replace or remove it") from None


def _white(mode: str, values: NDArray[np.float64]) -> float:
    """The top of the smallest usual range that holds the values."""
    tops = (2**16 - 1,) if mode.startswith("I;16") else (1, 2**8 - 1, 2**16 - 1)
    return next((top for top in tops if values.max() <= top), float(values.max()))


def pixels(paths: Sequence[str], size: int) -> Tensor:
    """Each image's middle square, as 3 × size × size values in a row, between −2 and 2."""
    from PIL import ImageOps

    squares = [np.asarray(ImageOps.fit(open_image(path, size), (size, size))) for path in paths]
    channels_first = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)
    return channels_first.flatten(1).to(torch.get_default_dtype()).div_(255 / 4).sub_(2)
