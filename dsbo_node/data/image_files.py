"""These functions read image files, such as JPEG and PNG, and turn them into pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.errors import DataError


def open_image(path: str, smallest: int | None = None) -> Any:
    """Return a PIL image that is upright and in RGB, with any transparent parts white.

    With `smallest`, a JPEG may be decoded at a reduced size, which is faster. Its sides then keep
    at least that many pixels.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            if smallest:
                file.draft("RGB", (smallest, smallest))
            image: Any = ImageOps.exif_transpose(file)
            # PIL's own conversion would make an image of integers or floats all black or white.
            if image.mode.startswith(("I", "F")):
                values = np.nan_to_num(np.asarray(image, np.float64)).clip(0)
                scaled = values * (255 / _guess_white_level(image.mode, values))
                image = Image.fromarray(scaled.astype(np.uint8))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path}: {error}; replace or remove it") from None


def _guess_white_level(mode: str, values: NDArray[np.float64]) -> float:
    """Return the top of the smallest usual range that holds the values, or else their maximum."""
    tops = (2**16 - 1,) if mode.startswith("I;16") else (1, 2**8 - 1, 2**16 - 1)
    brightest = float(values.max())
    for top in tops:
        if brightest <= top:
            return top
    return brightest


def read_pixels(paths: Sequence[str], size: int) -> Tensor:
    """Return each image's middle square as a row of 3 × size × size values between −2 and 2."""
    from PIL import ImageOps

    squares = [np.asarray(ImageOps.fit(open_image(path, size), (size, size))) for path in paths]
    channels_first = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)
    return channels_first.flatten(1).to(torch.get_default_dtype()).div_(255 / 4).sub_(2)
