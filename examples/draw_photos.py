"""Draws flowers of similar colours, in a folder for each species.

python examples/draw_photos.py FOLDER
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

HUES = {
    "Flora rubra": 0,
    "Flora aurantiaca": 30,
    "Flora lutea": 50,
    "Flora viridis": 80,
    "Flora caerulea": 220,
}
generator = random.Random(0)
for part, count in (("train", 12), ("test", 8)):
    for species, hue in HUES.items():
        folder = Path(sys.argv[1], part, species)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(1, count + 1):
            photo = Image.new("RGB", (96, 96), (40, generator.randint(60, 110), 40))
            centre, radius = (
                (generator.randint(38, 58), generator.randint(38, 58)),
                generator.randint(22, 36),
            )
            ImageDraw.Draw(photo).circle(
                centre, radius, f"hsl({round(generator.gauss(hue, 8)) % 360}, 80%, 55%)"
            )
            photo.save(folder / f"{number}.jpg")
