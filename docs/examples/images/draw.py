"""python draw.py [COUNT]: two sites' folders of made-up images, in the working directory."""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

random.seed(0)
for site in ("north", "south"):
    for shape in ("ellipse", "rectangle", "line"):
        Path(site, shape).mkdir(parents=True, exist_ok=True)
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 100):
            image = Image.new("RGB", (64, 64), tuple(random.choices(range(80), k=3)))
            box = [*random.choices(range(4, 18), k=2), *random.choices(range(46, 60), k=2)]
            colour = tuple(random.choices(range(150, 256), k=3))
            getattr(ImageDraw.Draw(image), shape)(box, fill=colour, width=4)
            image.save(Path(site, shape, f"{number}.png"))
