"""Eight species, each a flower of its own colour. A plot has four patches, and is photographed in two summers."""

from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.plants import plot_runs
from firstrun.io.files import write_text

SIZE, PHOTOS_EACH, PLOTS = (64, 64), 10, 6
_NAMES = ("rubra", "aurantiaca", "lutea", "viridis", "cyanea", "caerulea", "violacea", "rosea")
_HUES = (0.0, 0.08, 0.17, 0.33, 0.5, 0.63, 0.77, 0.9)
SPECIES = [str(1_000_001 + number) for number in range(len(_NAMES))]


def _plant(species: int, generator: np.random.Generator) -> np.ndarray:
    centre = generator.uniform(0.42, 0.58, 2)
    flower = np.where(drawing.disc(SIZE, centre, 0.08), 0.95, drawing.colour(_HUES[species], 0.8, 0.9))
    grass = drawing.colour(0.28, 0.5, 0.35) * (0.6 + 0.4 * drawing.stripes(SIZE, generator.uniform(0, np.pi), 6))
    return np.where(drawing.disc(SIZE, centre, generator.uniform(0.28, 0.4)), flower, grass)


def make(folder: Path) -> Demo:
    generator, train, test = np.random.default_rng(0), folder / "train", folder / "test"
    rows = ["image_name;organ;species_id;obs_id;species"]
    for number in range(PHOTOS_EACH * len(SPECIES)):
        species = number % len(SPECIES)
        drawing.save(train / "images" / SPECIES[species] / f"{number}.jpg", _plant(species, generator), generator)
        rows.append(f"{number}.jpg;flower;{SPECIES[species]};{number};Flora {_NAMES[species]}")
    write_text(train / "single_plant_training_metadata.csv", "\n".join(rows) + "\n")

    truth = {}
    for plot in range(PLOTS):
        growing = generator.choice(len(SPECIES), 4)
        for date in ("20230701", "20240701"):
            name, patches = f"T{plot // 2 + 1}-{plot + 1}-{date}", [_plant(n, generator) for n in growing]
            pixels = np.vstack([np.hstack(patches[:2]), np.hstack(patches[2:])])
            drawing.save(test / "test_images" / "test_images" / f"{name}.jpg", pixels, generator)
            truth[name] = [SPECIES[n] for n in np.unique(growing)]
    write_text(test / "PlantCLEF2025_test.csv", "quadrat_id;author\n" + "".join(f"{name};demo\n" for name in truth))
    write_text(test / "species_ids.csv", "\n".join(["species_id", *SPECIES, ""]))
    lines = zip(plot_runs.text(truth).splitlines(), ["transect", *(name[:2] for name in truth)], strict=True)
    write_text(folder / "truth.csv", "".join(f'{line},"{transect}"\n' for line, transect in lines))
    return Demo(train, test, folder / "truth.csv", {".csv": plot_runs.text(dict.fromkeys(truth, SPECIES[:3]))})
